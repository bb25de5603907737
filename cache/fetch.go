package cache

// This file is step 3 of the miss path in miss.go: one round trip to L2, and what each reply means.

import (
	"errors"
	"slices"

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

	// Locks are taken only if a miss is likely, and only with a permit to start the load at once.
	// Otherwise other instances would wait for a load that is still in this one's queue.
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

// decode turns an entry from L2 into an item for L1. Only the decoded value shows whether it stands
// for "no row". If it does, and a row may have been inserted since, the error is l2.ErrTagDeleted.
func (c *Cache[K, V]) decode(attempt *l2.Attempt, found *l2.Entry) (*item[V], error) {
	it, err := c.entries.decode(found)
	if err != nil || !c.entries.addAbsenceTag(&it.Value) {
		return it, err
	}
	before, valid := c.l2.CheckAbsence(attempt, *found)
	if !valid {
		return nil, l2.ErrTagDeleted
	}
	found.OnlyForReadsBefore = before
	return it, nil
}

// abort fails all of the miss's flights and releases their locks. It runs when an unmarshaler or a
// codec has ended the miss's goroutine.
func (m *miss[K, V]) abort(unhandled []*flight[K, V]) {
	flights := slices.Concat(unhandled, take(&m.toFetch), take(&m.toLoad), take(&m.failedElsewhere),
		take(&m.backingOff), take(&m.needPermit), take(&m.lockedElsewhere))
	m.cache.releaseLocks(flights, store.Abandoned)
	m.fail(flights, errDecoderExit)
}
