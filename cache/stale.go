package cache

// This file is StaleIfError, which serves an expired value if its load fails, is shed, or is slow.

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
)

type staleKey struct{ callctx.Scoped }

// TrackStale returns a context for reads, and a function that reports whether any read under that
// context has been answered with a stale value. A value is stale if it is past its TTL, or if it is
// older than MaxLag while nobody is following the cache's database, or if it has been built from a
// stale value.
func TrackStale(ctx context.Context) (_ context.Context, wasStale func() bool) {
	stale := new(atomic.Bool)
	return context.WithValue(ctx, staleKey{}, stale), stale.Load
}

func (c *Cache[K, V]) noteStale(ctx context.Context) {
	c.counts.staleAnswers.Add(1)
	if stale, ok := ctx.Value(staleKey{}).(*atomic.Bool); ok {
		stale.Store(true)
	}
	for _, recorder := range recordersOf(ctx) {
		recorder.NoteStale()
	}
}

func (c *Cache[K, V]) noteIfStale(ctx context.Context, e *entry[V], now monotime.Time) {
	if now >= c.staleAt(e) {
		c.noteStale(ctx)
	}
}

// staleAt returns when e goes stale: at its TTL, or sooner if a follower has stalled.
func (c *Cache[K, V]) staleAt(e *entry[V]) monotime.Time {
	return min(e.expires, c.view.FollowerStaleAt(e.loadBegan), e.inputs.FollowerStaleAt())
}

// canServeStale reports whether StaleIfError lets e be served in place of a load. watermark comes
// from View.WatermarkForStale, and must be read before e is.
func (c *Cache[K, V]) canServeStale(e *entry[V], watermark, now monotime.Time) bool {
	staleAt := c.staleAt(e)
	youngEnough := now < staleAt || !e.absent && now < staleAt.Add(c.opts.StaleIfError)
	return c.opts.StaleIfError > 0 && youngEnough && c.view.Fresh(e.loadBegan, watermark, now) && e.inputs.CanServeStale(now)
}

// staleValue returns the entry that may be served in place of f's load, or nil. It takes the newer
// of L1's entry and f's fallback, and makes no round trip.
func (c *Cache[K, V]) staleValue(f *flight[K, V], key *store.Key) *entry[V] {
	watermark := c.view.WatermarkForStale()
	e := c.l1.resident(key)
	if fallback := f.validFallback(); fallback != nil {
		other := &fallback.item.Value
		isNewer := e == nil || e.revision != other.revision && e.expires < other.expires
		if isNewer && c.l1.tagsIntact(other, key.Text) {
			e = other
		}
	}
	if e == nil || !c.canServeStale(e, watermark, monotime.Now()) {
		return nil
	}
	return e
}

// A staleFallback is an expired entry from L2, which a flight keeps in case its load fails.
type staleFallback[V any] struct {
	item         *item[V]
	size         int64
	writesAtRead uint32
}

func (c *Cache[K, V]) keepFallback(f *flight[K, V], found *l2.Entry) {
	if c.opts.StaleIfError == 0 || found.Absent || found.OnlyForReadsBefore != 0 {
		return
	}
	it, err := c.decode(&f.attempt, found)
	if err != nil || found.OnlyForReadsBefore != 0 { // decode can set that field.
		return
	}
	size := c.l1.prepare(it, &f.attempt.Key, f.tombstonesAtRead)
	f.fallback.Store(&staleFallback[V]{it, size, f.writesAtRead})
}

// validFallback returns f's fallback, or nil if the key has been written since that was read.
func (f *flight[K, V]) validFallback() *staleFallback[V] {
	if fallback := f.fallback.Load(); fallback != nil && fallback.writesAtRead == f.Writes() {
		return fallback
	}
	return nil
}

// fallbackToL1 returns a function that puts f's fallback into L1, or nil if f has none.
func (c *Cache[K, V]) fallbackToL1(f *flight[K, V]) func() {
	fallback := f.validFallback()
	if fallback == nil {
		return nil
	}
	return func() { c.l1.put(f.attempt.Key.ID, fallback.item, fallback.size) }
}

