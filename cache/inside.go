package cache

import (
	"context"

	"github.com/corral/corral/internal/cacheaccess"
)

func init() {
	cacheaccess.Expose = func(cache any) any { return cache.(interface{ expose() any }).expose() }
	cacheaccess.OfClient = func(client any) cacheaccess.Client { return client.(*Client).expose() }
}

func (c *Cache[K, V]) expose() any {
	textOf := func(key K) (string, error) { return c.textOf(nil, key) }
	return cacheaccess.KeyedCache[K]{KeyOf: c.keyOf, TextOf: textOf, Cache: cacheaccess.Cache{
		Client: c.client.expose(), Name: c.name, Version: c.opts.Version, Tagging: c.entries.tagging,
		HasKeyFunc: c.opts.KeyFunc != nil, KeyOfText: c.keyOfText, Closed: c.closing, L2: c.l2, View: c.view,
	}}
}

func (c *Client) expose() cacheaccess.Client {
	return cacheaccess.Client{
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

func (c *Client) addFollower(f cacheaccess.Follower) (remove func(), ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ok = true
	c.followers.Each(func(other *cacheaccess.Follower) { ok = ok && (other.Group != f.Group || other.Server == f.Server) })
	if !ok {
		return nil, false
	}
	return c.followers.Add(f), true
}
