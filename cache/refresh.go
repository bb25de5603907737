package cache

import (
	"context"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/l2/store"
)

// refreshRetry is how long after one read has started a refresh another read may start one.
const refreshRetry = 20 * time.Millisecond

// backgroundWork is a set of things that a hit makes due.
type backgroundWork uint8

const (
	refreshDue backgroundWork = 1 << iota
	auditDue
)

// startBackgroundWork starts the refreshes and audits that reads have made due.
func (c *Cache[K, V]) startBackgroundWork(ctx context.Context, reads []read[K, V], load anyLoader[K, V]) {
	// Reads that bypass the cache have nothing cached, and their context may hold a transaction.
	if !callctx.Bypasses(ctx) {
		c.startRefreshes(ctx, reads, load)
		c.startAudits(ctx, reads, load)
	}
}

// startRefreshes sends the entries that are due down the miss path, with no caller waiting.
func (c *Cache[K, V]) startRefreshes(ctx context.Context, reads []read[K, V], load anyLoader[K, V]) {
	if !c.opts.RefreshAhead && c.opts.StaleWhileRevalidate == 0 {
		return
	}
	var due []read[K, V]
	now := monotime.Now()
	for i := range reads {
		if e := reads[i].entry; e != nil && e.withinTTL(now, c.opts.StaleWhileRevalidate) && e.claimRefresh(now) {
			due = append(due, reads[i])
		}
	}

	for chunk := range slices.Chunk(due, c.opts.MaxBatch) {
		values, err := c.backgroundValues(ctx)
		if err != nil {
			c.warnings.report(warnRefresh, err)
			return
		}
		permit, ok := c.limiter.TryRefresh()
		if !ok || !c.tasks.Enter() {
			permit.Release()
			return
		}
		m := c.newBackgroundMiss(values, load)
		m.refreshPermit = permit
		for _, rd := range chunk {
			if storeKey, err := c.keyOf(rd.key); err == nil {
				m.addRefresh(rd.key, storeKey, rd.entry)
			}
		}
		go m.run()
	}
}

// addRefresh adds a flight that replaces e, unless another refresh is doing that or has done it.
func (m *miss[K, V]) addRefresh(key K, storeKey store.Key, e *entry[V]) {
	replaced := func() bool {
		current := m.cache.l1.resident(&storeKey)
		return current != nil && current != e
	}
	isRefresh := func(f *flight[K, V]) bool { return f.refreshing != nil }
	m.cache.flights.Join(flightKey(&storeKey), replaced, isRefresh, func() *flight[K, V] {
		f := m.addFlight(key, storeKey)
		f.refreshing = e
		f.attempt.Unwanted = e.revision
		return f
	})
}

// claimRefresh reports whether e is due for a refresh. Only one of several callers gets true.
func (e *entry[V]) claimRefresh(now monotime.Time) bool {
	at := e.refreshAt.Load()
	return now >= at && e.refreshAt.CompareAndSwap(at, now.Add(refreshRetry))
}

// backgroundValues returns the context whose values the loader of a refresh or an audit gets. It
// fails only if Options.RefreshContext panics.
func (c *Cache[K, V]) backgroundValues(ctx context.Context) (_ context.Context, err error) {
	if c.opts.RefreshContext == nil {
		return ctx, nil
	}
	defer safecall.Recover(&err)
	if values := c.opts.RefreshContext(ctx); values != nil {
		return values, nil
	}
	return context.Background(), nil
}
