package cache

// This file connects a cache to its adaptive limit, which is in package adaptive.

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/corral/corral/cache/internal/adaptive"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/overload"
)

// A runningLoad is one call of a loader, which the adaptive limit watches and may cancel.
type runningLoad[K comparable, V any] struct {
	adaptive.Load
	miss    *miss[K, V]
	flights []*flight[K, V]
	keyID   uint64

	ctx      context.Context // ctx is the context for the loader.
	cancel   context.CancelCauseFunc
	unwanted atomic.Bool // unwanted means that the load had no caller when it was cancelled.
}

func (r *runningLoad[K, V]) KeyID() uint64 { return r.keyID }

// HasCallers is always false for a refresh. Its flights cannot be asked, because they count the
// refresh as a caller.
func (r *runningLoad[K, V]) HasCallers() bool {
	return !r.miss.call.background && anyCallers(r.flights)
}

func (r *runningLoad[K, V]) Cancel() {
	if r.ctx.Err() == nil {
		r.unwanted.Store(!r.HasCallers())
		r.cancel(errLoadShed)
	}
}

// watchLoad reports to the adaptive limit that a load of flights begins, after a wait for its
// permit.
func (m *miss[K, V]) watchLoad(ctx context.Context, flights []*flight[K, V], waited time.Duration) *runningLoad[K, V] {
	r := &runningLoad[K, V]{miss: m, flights: flights, keyID: uint64(flights[0].attempt.Key.ID)}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	m.cache.adaptive.Begin(&r.Load, r, waited)
	for _, f := range flights {
		f.running.Store(&r.Load)
	}
	return r
}

// end takes the loader's error and returns the load's, which wraps errLoadShed if the limit has
// cancelled the load. A cancelled loader may return a partial result with no error, so its values
// must not be used.
func (r *runningLoad[K, V]) end(err error) error {
	r.cancel(nil)
	if errors.Is(context.Cause(r.ctx), errLoadShed) {
		err = errLoadShed
		if r.unwanted.Load() {
			err = errLoadUnwanted
		}
	}

	outcome := adaptive.Done
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		outcome = adaptive.TimedOut
	case monotime.Now() > r.miss.request.Deadline():
		outcome = adaptive.TooLate
	case r.miss.call.background:
		outcome = adaptive.Background
	}
	r.miss.cache.adaptive.End(&r.Load, outcome)
	return err
}

// A cacheFleet is the adaptive.Fleet of one cache.
type cacheFleet struct {
	client *Client
	cache  string
}

func (f cacheFleet) Connected() bool { return f.client.conn.CanSignal() }

// Send also delivers the signal within this instance, since Redis may be down or absent.
func (f cacheFleet) Send(signal overload.Signal) {
	f.client.conn.Signal(f.cache, signal)
	f.client.receiveSignal(f.cache, signal)
}

// receiveSignal passes the signal of the cache called sender to each of the Client's caches.
func (c *Client) receiveSignal(sender string, signal overload.Signal) {
	for name, cache := range c.allCaches() {
		if name == sender {
			cache.adaptiveLimit().ReceiveOwn(signal)
		} else {
			cache.adaptiveLimit().ReceiveOther(signal)
		}
	}
}
