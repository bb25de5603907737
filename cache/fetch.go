package cache

// This file is steps 3 and 4 of the miss path in miss.go: a round trip to L2, what each reply
// means, and the waits for a load permit and for a load lock.

import (
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/cache/internal/limiter"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
)

// sendFetch sends a fetch for the flights on toFetch. If mayBlock, it may also wait for the reply.
func (m *miss[K, V]) sendFetch(mayBlock bool) {
	c := m.cache
	flights := take(&m.toFetch)
	if c.tasks.Stopped() {
		m.fail(flights, ErrClosed)
		return
	}
	sent := c.beginRead(flights)
	if m.fetch.IsFirst() && !m.call.continuesBatch {
		m.request.Began = sent
	}

	// If L2 is likely to hit, the fetch is a plain read, which takes no locks. Any other fetch
	// takes locks only with a permit, so that no instance waits for a load that is queued here.
	plainRead := m.fetch.IsFirst() && !m.call.background && c.l2.ExpectsHits(len(flights), sent)
	mode := store.CheckLock
	if !m.call.loads() {
		mode = store.ReadOnly
	} else if !plainRead && m.request.TryAcquire() {
		mode = store.AcquireLock
	}

	m.fetch.Reset(mode, m.call.maxStale, sent)
	m.fetch.PlainRead = plainRead
	for _, f := range flights {
		f.attempt.HonorsBackoff = m.canSkipLoad(f)
		m.fetch.Add(&f.attempt)
	}
	m.fetching = flights
	c.l2.Send(&m.fetch, mayBlock)
}

// receiveFirstFetch is receiveFetch on the caller's goroutine. It ends the miss if no work is left.
func (m *miss[K, V]) receiveFirstFetch() (ended bool) {
	// This is deferred because a user's unmarshaler may end the goroutine with runtime.Goexit.
	defer func() {
		ended = !m.hasWork()
		if ended {
			m.end()
		}
	}()
	m.receiveFetch(false)
	return
}

// receiveFetch waits for the fetch that was sent, if any, and acts on the reply for each flight.
// Some replies need another round trip first. Unless mayBlock, it leaves those for a later call.
func (m *miss[K, V]) receiveFetch(mayBlock bool) {
	if len(m.fetching) == 0 || !m.cache.l2.Receive(&m.fetch, mayBlock) {
		return
	}
	unhandled := take(&m.fetching)
	defer func() {
		if len(unhandled) > 0 {
			m.abort(unhandled)
		}
	}()
	for len(unhandled) > 0 {
		m.handleReply(unhandled[0])
		unhandled = unhandled[1:]
	}
}

// handleReply completes f, or puts it on the list of what it needs next.
func (m *miss[K, V]) handleReply(f *flight[K, V]) {
	c := m.cache
	result, found := c.l2.Classify(&m.fetch, &f.attempt, f.Invalidated())
	switch result {
	case l2.Found:
		if m.completeFromL2(f, &found) {
			return
		}
		result = f.attempt.Reject(&m.fetch)
	case l2.Expired:
		if m.call.prefetch || m.call.loads() && !m.call.background {
			c.keepFallback(f, &found)
		}
		result = f.attempt.Reject(&m.fetch)
	}
	if m.call.background && (result == l2.Contested || result == l2.BackingOff) {
		result = l2.Failing // A refresh gives up where a caller would go on.
	}

	switch {
	case result == l2.Refetch:
		m.toFetch = append(m.toFetch, f)
	case !m.call.loads():
		if f.attempt.Err != nil {
			f.err = unavailable(f.attempt.Err)
		}
		c.flights.Complete(f, c.fallbackToL1(f))
	case result == l2.Acquired:
		m.toLoad = append(m.toLoad, f)
	case result == l2.Held:
		m.lockedElsewhere = append(m.lockedElsewhere, f)
	case result == l2.Missing:
		m.needPermit = append(m.needPermit, f)
	case result == l2.Failing:
		m.failedElsewhere = append(m.failedElsewhere, f)
	case result == l2.BackingOff:
		m.backingOff = append(m.backingOff, f)
	default:
		// The result is Skipped or Contested, so the key is loaded without the lock. The flight is
		// paused so that a write which comes before its load does not cause a second load.
		c.flights.Pause([]*flight[K, V]{f})
		f.contested = result == l2.Contested
		m.toLoad = append(m.toLoad, f)
	}
}

