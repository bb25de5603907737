package cache

// This file is a caller's side of the miss path (step 2 in miss.go): it joins or leads a flight for
// each key, waits for it, and takes its result.

import (
	"cmp"
	"context"
	"errors"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/cycle"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// validate refuses a call that cannot be served, before anything is sent to Redis.
func (cl *call[K, V]) validate(ctx context.Context, reads []read[K, V]) (err error) {
	c := cl.cache
	if c.tasks.Stopped() {
		return ErrClosed
	}
	for i := range reads {
		rd := &reads[i]
		if rd.storeKey == (store.Key{}) {
			if rd.storeKey, err = c.keyOf(rd.key); err != nil {
				return err
			}
		}
		if path := cl.parent.pathFrom(c.view, rd.storeKey.Name()); path != nil {
			return &cycleError{cycle.Cycle{Keys: append(path, rd.storeKey.Name())}}
		}
	}
	if len(reads) > 0 {
		return ctx.Err()
	}
	return nil
}

// joinFlights puts each read on a flight, or in a retry each read that is still unanswered. It
// returns the miss of the flights that the call leads, or nil if it leads none.
func (cl *call[K, V]) joinFlights(ctx context.Context, reads []read[K, V], isRetry bool) (m *miss[K, V]) {
	for i := range reads {
		rd := &reads[i]
		if !isRetry {
			m = cl.join(ctx, rd, m)
			rd.joinedAt = invalidation.CurrentVersion()
		} else if rd.flight != nil {
			m = cl.join(ctx, rd, m)
		}
	}
	return m
}

// join puts rd on a flight. It returns m, the miss of the flights that the call leads. If m is nil
// and rd needs a new flight, join makes the miss.
//
// join looks in L1 again first. Another caller's flight may have completed since this caller
// missed, and without the second look the key would be fetched twice.
func (cl *call[K, V]) join(ctx context.Context, rd *read[K, V], m *miss[K, V]) *miss[K, V] {
	c := cl.cache
	inL1 := func() bool {
		rd.entry = cl.lookAgainInL1(&rd.storeKey)
		return rd.entry != nil
	}
	canJoin := func(f *flight[K, V]) bool { return cl.wantsSameAs(f.miss) && cl.isRecentEnough(f, rd) }
	lead := func() *flight[K, V] {
		if m == nil {
			m = cl.newMiss(ctx)
			cl.addAsCaller(m)
		}
		f := m.addFlight(rd.key, rd.storeKey)
		f.attempt.SkipL2 = rd.skipL2 || cl.unshared
		return f
	}

	rd.flight, rd.leads = c.flights.Join(flightKey(&rd.storeKey), inL1, canJoin, lead)
	switch {
	case rd.flight == nil:
		c.counts.localHits.Inc()
		if c.l1.grace > 0 {
			c.noteIfStale(ctx, rd.entry, monotime.Now())
		}
	case !rd.leads:
		cl.addAsCaller(rd.flight.miss)
	}
	return m
}

// lookAgainInL1 returns key's entry if it is fresh, or if it may stand in for a load that has just
// failed. Otherwise it returns nil.
func (cl *call[K, V]) lookAgainInL1(key *store.Key) *entry[V] {
	c := cl.cache
	watermark := c.view.Watermark()
	staleWatermark := c.view.WatermarkForStale()
	followerStaleAt := c.view.Follower.StaleAt()
	e := c.l1.resident(key)
	if e == nil {
		return nil
	}

	now := monotime.Now()
	fresh := c.view.Fresh(e.loadBegan, watermark, now) && c.view.WithinFollowerLag(e.loadBegan, followerStaleAt, now)
	if fresh && e.withinTTL(now, cl.maxStale) && e.inputs.Fresh(now) {
		return e
	}
	if cl.loads() && e.backingOff(now) && c.canServeStale(e, staleWatermark, now) {
		return e
	}
	return nil
}

// wantsSameAs reports whether the flights of m give the kind of result that the call wants.
func (cl *call[K, V]) wantsSameAs(m *miss[K, V]) bool {
	switch {
	case m == nil || cl.unshared:
		return false
	case m.call.background:
		// Redis may have a stale value that needs no wait, and its load lock prevents a second
		// load. So a caller waits for a refresh only if there is no Redis.
		return cl.loads() && !cl.cache.l2.HasLocks()
	}
	return m.call.loads() == cl.loads() && m.call.maxStale == cl.maxStale && m.call.prefetch == cl.prefetch
}

// isRecentEnough reports whether f began to read late enough for rd to join it. An instance that is
// not current may have missed a write, so it joins only reads that began within MaxLag.
// isRecentEnough also sets rd.wasCurrent, for isValidFor.
func (cl *call[K, V]) isRecentEnough(f *flight[K, V], rd *read[K, V]) bool {
	c := cl.cache
	now := monotime.Now()
	began, reading := f.ReadBegan()
	if reading && now >= began.Add(c.opts.LoadTimeout) {
		return false // The flight is stuck, as in an unmarshaler that blocks.
	}
	rd.wasCurrent = c.view.Current(c.view.Watermark(), now) && now < c.view.Follower.StaleAt()
	return !reading || rd.wasCurrent || now < began.Add(c.opts.MaxLag)
}

// addAsCaller gives the limiter the call's deadline, so that it does not shed m while the call
// could still use the result.
func (cl *call[K, V]) addAsCaller(m *miss[K, V]) {
	if cl.parent == nil {
		m.request.AddCaller(cl.deadline)
		return
	}
	m.request.AddCaller(min(cl.deadline, cl.parent.request.Deadline()))
	m.request.SetParent(cl.parent.request.Limiter)
}

// awaitFlights waits for the flight of each read, and reports whether any read must try again.
func (cl *call[K, V]) awaitFlights(ctx context.Context, reads []read[K, V]) (again bool, firstErr error) {
	for i := range reads {
		if rd := &reads[i]; rd.flight != nil {
			firstErr = cmp.Or(firstErr, cl.await(ctx, rd))
			again = again || rd.flight != nil
		}
	}
	return again, firstErr
}

// await answers rd with the result of its flight, a stale value, or the end of ctx. If the result
// is not valid for rd, it leaves rd.flight set, and the read tries again.
func (cl *call[K, V]) await(ctx context.Context, rd *read[K, V]) error {
	c := cl.cache
	for until := cl.softDeadline; !c.flights.Await(ctx, rd.flight, until); until = cl.nextStaleCheck() {
		err := ctx.Err()
		if cl.softDeadline < monotime.Forever && !errors.Is(err, context.Canceled) {
			rd.entry = c.staleValue(rd.flight, &rd.storeKey)
		}
		if rd.entry != nil {
			c.noteIfStale(ctx, rd.entry, monotime.Now())
			// A caller that leaves at SoftTimeout has not given up on the load.
			cl.leaveFlight(rd, monotime.Now() >= cl.lastStaleCheck())
			return nil
		}
		if err != nil {
			cl.leaveFlight(rd, true)
			if found, ok := errors.AsType[*cycleError](context.Cause(ctx)); ok {
				cl.inBatchCycle = found.Batched
				return found
			}
			return err
		}
	}
	if !cl.isValidFor(rd) {
		return nil
	}
	return cl.takeResult(ctx, rd)
}

// leaveFlight takes rd off a flight that is not yet complete. gaveUp says that the caller had no
// more time to wait.
func (cl *call[K, V]) leaveFlight(rd *read[K, V], gaveUp bool) {
	f := rd.flight
	rd.flight = nil
	cl.cache.counts.misses.Add(1)
	if wasLast := f.Leave(); !wasLast {
		return
	}
	f.miss.request.CallerLeft()
	if load := f.running.Load(); load != nil && gaveUp {
		cl.cache.adaptive.Abandon(load)
	}
}

// isValidFor reports whether the result of rd's flight reflects every write that rd must see.
func (cl *call[K, V]) isValidFor(rd *read[K, V]) bool {
	f := rd.flight
	view := cl.cache.view
	switch {
	case rd.leads:
		return true
	case f.entry == nil:
		return !errors.Is(f.err, errAbandoned)
	case cl.resultIsTooOld(rd):
		return false
	case f.onlyForReadsBefore != 0:
		return cl.began < f.onlyForReadsBefore
	}

	// A tag delete invalidates no flight, because a value's tags are unknown until it is loaded.
	if rd.joinedAt > f.tombstonesAtRead {
		tags := f.entry.allTags(&view.Tombstones, rd.storeKey.Text)
		if view.Tombstones.DeletedSince(f.tombstonesAtRead, tags) {
			return false
		}
	}
	readBegan, _ := f.ReadBegan()
	return rd.wasCurrent || cl.began <= readBegan || view.Fresh(f.entry.loadBegan, monotime.Never, cl.began)
}

// resultIsTooOld reports whether the result of rd's flight is too old for rd because of a write to
// one of its inputs, or because of its recheck. Neither invalidates a flight, since they are
// unknown until the load has ended.
func (cl *call[K, V]) resultIsTooOld(rd *read[K, V]) bool {
	// A flight that started after rd began is never too old for it. So rd tries again once at most,
	// even if every result is out of date by the time that it is ready.
	f := rd.flight
	if readBegan, _ := f.ReadBegan(); cl.began <= readBegan && rd.joinedAt <= f.tombstonesAtRead {
		return false
	}
	return f.entry.recheck.IsDue(cl.began) || !f.entry.inputs.Fresh(cl.began)
}

// takeResult answers rd with the result of its flight, and counts it in Stats.
func (cl *call[K, V]) takeResult(ctx context.Context, rd *read[K, V]) error {
	c, f := cl.cache, rd.flight
	rd.flight = nil
	rd.entry = f.entry
	rd.shed = f.shed
	if f.origin != fromNowhere && f.onlyForReadsBefore == 0 {
		rd.entryVersion = f.tombstonesAtRead
	}
	if cl.prefetch && f.entry == nil { // The call that follows will count this key.
		rd.skipL2 = f.attempt.SkipL2
		return nil
	}

	if f.origin == fromL2 {
		c.counts.remoteHits.Add(1)
		rd.needsAudit = c.opts.Audit > 0 && c.sampleForAudit()
	} else {
		c.counts.misses.Add(1)
	}
	if f.origin == fromOthersLoad || f.origin == fromOwnLoad && !rd.leads {
		c.counts.loadsAvoided.Add(1)
	}
	if f.shed {
		c.counts.shed.Add(1)
	}
	if f.stale {
		c.noteStale(ctx)
	}
	return f.err
}