// completeWithStale completes the flights that have a value within StaleIfError, and returns the
// others. It calls beforeComplete for each of the former, with its entry set.
func (m *miss[K, V]) completeWithStale(flights []*flight[K, V], beforeComplete func(*flight[K, V])) (rest []*flight[K, V]) {
	c := m.cache
	hasValue := func(f *flight[K, V]) bool { return f.fallback.Load() != nil || c.l1.resident(&f.attempt.Key) != nil }
	if c.opts.StaleIfError == 0 || !m.call.loads() || c.tasks.Stopped() || !slices.ContainsFunc(flights, hasValue) {
		return flights
	}

	// A write may have removed a value during the load, so the invalidation log is polled first.
	began := c.beginRead(flights)
	redisFailed := slices.ContainsFunc(flights, func(f *flight[K, V]) bool { return f.attempt.SkipL2 })
	if !redisFailed {
		redisFailed = c.l2.CatchUp(began) != nil
	}
	if redisFailed && c.opts.Strict {
		return flights
	}

	for _, f := range flights {
		f.entry = c.staleValue(f, &f.attempt.Key)
		if f.entry == nil {
			rest = append(rest, f)
			continue
		}
		var updateL1 func()
		if fallback := f.fallback.Load(); fallback != nil && f.entry == &fallback.item.Value {
			updateL1 = c.fallbackToL1(f)
		}
		beforeComplete(f)
		f.stale = began >= c.staleAt(f.entry)
		c.flights.Complete(f, updateL1)
	}
	return rest
}

// canSkipLoad reports whether f can do without a load. Such a flight leaves its key alone during
// the backoff that follows a failed load.
func (m *miss[K, V]) canSkipLoad(f *flight[K, V]) bool {
	if m.call.background {
		return true
	}
	return m.cache.opts.StaleIfError > 0 && !f.ignoresBackoff && m.cache.staleValue(f, &f.attempt.Key) != nil
}

// serveStaleInBackoff completes flights with their stale values, because a load of each key has
// just failed. A flight whose stale value has gone meanwhile is fetched again, to be loaded.
func (m *miss[K, V]) serveStaleInBackoff(flights []*flight[K, V]) {
	if len(flights) == 0 {
		return
	}
	m.request.Release()
	joinBackoff := func(f *flight[K, V]) { f.entry.backOff(f.attempt.BackoffLeft()) }
	for _, f := range m.completeWithStale(flights, joinBackoff) {
		f.ignoresBackoff = true
		m.toFetch = append(m.toFetch, f)
	}
}

// answerWithStale answers reads with what L1 has within StaleIfError, and returns the other reads.
func (c *Cache[K, V]) answerWithStale(ctx context.Context, reads []read[K, V]) []read[K, V] {
	for i := range reads {
		watermark := c.view.WatermarkForStale()
		e := c.l1.resident(&reads[i].storeKey)
		if now := monotime.Now(); e != nil && c.canServeStale(e, watermark, now) {
			reads[i].entry = e
			c.noteIfStale(ctx, e, now)
		}
	}
	return unresolved(reads)
}

// firstStaleCheck returns when the call stops waiting for a load, if it has a stale value to serve.
func (cl *call[K, V]) firstStaleCheck() monotime.Time {
	opts := &cl.cache.opts
	switch {
	case opts.StaleIfError == 0 || !cl.loads():
		return monotime.Forever
	case opts.SoftTimeout == 0:
		return cl.lastStaleCheck()
	}
	return min(cl.began.Add(opts.SoftTimeout), cl.lastStaleCheck())
}

// lastStaleCheck returns the latest time to serve a stale value. That leaves the caller a tenth of
// its time, up to 100 ms, to use the value.
func (cl *call[K, V]) lastStaleCheck() monotime.Time {
	if cl.deadline == monotime.Forever {
		return monotime.Forever
	}
	margin := min(cl.deadline.Sub(cl.began)/10, 100*time.Millisecond)
	return cl.deadline.Add(-margin)
}

// nextStaleCheck returns when to look again for a stale value, which may still be on its way from
// L2. The pause is half of the time that the call has waited so far.
func (cl *call[K, V]) nextStaleCheck() monotime.Time {
	now, last := monotime.Now(), cl.lastStaleCheck()
	if now >= last {
		return monotime.Forever
	}
	pause := max(now.Sub(cl.began)/2, time.Millisecond)
	return min(now.Add(pause), last)
}
