package cache

// This file handles a nested call, which is a read that a loader makes with its own context. Such
// calls can form a cycle, in which loaders would wait for each other until LoadTimeout.

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/cycle"
)

// fleetCheckAfter is how long a nested call waits before it looks in Redis for a cycle across
// instances. Quicker calls cost Redis nothing.
const fleetCheckAfter = 100 * time.Millisecond

// A cycleError ends a nested call whose loader would otherwise wait for itself.
type cycleError struct{ cycle.Cycle }

func (e *cycleError) Error() string {
	names := make([]string, len(e.Keys))
	for i, key := range e.Keys {
		names[i] = strconv.Quote(key)
	}
	return fmt.Sprintf("%s: %s", errCycle, strings.Join(names, " -> "))
}

// shareFromLoader is share for a nested call.
//
// The loaders of two batches can each ask for a key of the other batch, although no key depends on
// itself. That is no error, so the call then loads its keys without sharing. It does so when it
// finds the cycle, or at the latest after LockLease.
func (cl *call[K, V]) shareFromLoader(ctx context.Context, reads []read[K, V]) error {
	bounded := ctx
	if cl.parent.inBatchOf(cl.cache.view) {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, cl.cache.opts.LockLease)
		defer cancel()
	}
	nested := *cl // What happens here must not affect later parts of the same batch.
	err := nested.share(bounded, reads)
	blockedByBatch := bounded.Err() != nil || nested.inBatchCycle
	if err == nil || ctx.Err() != nil || !blockedByBatch {
		return err
	}
	nested.unshared = true
	return nested.share(ctx, unresolved(reads))
}

// watchForCycle returns the context in which the call waits for the flights of reads. For a nested
// call, that context ends with a cycleError if the wait turns out to be part of a cycle.
func (cl *call[K, V]) watchForCycle(ctx context.Context, reads []read[K, V]) (_ context.Context, stop func()) {
	if cl.parent == nil || cl.unshared {
		return ctx, func() {}
	}
	var flights []*flight[K, V]
	var dependencies []cycle.Dependency
	for i := range reads {
		if f := reads[i].flight; f != nil {
			flights = append(flights, f)
			dependencies = append(dependencies, cycle.Dependency{Name: reads[i].storeKey.Name(), Node: &f.loader})
		}
	}

	c, parent := cl.cache, cl.parent
	waitCtx, cancel := context.WithCancelCause(ctx)
	found, done := parent.loader.Wait(dependencies)
	if found != nil {
		cancel(&cycleError{*found})
	}
	timer := time.AfterFunc(fleetCheckAfter, func() { c.watchFleetForCycle(waitCtx, cancel, parent, flights) })
	return waitCtx, func() {
		timer.Stop()
		done()
		cancel(nil)
	}
}

// watchFleetForCycle registers parent's wait for flights in Redis, until waitCtx ends. If that wait
// closes a cycle, it calls cancel.
func (c *Cache[K, V]) watchFleetForCycle(waitCtx context.Context, cancel func(error), parent *loadContext, flights []*flight[K, V]) {
	var awaited []string
	for _, f := range flights {
		if !f.Completed() {
			awaited = append(awaited, f.attempt.Key.Name())
		}
	}
	if len(awaited) == 0 || !c.tasks.Enter() {
		return
	}
	defer c.tasks.Leave()

	found, done, err := c.client.conn.RegisterWait(parent.keyNames(), awaited)
	defer done()
	if found != nil {
		cancel(&cycleError{*found})
	} else if err != nil {
		c.warnings.redis(fmt.Errorf("a cycle of loaders across instances would last until LoadTimeout: %w", err))
	}
	syncx.Await(waitCtx, c.tasks.Ctx.Done(), monotime.Forever)
}
