package cache

import (
	"context"
	"slices"
	"time"

	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/l2/store"
)

// refreshRetry is how long an entry waits for its refresh before a read may start another.
const refreshRetry = 20 * time.Millisecond

// refreshDue reloads, in the background, the entries of reads that are due.
func (c *Cache[K, V]) refreshDue(ctx context.Context, reads []read[K, V], load source[K, V]) {
	if !c.opts.RefreshAhead && c.opts.StaleWhileRevalidate == 0 {
		return
	}
	var due []read[K, V]
	now := monotime.Now()
	for i := range reads {
		if e := reads[i].entry; e != nil && e.servable(now, c.opts.StaleWhileRevalidate) && e.takeRefresh(now) {
			due = append(due, reads[i])
		}
	}
	for chunk := range slices.Chunk(due, c.opts.MaxBatch) {
		values, err := c.refreshValues(ctx)
		if err != nil {
			c.notices.report(noticeRefresh, err)
			return
		}
		place, ok := c.gate.TryRefresh()
		if !ok || !c.tasks.Enter() {
			place.Release()
			return
		}
		m := c.newMiss(values, plan[K, V]{source: load, background: true})
		m.ticket.AddWaiter(monotime.Forever)
		m.refresh = place
		m.leaderLeft.Store(true)
		for _, rd := range chunk {
			if ref, err := c.keyOf(rd.key); err == nil {
				m.addRefresh(rd.key, ref, rd.entry)
			}
		}
		go m.drive()
	}
}

// addRefresh has m refresh e, unless another refresh has just replaced it, or is at it and not
// overtaken.
func (m *miss[K, V]) addRefresh(key K, ref store.Key, e *entry[V]) {
	replaced := func() bool {
		present := m.cache.l1.resident(&ref)
		return present != nil && present != e
	}
	isRefresh := func(f *singleflight.Flight[cargo[K, V]]) bool { return f.Data.refreshing != nil }
	m.cache.flights.Join(flightKey(&ref), replaced, isRefresh, func() *singleflight.Flight[cargo[K, V]] {
		f := m.newFlight(key, ref)
		f.Data.refreshing = e
		f.Data.attempt.Unwanted = e.signature
		return f
	})
}

// takeRefresh reports whether e is due, to one caller at a time.
func (e *entry[V]) takeRefresh(now monotime.Time) bool {
	at := e.refreshAt.Load()
	return now >= monotime.Time(at) && e.refreshAt.CompareAndSwap(at, int64(now.Add(refreshRetry)))
}

// refreshValues returns the context whose values a refresh gets, less those that are bound to a
// caller. It fails only if Options.RefreshContext panics.
func (c *Cache[K, V]) refreshValues(ctx context.Context) (_ context.Context, err error) {
	if c.opts.RefreshContext == nil {
		return ctx, nil
	}
	defer safecall.Recover(&err)
	if values := c.opts.RefreshContext(ctx); values != nil {
		return values, nil
	}
	return context.Background(), nil
}
