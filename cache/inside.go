package cache

import (
	"context"

	"github.com/corral/corral/internal/inside"
)

func init() {
	inside.Expose = func(cache any) any { return cache.(interface{ expose() any }).expose() }
	inside.OfClient = func(client any) inside.Client { return client.(*Client).expose() }
}

func (c *Cache[K, V]) expose() any {
	textOf := func(key K) (string, error) { return c.textOf(nil, key) }
	return inside.Keyed[K]{KeyOf: c.keyOf, TextOf: textOf, Cache: inside.Cache{
		Client: c.client.expose(), Name: c.name, Version: c.opts.Version, Tagging: c.entries.tagging,
		HasKeyFunc: c.opts.KeyFunc != nil, KeyOfText: c.keyOfText, Closed: c.closing, L2: c.l2, View: c.view,
	}}
}

func (c *Client) expose() inside.Client {
	return inside.Client{
		Prefix: c.opts.Prefix, Logger: c.opts.Logger, Conn: c.conn, Tasks: c.tasks,
		AddFollower: c.addFollower, WhileOpen: c.whileOpen,
	}
}

func (c *Client) whileOpen(name string) context.Context {
	if cache := c.member(name); cache != nil {
		return cache.whileOpen()
	}
	return nil
}

func (c *Cache[K, V]) whileOpen() context.Context { return c.tasks.Ctx }

func (c *Client) addFollower(f inside.Follower) (remove func(), ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ok = true
	if c.followers.Each(func(other *inside.Follower) { ok = ok && (other.Group != f.Group || other.Server == f.Server) }); !ok {
		return nil, false
	}
	return c.followers.Add(f), true
}