// completeFromL2 completes f with an entry from L2, and reports false if the entry is unusable.
func (m *miss[K, V]) completeFromL2(f *flight[K, V], found *l2.Entry) bool {
	c := m.cache
	it, err := c.decode(&f.attempt, found)
	if err != nil {
		if !errors.Is(err, l2.ErrTagDeleted) {
			c.warnings.badEntry(err)
		}
		return false
	}
	f.entry = &it.Value
	f.stale = found.Stale
	f.origin = fromL2
	if f.attempt.Waited() {
		f.origin = fromOthersLoad
	}

	f.onlyForReadsBefore = found.OnlyForReadsBefore
	if f.onlyForReadsBefore != 0 { // The entry must stay out of L1, where later reads would see it.
		c.flights.Complete(f, nil)
		return true
	}
	size := c.l1.prepare(it, &f.attempt.Key, f.tombstonesAtRead)
	c.flights.Complete(f, func() { c.l1.put(f.attempt.Key.ID, it, size) })
	return true
}

// abort fails all of the miss's flights and releases their locks. It runs when an unmarshaler or a
// codec has ended the miss's goroutine.
func (m *miss[K, V]) abort(unhandled []*flight[K, V]) {
	flights := slices.Concat(unhandled, take(&m.toFetch), take(&m.toLoad), take(&m.failedElsewhere),
		take(&m.backingOff), take(&m.needPermit), take(&m.lockedElsewhere))
	m.cache.releaseLocks(flights, store.Abandoned)
	m.fail(flights, errDecoderExit)
}

// waitForPermit queues at the limiter until the miss may load, and returns the flights that still
// need a load then. If the limiter sheds the request, it completes them all and returns none.
func (m *miss[K, V]) waitForPermit(flights []*flight[K, V]) []*flight[K, V] {
	if len(flights) == 0 || m.request.TryAcquire() {
		return flights
	}
	// The fleet's permits are in Redis, so while Redis is unreachable only MaxLoads applies.
	if flights[0].attempt.Unreachable() && m.request.TryAcquireLocally() {
		return flights
	}

	c := m.cache
	c.flights.Pause(flights)
	delayed, err := m.request.Wait(c.tasks.Ctx, c.opts.LoadTimeout, func() bool { return anyCallers(flights) })
	switch {
	case err == nil && delayed:
		return m.dropUnwanted(flights)
	case err == nil:
		return flights
	case errors.Is(err, limiter.ErrShed):
		m.shed(flights)
	case errors.Is(err, ErrClosed):
		m.fail(flights, ErrClosed)
	default:
		m.abandon(flights...)
	}
	return nil
}

// waitForLocks waits until some of flights are worth fetching again: a notification says that a
// lock is released, a lock's lease has run out, or a notification may have been lost.
func (m *miss[K, V]) waitForLocks(flights []*flight[K, V]) {
	const expiryMargin = 2 * time.Millisecond // Redis expires keys by the millisecond.
	c := m.cache
	m.request.Release() // Another miss can use the permit meanwhile.

	limit := c.l2.LockRetryInterval()
	now := monotime.Now()
	for _, f := range flights {
		limit = min(limit, f.attempt.HeldUntil().Sub(now)+expiryMargin)
	}
	woken, rest := c.flights.WaitForWake(c.tasks.Ctx, flights, limit)
	if len(woken) == 0 {
		m.fail(rest, ErrClosed)
		return
	}
	m.toFetch = m.dropUnwanted(woken)
	m.lockedElsewhere = rest
}

// dropUnwanted abandons the flights whose callers have all left, and returns the others.
func (m *miss[K, V]) dropUnwanted(flights []*flight[K, V]) (wanted []*flight[K, V]) {
	for _, f := range flights {
		if f.HasCallers() {
			wanted = append(wanted, f)
		} else {
			m.abandon(f)
		}
	}
	return wanted
}
