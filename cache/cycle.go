package cache

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/l2/cycle"
)

// fleetCheckAfter is how long a loader waits for a key before Redis is told, so that quick reads
// cost it nothing.
const fleetCheckAfter = 100 * time.Millisecond

// A cycleError ends a read whose loader, if it went on waiting, would wait for itself.
type cycleError struct{ cycle.Cycle }

func (e *cycleError) Error() string {
	names := make([]string, len(e.Keys))
	for i, key := range e.Keys {
		names[i] = strconv.Quote(key)
	}
	return fmt.Sprintf("%s: %s", errCycle, strings.Join(names, " -> "))
}

// cycleOr returns the cycle that has ended ctx, if err is that end, and else err.
func (k *call[K, V]) cycleOr(ctx context.Context, err error) error {
	if found, ok := errors.AsType[*cycleError](context.Cause(ctx)); ok && err != nil {
		k.metBatch = found.Batched
		return found
	}
	return err
}

// watchForCycle returns the context in which the call waits for the flights of reads. If a loader
// makes the call, that context ends once the wait turns out to be part of a cycle.
func (k *call[K, V]) watchForCycle(ctx context.Context, reads []read[K, V]) (_ context.Context, stop func()) {
	if k.within == nil || k.unshared {
		return ctx, func() {}
	}
	var wants []cycle.Dependency
	var flights []*singleflight.Flight[cargo[K, V]]
	for i := range reads {
		if f := reads[i].flight; f != nil {
			wants = append(wants, cycle.Dependency{Name: reads[i].ref.Name(), Node: &f.Data.loader})
			flights = append(flights, f)
		}
	}
	c, within := k.cache, k.within
	wait, end := context.WithCancelCause(ctx)
	found, done := within.loader.Wait(wants)
	if found != nil {
		end(&cycleError{*found})
	}
	timer := time.AfterFunc(fleetCheckAfter, func() {
		var names []string
		for _, f := range flights {
			if !f.Completed() {
				names = append(names, f.Data.attempt.Key.Name())
			}
		}
		if len(names) == 0 || !c.tasks.Enter() {
			return
		}
		defer c.tasks.Leave()
		found, done, err := c.client.conn.Wait(within.names(), names)
		defer done()
		if found != nil {
			end(&cycleError{*found})
		} else if err != nil {
			c.notices.redis(fmt.Errorf("a cycle of loaders across instances would last until LoadTimeout: %w", err))
		}
		select {
		case <-wait.Done():
		case <-c.tasks.Ctx.Done():
		}
	})
	return wait, func() {
		timer.Stop()
		done()
		end(nil)
	}
}
