package cache

// This file is step 4 of the miss path in miss.go: the waits for a load permit and for a load lock.

import (
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/cache/internal/limiter"
	"github.com/corral/corral/internal/base/monotime"
)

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
	anyCallers := func() bool { return slices.ContainsFunc(flights, (*flight[K, V]).HasCallers) }
	delayed, err := m.request.Wait(c.tasks.Ctx, c.opts.LoadTimeout, anyCallers)
	switch {
	case err == nil && delayed:
		return m.dropUnwanted(flights)
	case err == nil:
		return flights
	case errors.Is(err, limiter.ErrShed) && !m.call.background:
		for _, f := range flights {
			f.shed = true
		}
		m.fail(flights, ErrOverloaded)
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
