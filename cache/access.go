package cache

// This file gives the module's other packages, such as follow, what the API does not export.

import (
	"context"
	"slices"

	"github.com/corral/corral/internal/cacheaccess"
)

// accessor has an unexported name, so that embedding it adds nothing to the API.
type accessor[T any] = cacheaccess.Accessor[T]

func (c *Cache[K, V]) internals() cacheaccess.KeyedCache[K] {
	return cacheaccess.KeyedCache[K]{
		KeyOf:  c.keyOf,
		TextOf: func(key K) (string, error) { return c.textOf(nil, key) },
		Cache: cacheaccess.Cache{
			Client:     c.client.internals(),
			Name:       c.name,
			Version:    c.opts.Version,
			Tagging:    c.tagging,
			HasKeyFunc: c.opts.KeyFunc != nil,
			KeyOfText:  c.keyOfText,
			Closed:     c.closing,
			L2:         c.l2,
			View:       c.view,
		},
	}
}

func (c *Client) internals() cacheaccess.Client {
	return cacheaccess.Client{
		Prefix:      c.opts.Prefix,
		Logger:      c.opts.Logger,
		Conn:        c.conn,
		Tasks:       c.tasks,
		AddFollower: c.addFollower,
		WhileOpen:   c.whileOpen,
	}
}

func (c *Client) whileOpen(name string) context.Context {
	if cache := c.cacheNamed(name); cache != nil {
		return cache.lifetime()
	}
	return nil
}

func (c *Client) addFollower(f cacheaccess.Follower) (remove func(), ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	conflicts := func(other *cacheaccess.Follower) bool { return other.Group == f.Group && other.Server != f.Server }
	if slices.ContainsFunc(c.followers.All(), conflicts) {
		return nil, false
	}
	return c.followers.Add(f), true
}
