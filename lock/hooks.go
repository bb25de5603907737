package lock

import (
	"context"
	"time"

	"github.com/corral/corral/internal/base/hooks"
	"github.com/corral/corral/internal/redisx"
)

// Hooks let a program observe a Client. Any of them may be nil. The Client waits for each hook, so
// hooks must be quick, and safe for concurrent use. Each call runs on a goroutine of its own. If it
// panics, or has not returned after a second, that is logged and the Client continues without it. A
// context that a hook returns cannot remove the caller's deadline, cancellation or values.
type Hooks struct {
	// OnWait is called when a call begins to acquire a lock. The wait uses the context that OnWait
	// returns, but the lease does not. If done is not nil, it is called with the outcome.
	OnWait func(ctx context.Context, lock Info) (_ context.Context, done func(error))
	// OnUnlock is called after a lease's first Unlock, with that call's context and error.
	OnUnlock func(ctx context.Context, lock Info, held time.Duration, err error)
	// OnRedis is called after each round trip, which several calls may share. If Redis could not
	// serve it, err matches ErrUnavailable. Any other error is a refusal by Redis.
	OnRedis func(elapsed time.Duration, err error)
	// OnError is called for failures in the background: a lost lease, or a release that could not
	// be completed.
	OnError func(err error)
}

// Info describes a lock to a hook. It omits the name, because names are too many for metric labels.
type Info struct {
	Kind string // Kind is simple, reentrant, fenced, fair, read, write or multi.
}

// AddHooks adds h to the Client's hooks until remove is called. Work that is already in progress
// may still call them after that.
func (c *Client) AddHooks(h Hooks) (remove func()) { return c.hooks.Add(h) }

func (c *Client) onUnlock(ctx context.Context, lock Info, held time.Duration, err error) {
	c.hooks.Each(func(set *hooks.Set[Hooks]) {
		if set.Hooks.OnUnlock != nil {
			set.Run("OnUnlock", func() { set.Hooks.OnUnlock(ctx, lock, held, err) })
		}
	})
}

func (c *Client) onRoundTrip(elapsed time.Duration, err error) {
	c.instanceKey.refresh()
	c.hooks.Each(func(set *hooks.Set[Hooks]) {
		if set.Hooks.OnRedis != nil {
			set.Run("OnRedis", func() { set.Hooks.OnRedis(elapsed, redisx.MarkTransient(err, ErrUnavailable)) })
		}
	})
}

func (c *Client) onError(err error) {
	c.hooks.Each(func(set *hooks.Set[Hooks]) {
		if set.Hooks.OnError != nil {
			set.Run("OnError", func() { set.Hooks.OnError(err) })
		}
	})
}
