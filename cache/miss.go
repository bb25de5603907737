package cache

// This file is the path of a read that L1 cannot answer, from top to bottom:
//
//  1. L1 has been tried: lookup, in read.go.
//  2. Each key joins the flight that is already under way for it in this process, or leads a new
//     one: share.
//  3. The leader fetches the key from L2. The same round trip takes the key's load lock if L2 has
//     no entry and the limiter has a permit free: start and run.
//  4. If another instance has the lock, or no permit was free, the leader waits and goes back to
//     step 3: run.
//  5. With the lock, the leader calls the loader: load.
//  6. It stores the value in L2 and L1, and completes the flight, which wakes the callers: load.
//
// A batch takes the same path, and a single key is a batch of one. The types are in flight.go, and
// the details of the steps in join.go, fetch.go and load.go. Beside the path, stale.go serves stale
// values, nested.go and derived.go handle loaders that read caches themselves, and recheck.go
// handles loads that come soon after a write. Steps 3 and 6 reach Redis through
// internal/l2/fetch.go and internal/l2/finish.go, which run fetch.lua and finish.lua.

import (
	"cmp"
	"context"
	"time"

	"github.com/corral/corral/cache/internal/limiter"
	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
)

// resolve finds the entries of reads that L1 could not answer, and returns the first error.
func (cl *call[K, V]) resolve(ctx context.Context, reads []read[K, V]) error {
	if err := cl.validate(ctx, reads); err != nil || len(reads) == 0 {
		return err
	}
	switch {
	case callctx.Bypasses(ctx):
		return cl.bypass(ctx, reads)
	case cl.parent != nil:
		return cl.shareFromLoader(ctx, reads)
	}
	return cl.share(ctx, reads)
}

// share is step 2, and runs on the caller's goroutine. It puts each read on a flight, starts the
// flights that are new, and waits for them all. A read whose flight returns a value that is too old
// for it goes round again.
func (cl *call[K, V]) share(ctx context.Context, reads []read[K, V]) (firstErr error) {
	for isRetry := false; ; isRetry = true {
		m := cl.joinFlights(ctx, reads, isRetry) // m is nil if the call leads no flight.

		waitCtx, stopWatching := cl.watchForCycle(ctx, reads)
		ended := m != nil && m.start(waitCtx, cl.softDeadline)
		again, err := cl.awaitFlights(waitCtx, reads)
		stopWatching()

		if m != nil && !ended {
			m.leaderLeft.Store(true)
		} else if ended && len(reads) == 1 {
			m.recycle()
		}
		firstErr = cmp.Or(firstErr, err)
		if !again {
			return firstErr
		}
	}
}

// start makes the first fetch (step 3) on the caller's goroutine, and reports whether that ended
// the miss, as an L2 hit does. If not, run does the rest. The caller must be free to leave when ctx
// ends or at the time until, while the miss goes on for any callers that have joined. So run gets
// its own goroutine, unless the caller can never leave.
func (m *miss[K, V]) start(ctx context.Context, until monotime.Time) (ended bool) {
	if !m.cache.tasks.Enter() {
		m.fail(take(&m.toFetch), ErrClosed)
		return false
	}
	callerStays := ctx.Done() == nil && until == monotime.Forever
	m.sendFetch(callerStays)

	replied := m.fetch.Replied
	if callerStays || replied == nil || syncx.Await(ctx, replied, until) {
		if m.receiveFirstFetch() {
			return true
		}
	}
	if callerStays {
		m.run()
	} else {
		go m.run()
	}
	return false
}

// run repeats steps 3 to 6 until each flight is complete or is being loaded.
//
// The order keeps overlapping batches from deadlock. A miss starts to load the keys that it has
// locked before it waits for anything, so nobody waits for a lock or a permit while holding a lock.
func (m *miss[K, V]) run() {
	defer m.end()
	for m.hasWork() {
		// Step 3. Each reply either completes a flight, or puts it on one of m's lists.
		m.receiveFetch(true)
		for len(m.toFetch) > 0 {
			m.sendFetch(true)
			m.receiveFetch(true)
		}

		// Steps 5 and 6, for the keys that this instance is to load.
		m.startLoad(take(&m.toLoad))

		// Keys whose loads keep failing get a stale value or an error, without another load.
		m.fail(take(&m.failedElsewhere), ErrLoadFailed)
		m.serveStaleInBackoff(take(&m.backingOff))

		// Step 4. Both kinds of wait put their flights back on toFetch.
		switch {
		case len(m.toFetch) > 0:
		case len(m.needPermit) > 0:
			m.toFetch = m.waitForPermit(take(&m.needPermit))
		case len(m.lockedElsewhere) > 0:
			m.waitForLocks(take(&m.lockedElsewhere))
		}
	}
}

// startLoad loads flights. If the miss has other keys to attend to, the load gets a goroutine.
func (m *miss[K, V]) startLoad(flights []*flight[K, V]) {
	// A miss that holds load locks has a permit already, so only a load without the lock can queue.
	flights = m.waitForPermit(flights)
	if len(flights) == 0 {
		return
	}
	permit := m.request.TakePermit()
	timeout := m.cache.opts.LoadTimeout - m.request.Waited
	if !m.hasWork() {
		m.load(flights, permit, timeout)
		return
	}
	m.cache.tasks.Fork(func() {
		m.load(flights, permit, timeout)
		m.cache.l1.Trim()
	})
}

// load is steps 5 and 6. It can run beside run, so it uses no field of m that run changes.
func (m *miss[K, V]) load(flights []*flight[K, V], permit limiter.Permit, timeout time.Duration) {
	c := m.cache
	if m.call.background {
		c.counts.refreshes.Add(uint64(len(flights)))
	}

	// Step 5.
	load := l2.Load{Began: c.beginRead(flights), After: c.l2.Position()}
	c.noteLastWrites(flights)
	entries, recorder, err := m.runLoader(c.tasks.Ctx, flights, timeout, permit.Held())
	if err != nil {
		permit.Release()
		m.failLoad(flights, err)
		return
	}
	// Besides the loader's time, a caller waits one round trip for the lock and one for the store.
	c.limiter.Observe(monotime.Now().Sub(load.Began) + 2*flights[0].attempt.RoundTrip())
	permit.Release()

	// Step 6. Redis stores an entry only if no write has revoked its lock, and L1 only if no write
	// has invalidated its flight. The callers get their values either way.
	c.endLoad(&load, flights, entries)
	rechecksOfInputs := c.attachInputs(&load, flights, entries, recorder)
	c.scheduleRechecks(&load, flights, entries, rechecksOfInputs)
	c.finishInL2(load)
	for i, f := range flights {
		// A contested load is not cached, unless its value is for L1 alone. Every instance must
		// load such a value itself, so contention for its lock is normal.
		mayKeep := !f.contested || load.Results[i].Outcome == store.Uncacheable
		updateL1 := c.setResult(f, &entries[i], &load.Results[i], mayKeep)
		c.flights.Complete(f, updateL1)
	}
}
