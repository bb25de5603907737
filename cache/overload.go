package cache

// This file connects a cache to its adaptive limit, which is in package adaptive.

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/cache/internal/adaptive"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/overload"
)

// A runningLoad is one call of a loader, which the adaptive limit watches and may cancel.
type runningLoad[K comparable, V any] struct {
	adaptive.Load
	keyID   uint64
	flights []*flight[K, V]
	cancel  context.CancelCauseFunc
}

func (r *runningLoad[K, V]) KeyID() uint64    { return r.keyID }
func (r *runningLoad[K, V]) HasCallers() bool { return anyCallers(r.flights) }

func (r *runningLoad[K, V]) Cancel() {
	if r.HasCallers() {
		r.cancel(errLoadShed)
	} else {
		r.cancel(errLoadUnwanted)
	}
}

// watchLoad reports a load of flights to the adaptive limit. It returns the context for the loader,
// and a function that must be called with the loader's error. That function returns the load's
// error, which wraps errLoadShed if the limit has cancelled the load. A loader that was cancelled may
// have taken half a result for the whole, so its values must not be used even if it had no error.
func (m *miss[K, V]) watchLoad(ctx context.Context, flights []*flight[K, V], waited time.Duration) (context.Context, func(error) error) {
	limit := m.cache.adaptive
	ctx, cancel := context.WithCancelCause(ctx)
	load := &runningLoad[K, V]{keyID: uint64(flights[0].attempt.Key.ID), flights: flights, cancel: cancel}
	limit.Begin(&load.Load, load, waited)
	for _, f := range flights {
		f.running.Store(&load.Load)
	}

	return ctx, func(err error) error {
		if cause := context.Cause(ctx); errors.Is(cause, errLoadShed) {
			err = cause
		}
		cancel(nil)
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			limit.End(&load.Load, adaptive.TimedOut)
		case monotime.Now() > m.request.Deadline():
			limit.End(&load.Load, adaptive.TooLate)
		case m.call.background:
			limit.End(&load.Load, adaptive.Background)
		default:
			limit.End(&load.Load, adaptive.Done)
		}
		return err
	}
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
