package cache

import (
	"cmp"
	"context"
	"errors"

	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/base/monotime"
)

// A call is one caller's wait for the reads that L1 could not answer. Only that caller touches it.
type call[K comparable, V any] struct {
	cache *Cache[K, V]
	plan[K, V]
	within   *loadContext // the load whose loader makes the call, if any
	began    monotime.Time
	deadline monotime.Time // the caller's own
	staleAt  monotime.Time // from then on, a value within StaleIfError will do
	metBatch bool          // its wait was part of a cycle through a batch's loader
}

// share puts reads on flights, starts those that are new, and waits for them all.
func (k *call[K, V]) share(ctx context.Context, reads []read[K, V]) (err error) {
	for left, first := len(reads), true; left > 0; first = false {
		var m *miss[K, V]
		for i := range reads {
			if rd := &reads[i]; first {
				m = k.join(ctx, rd, m)
				rd.joined = k.cache.view.Tombstones.Version()
			} else if rd.flight != nil {
				m = k.join(ctx, rd, m)
			}
		}
		wait, unwatch := k.watchForCycle(ctx, reads)
		ended := m != nil && m.start(wait, k.staleAt)
		left = 0
		for i := range reads {
			if rd := &reads[i]; rd.flight != nil {
				err = cmp.Or(err, k.await(wait, rd))
				if rd.flight != nil {
					left++
				}
			}
		}
		unwatch()
		if m != nil && !ended {
			m.leaderLeft.Store(true)
		} else if ended && len(reads) == 1 && k.within == nil {
			m.recycle()
		}
	}
	return err
}

// join answers rd from L1, where a flight may have landed since the caller looked, or puts it on
// a flight. If that is a new one, it belongs to m, or to the miss that join returns.
func (k *call[K, V]) join(ctx context.Context, rd *read[K, V], m *miss[K, V]) *miss[K, V] {
	c := k.cache
	inL1 := func() bool {
		asOf := c.view.Watermark()
		asOfForStale := c.view.WatermarkForStale()
		lapse := c.view.Follower.StaleAt()
		if e := c.l1.resident(&rd.ref); e != nil {
			now := monotime.Now()
			fresh := e.servable(now, k.stale) && c.view.Fresh(e.since, asOf, now) && c.followed(e, lapse, now)
			if fresh || k.loads() && e.backingOff(now) && c.standsIn(e, asOfForStale, now) {
				rd.entry = e
			}
		}
		return rd.entry != nil
	}
	suits := func(f *singleflight.Flight[cargo[K, V]]) bool {
		if !k.mayShare(f.Data.miss) {
			return false
		}
		now := monotime.Now()
		since, reading := f.ReadSince()
		if reading && now >= since.Add(c.opts.LoadTimeout) { // It is stuck, as in an unmarshaler that blocks.
			return false
		}
		rd.vouched = c.view.Current(c.view.Watermark(), now) && now < c.view.Follower.StaleAt()
		return !reading || rd.vouched || now < since.Add(c.opts.MaxLag)
	}
	lead := func() *singleflight.Flight[cargo[K, V]] {
		if m == nil {
			m = c.newMiss(ctx, k.plan)
			k.waitFor(m)
		}
		f := m.newFlight(rd.key, rd.ref)
		f.Data.attempt.SkipL2 = rd.skipL2 || k.unshared
		return f
	}
	rd.flight, rd.leads = c.flights.Join(flightKey(&rd.ref), inL1, suits, lead)
	switch {
	case rd.flight == nil:
		c.counts.localHits.Inc()
		if c.l1.grace > 0 && monotime.Now() >= c.staleFrom(rd.entry) {
			c.noteStale(ctx)
		}
	case !rd.leads:
		k.waitFor(rd.flight.Data.miss)
	}
	return m
}

// waitFor tells m's ticket of the call, and of the callers of a loader that makes it.
func (k *call[K, V]) waitFor(m *miss[K, V]) {
	if k.within == nil {
		m.ticket.AddWaiter(k.deadline)
		return
	}
	m.ticket.AddWaiter(min(k.deadline, k.within.ticket.Deadline()))
	m.ticket.SetParent(k.within.ticket.Limiter)
}

// mayShare reports whether the call may join a flight of m.
func (k *call[K, V]) mayShare(m *miss[K, V]) bool {
	switch {
	case m == nil || k.unshared:
		return false
	case m.background: // L2 may have a stale value, which needs no wait
		return k.loads() && !k.cache.l2.HasLocks()
	}
	return m.loads() == k.loads() && m.stale == k.stale && m.preview == k.preview
}

// await answers rd, unless the outcome of its flight will not do. Then rd.flight stays set.
func (k *call[K, V]) await(ctx context.Context, rd *read[K, V]) error {
	c := k.cache
	for until := k.staleAt; !c.flights.Await(ctx, rd.flight, until); until = k.nextLook() {
		err := ctx.Err()
		if k.staleAt < monotime.Forever && !errors.Is(err, context.Canceled) {
			rd.entry = c.staleValue(rd.flight, &rd.ref)
		}
		switch {
		case rd.entry != nil:
			err = nil
			if monotime.Now() >= c.staleFrom(rd.entry) {
				c.noteStale(ctx)
			}
		case err == nil:
			continue
		}
		c.counts.misses.Add(1)
		k.leave(rd)
		return k.cycleOr(ctx, err)
	}
	if !k.serves(rd) {
		return nil
	}
	return k.collect(ctx, rd)
}

// leave takes rd off a flight that has yet to land.
func (k *call[K, V]) leave(rd *read[K, V]) {
	if rd.flight.Leave() {
		rd.flight.Data.miss.ticket.WaiterLeft()
	}
	rd.flight = nil
}

// serves reports whether the outcome of rd's flight will do. If not, the read takes the next
// flight, which begins after it did.
func (k *call[K, V]) serves(rd *read[K, V]) bool {
	c, f := k.cache, &rd.flight.Data
	readSince, _ := rd.flight.ReadSince()
	switch {
	case f.entry == nil:
		return rd.leads || !errors.Is(f.err, errAbandoned)
	case rd.leads:
		return true
	case f.before != 0:
		return k.began < f.before
	case rd.joined > f.tick && c.view.Tombstones.DeletedSince(f.tick, f.entry.allTags(&c.view.Tombstones, rd.ref.Text)):
		return false // the value's tags were not known when the read joined
	}
	return rd.vouched || k.began <= readSince || c.view.Fresh(f.entry.since, monotime.Never, k.began)
}

// collect gives a read the outcome of its flight, and counts it.
func (k *call[K, V]) collect(ctx context.Context, rd *read[K, V]) error {
	c, f := k.cache, &rd.flight.Data
	rd.flight = nil
	rd.entry = f.entry
	rd.shed = f.shed
	if k.preview && f.entry == nil {
		rd.skipL2 = f.attempt.SkipL2
		return nil
	}
	switch {
	case f.origin == fromL2:
		c.counts.remoteHits.Add(1)
		rd.picked = c.opts.Audit > 0 && c.picksForAudit()
	case f.origin == fromOthersLoad || f.origin == fromOwnLoad && !rd.leads:
		c.counts.loadsAvoided.Add(1)
		fallthrough
	default:
		c.counts.misses.Add(1)
	}
	if f.shed {
		c.counts.shed.Add(1)
	}
	if f.stale {
		c.noteStale(ctx)
	}
	return f.err
}
