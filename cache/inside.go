package cache

import (
	"time"

	"github.com/corral/corral/internal/inside"
)

func init() {
	inside.Expose = func(cache any) any { return cache.(interface{ expose() any }).expose() }
}

func (c *Cache[K, V]) expose() any {
	return inside.Keyed[K]{KeyOf: c.keyOf, Cache: inside.Cache{
		Client: c.client.expose(), Name: c.name, Version: c.opts.Version, Tagged: c.opts.Tags != nil, L2: c.l2, View: c.view,
	}}
}

func (c *Client) expose() inside.Client {
	return inside.Client{
		Prefix: c.opts.Prefix, Logger: c.opts.Logger, Conn: c.conn, Tasks: c.tasks,
		ShowFollower: func(name string, status func() (bool, time.Duration)) func() {
			return c.followers.Add(follower{name, status})
		},
	}
}

// A follower is a follow.Follower of the Client's caches.
type follower struct {
	name   string
	status func() (leader bool, lag time.Duration)
}
