package lock

import (
	"context"
	"time"

	"github.com/corral/corral/internal/base/hooks"
)

// Hooks let a program watch a Client at work. Any of them may be nil. The work waits for them, so
// they must be quick, and safe for concurrent use. Each call runs on a goroutine of its own. If it
// panics, or has not returned after a second, that is logged and the work goes on without it.
// A context that a hook returns cannot take away the caller's deadline, cancellation or values.
type Hooks struct {
	// OnWait is called as a call begins to acquire. The wait, but not the lease, goes on
	// under the context that it returns, and done, unless nil, gets the outcome.
	OnWait func(ctx context.Context, lock Info) (_ context.Context, done func(error))
	// OnUnlock is called after a lease's first Unlock, with that call's context and error.
	OnUnlock func(ctx context.Context, lock Info, held time.Duration, err error)
	// OnRedis is called after each round trip, which several calls may share. err
	// matches ErrUnavailable if Redis could not serve it, and is else Redis's refusal.
	OnRedis func(elapsed time.Duration, err error)
	// OnError is called for what happens in the background: a lease that is lost,
	// and a release that is given up.
	OnError func(err error)
}

// Info describes a lock to a hook. It has no name, since names make bad labels.
type Info struct {
	Kind string // simple, reentrant, fenced, fair, read, write or multi
}

// AddHooks adds h to the Client's hooks, until remove is called. Work that is under
// way then may still call them.
func (c *Client) AddHooks(h Hooks) (remove func()) { return c.hooks.Add(h) }

func (c *Client) onWait(ctx context.Context, lock Info) (context.Context, func(error)) {
	return hooks.Begin(ctx, &c.hooks, "OnWait", lock, func(h *Hooks) hooks.Span[Info] { return h.OnWait })
}

func (c *Client) onUnlock(ctx context.Context, lock Info, held time.Duration, err error) {
	c.hooks.Each(func(set *hooks.Set[Hooks]) {
		if set.Hooks.OnUnlock != nil {
			set.Run("OnUnlock", func() { set.Hooks.OnUnlock(ctx, lock, held, err) })
		}
	})
}

func (c *Client) onRedis(elapsed time.Duration, err error) {
	hooks.OnRedis(&c.hooks, elapsed, err, ErrUnavailable, func(h *Hooks) func(time.Duration, error) { return h.OnRedis })
}

func (c *Client) onError(err error) {
	c.hooks.Each(func(set *hooks.Set[Hooks]) {
		if set.Hooks.OnError != nil {
			set.Run("OnError", func() { set.Hooks.OnError(err) })
		}
	})
}
