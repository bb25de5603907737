// Package cacheaccess lets package follow, the telemetry and the corral command reach the parts of
// a cache that its API does not export.
package cacheaccess

import (
	"context"
	"log/slog"
	"time"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
)

// An Accessor is embedded in cache.Cache and cache.Client. Its only method is unexported, so users
// see nothing of it, and Of and OfClient accept no other types.
type Accessor[T any] struct{ get func() T }

// NewAccessor returns an Accessor that calls get.
func NewAccessor[T any](get func() T) Accessor[T] { return Accessor[T]{get} }

func (a *Accessor[T]) access() T { return a.get() } //nolint:unused // Of and OfClient call it through an interface.

// Of returns the internals of a *cache.Cache.
func Of[K comparable](cache interface{ access() KeyedCache[K] }) KeyedCache[K] { return cache.access() }

// OfClient returns the internals of a *cache.Client.
func OfClient(client interface{ access() Client }) Client { return client.access() }

// A Client holds the internals of a cache.Client.
type Client struct {
	Prefix string
	Logger *slog.Logger
	Conn   l2.Conn
	// Tasks is the work that Close waits for. Whoever writes to an L2 must have entered it.
	Tasks *syncx.Group
	// AddFollower lists a follower in the Client's Stats until remove is called. It refuses one
	// whose Group is listed with another Server, since each would trust the other's checkpoints.
	AddFollower func(Follower) (remove func(), ok bool)
	// WhileOpen returns a context that ends when the named cache closes, or nil if it is not open.
	WhileOpen func(cache string) context.Context
}

// A Follower describes a follow.Follower to the Client of its caches.
type Follower struct {
	Name, Group, Server string
	Status              func() (leader bool, lag time.Duration)
}

// A Cache holds the internals of a cache.Cache. Two are the same cache if they have the same View.
type Cache struct {
	Client
	l2.Tagging
	Name, Version string
	HasKeyFunc    bool
	KeyOfText     func(string) (store.Key, error) // KeyOfText fails only if the text is too long.
	L2            l2.L2                           // L2 still takes writes once the cache is closed.
	View          *l2.View
	Closed        func() bool
}

// A KeyedCache is a Cache with the functions that depend on its key type.
type KeyedCache[K comparable] struct {
	Cache
	KeyOf  func(K) (store.Key, error)
	TextOf func(K) (string, error) // TextOf fails only if the KeyFunc panics.
}
