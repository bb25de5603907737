package cache

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
)

// A stale answer leaves its caller a tenth of its time, up to maxMargin.
const maxMargin = 100 * time.Millisecond

type staleKey struct{ callctx.Scoped }

// TrackStale returns a context for reads, and a function that reports whether any
// read under that context has been answered with a stale value: one past its TTL, or past
// the bound of a cache that nobody is following.
func TrackStale(ctx context.Context) (_ context.Context, wasStale func() bool) {
	stale := new(atomic.Bool)
	return context.WithValue(ctx, staleKey{}, stale), stale.Load
}

func (c *Cache[K, V]) noteStale(ctx context.Context) {
	c.counts.staleAnswers.Add(1)
	if stale, ok := ctx.Value(staleKey{}).(*atomic.Bool); ok {
		stale.Store(true)
	}
}

// A spare is an expired entry that a flight found in L2, and keeps for StaleIfError.
type spare[V any] struct {
	item   *item[V]
	size   int64
	writes uint32 // the flight's count before it was read
}

func (c *Cache[K, V]) keepSpare(f *singleflight.Flight[cargo[K, V]], found *l2.Entry) {
	if c.opts.StaleIfError == 0 || found.Absent || found.OnlyForReadsBefore != 0 {
		return
	}
	if it, err := c.decode(&f.Data.attempt, found); err == nil && found.OnlyForReadsBefore == 0 {
		f.Data.spare.Store(&spare[V]{it, c.l1.prepare(it, &f.Data.attempt.Key, f.Data.tick), f.Data.writes})
	}
}

// spareOf returns f's spare, unless a write has come since it was read.
func spareOf[K comparable, V any](f *singleflight.Flight[cargo[K, V]]) *spare[V] {
	if s := f.Data.spare.Load(); s != nil && s.writes == f.Writes() {
		return s
	}
	return nil
}

// spareToL1 returns the function that puts f's spare into L1 as f lands, or nil if it has none.
func (c *Cache[K, V]) spareToL1(f *singleflight.Flight[cargo[K, V]]) func() {
	s := spareOf(f)
	if s == nil {
		return nil
	}
	return func() { c.l1.put(f.Data.attempt.Key.ID, s.item, s.size) }
}

// staleFrom returns when e goes stale: at its TTL, or sooner if its database is no longer being
// followed.
func (c *Cache[K, V]) staleFrom(e *entry[V]) monotime.Time {
	return min(e.expires, c.view.Follower.EntryStaleAt(e.since, c.view.Follower.StaleAt()))
}

// standsIn reports whether e, which no write is known to have removed, may be served in place of a
// load. asOf is View.AsOfForStale.
func (c *Cache[K, V]) standsIn(e *entry[V], asOf, now monotime.Time) bool {
	staleFrom := c.staleFrom(e)
	usable := now < staleFrom || !e.absent && now < staleFrom.Add(c.opts.StaleIfError)
	return c.opts.StaleIfError > 0 && usable && c.view.Fresh(e.since, asOf, now)
}

// staleValue returns the entry that stands in for the load of f, from L1 or its spare, or nil. It
// asks Redis nothing.
func (c *Cache[K, V]) staleValue(f *singleflight.Flight[cargo[K, V]], key *store.Key) *entry[V] {
	asOf := c.view.WatermarkForStale()
	e := c.l1.resident(key)
	if s := spareOf(f); s != nil && c.l1.tagsStand(&s.item.Value, key.Text) {
		if e == nil || e.signature != s.item.Value.signature && e.expires < s.item.Value.expires {
			e = &s.item.Value
		}
	}
	if e == nil || !c.standsIn(e, asOf, monotime.Now()) {
		return nil
	}
	return e
}

// landStale lands the flights that have a value within StaleIfError, after passing it to note, and
// returns the rest. It asks the ledger first, because a write may have come during the load.
func (m *miss[K, V]) landStale(flights []*singleflight.Flight[cargo[K, V]], note func(*entry[V], *cargo[K, V])) (rest []*singleflight.Flight[cargo[K, V]]) {
	c := m.cache
	hasValue := func(f *singleflight.Flight[cargo[K, V]]) bool {
		return f.Data.spare.Load() != nil || c.l1.resident(&f.Data.attempt.Key) != nil
	}
	if c.opts.StaleIfError == 0 || !m.loads() || c.tasks.Stopped() || !slices.ContainsFunc(flights, hasValue) {
		return flights
	}
	began := c.beginRead(flights)
	redisFailed := slices.ContainsFunc(flights, func(f *singleflight.Flight[cargo[K, V]]) bool { return f.Data.attempt.SkipL2 }) || c.l2.CatchUp(began) != nil
	if redisFailed && c.opts.Strict {
		return flights
	}
	for _, f := range flights {
		d := &f.Data
		d.entry = c.staleValue(f, &d.attempt.Key)
		if d.entry == nil {
			rest = append(rest, f)
			continue
		}
		var updateL1 func()
		if s := d.spare.Load(); s != nil && d.entry == &s.item.Value {
			updateL1 = c.spareToL1(f)
		}
		note(d.entry, d)
		d.stale = began >= c.staleFrom(d.entry)
		c.flights.Complete(f, updateL1)
	}
	return rest
}

// settleForStale answers reads with what L1 has within StaleIfError, and returns the rest.
func (k *call[K, V]) settleForStale(ctx context.Context, reads []read[K, V]) []read[K, V] {
	c := k.cache
	for i := range reads {
		asOf := c.view.WatermarkForStale()
		if e, now := c.l1.resident(&reads[i].ref), monotime.Now(); e != nil && c.standsIn(e, asOf, now) {
			reads[i].entry = e
			if now >= c.staleFrom(e) {
				c.noteStale(ctx)
			}
		}
	}
	return unresolved(reads)
}

// softLimit returns when the call stops waiting for a load that a stale value can stand in for.
func (k *call[K, V]) softLimit() monotime.Time {
	opts := &k.cache.opts
	switch {
	case opts.StaleIfError == 0 || !k.loads():
		return monotime.Forever
	case opts.SoftTimeout == 0:
		return k.nearDeadline()
	}
	return min(k.began.Add(opts.SoftTimeout), k.nearDeadline())
}

func (k *call[K, V]) nearDeadline() monotime.Time {
	if k.deadline == monotime.Forever {
		return monotime.Forever
	}
	return k.deadline.Add(-min(k.deadline.Sub(k.began)/10, maxMargin))
}

// nextLook returns when to look again for a stale value, which L2 may have yet to send.
func (k *call[K, V]) nextLook() monotime.Time {
	now, last := monotime.Now(), k.nearDeadline()
	if now >= last {
		return monotime.Forever
	}
	return min(now.Add(max(now.Sub(k.began)/2, time.Millisecond)), last)
}
