// Package cacheaccess lets the module's other packages reach parts of a cache that its API leaves
// out.
package cacheaccess

import (
	"context"
	"log/slog"
	"time"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
)

// A Client is the inside of a cache.Client.
type Client struct {
	Prefix string
	Logger *slog.Logger
	Conn   l2.Conn
	Tasks  *syncx.Group // whoever writes to an L2 must have entered it
	// AddFollower puts a follower into the Client's Stats, until remove is called. It refuses one
	// whose Group is there with another Server, as each would take the other's word.
	AddFollower func(Follower) (remove func(), ok bool)
	// WhileOpen returns a context that ends when the cache with that name closes, or nil if there
	// is none.
	WhileOpen func(cache string) context.Context
}

// A Follower is a follow.Follower, as the Client of its caches sees it.
type Follower struct {
	Name, Group, Server string
	Status              func() (leader bool, lag time.Duration)
}

// A Cache is the inside of a cache.Cache. Its View stands for it.
type Cache struct {
	Client
	Name, Version string
	l2.Tagging
	HasKeyFunc bool
	KeyOfText  func(string) (store.Key, error) // It fails only for a text that is too long.
	L2         l2.L2
	Closed     func() bool // its L2 then still takes writes
	View       *l2.View
}

// KeyedCache is a Cache with its keys.
type KeyedCache[K comparable] struct {
	Cache
	KeyOf  func(K) (store.Key, error)
	TextOf func(K) (string, error) // It fails only if the KeyFunc panics.
}

// Expose is set by package cache. It takes a *cache.Cache, and returns its Keyed.
var Expose func(cache any) any

// OfClient is set by package cache. It returns the inside of a *cache.Client.
var OfClient func(client any) Client

// Of returns the inside of a *cache.Cache whose keys are of type K.
func Of[K comparable](cache any) KeyedCache[K] { return Expose(cache).(KeyedCache[K]) }
