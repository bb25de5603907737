package cache

import (
	"context"
	"fmt"
	"time"

	"github.com/corral/corral/internal/contain"
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/loader"
)

// A source is a loader of either kind.
type source[K comparable, V any] struct {
	one  loader.Func[K, V]
	many loader.BatchFunc[K, V]
}

func (s source[K, V]) isNil() bool { return s.one == nil && s.many == nil }

// draw calls the loader, and prepares an entry for each flight. It may outlive
// its load, so it changes none of them.
func (c *Cache[K, V]) draw(ctx context.Context, s source[K, V], flights []*flight[K, V]) ([]draft[V], error) {
	if s.one != nil {
		key := flights[0].key
		v, err := s.one(ctx, key)
		switch {
		case err == nil:
			return []draft[V]{c.draftValue(key, v)}, nil
		case c.absent.reportedBy(err):
			return []draft[V]{c.draftAbsence()}, nil
		}
		return nil, err
	}
	keys := make([]K, len(flights))
	for i, f := range flights {
		keys[i] = f.key
	}
	values, err := s.many(ctx, keys)
	switch {
	case err == nil:
	case !c.absent.reportedBy(err):
		return nil, err
	case len(keys) > 1: // as text, or it would pass for absence
		return nil, fmt.Errorf("corral/cache: a BatchFunc must leave absent keys out of its map, but failed with: %s", err.Error())
	}
	drafts := make([]draft[V], len(flights))
	for i, f := range flights {
		if v, ok := values[f.key]; ok {
			drafts[i] = c.draftValue(f.key, v)
		} else {
			drafts[i] = c.draftAbsence()
		}
	}
	return drafts, nil
}

// startLoad loads the flights in toLoad, beside whatever else the run has to do.
func (r *run[K, V]) startLoad() {
	flights := take(&r.toLoad)
	if !r.queue(flights) { // those with a grant have had a slot since before it
		return
	}
	slot, timeout := r.hasSlot, r.cache.opts.LoadTimeout-r.queued
	r.hasSlot = false
	if len(r.held)+len(r.unclaimed)+len(r.gaveUp) == 0 {
		r.load(flights, slot, timeout)
		return
	}
	r.cache.client.crew.Fork(func() {
		r.load(flights, slot, timeout)
		r.cache.l1.Trim()
	})
}

// load calls the loader and lands flights. It uses no field of r that changes.
func (r *run[K, V]) load(flights []*flight[K, V], slot bool, timeout time.Duration) {
	c := r.cache
	began := c.flights.arm(flights)
	var at ledger.Position
	if c.ledger != nil {
		at = c.ledger.Position()
	}
	drafts, err := r.callLoader(flights, timeout)
	if slot {
		<-c.slots.loads
	}
	if err == nil {
		_ = c.commit(flights, drafts, at, began) // callers get their values all the same
		return
	}

	outcome := store.Failed
	if c.client.crew.Stopped() {
		outcome, err = store.Abandoned, ErrClosed
	} else {
		c.counts.loadErrors.Add(uint64(len(flights)))
		if r.background {
			c.report(noticeRefresh, err)
		}
	}
	for _, f := range flights {
		c.prepareFinish(f, outcome, nil, 0)
	}
	_ = c.finish(flights) // the loader's error is the one that matters
	r.fail(flights, err)
}

func (r *run[K, V]) callLoader(flights []*flight[K, V], timeout time.Duration) ([]draft[V], error) {
	c := r.cache
	base := &loadContext{Context: c.client.crew.Ctx, values: r.values, outer: enclosingLoad(r.values), store: c.store}
	for _, f := range flights {
		base.keys = append(base.keys, &f.ref)
	}
	ctx, cancel := context.WithTimeoutCause(base, timeout, errLoadTimeout)
	defer cancel()
	if base.ended = ctx; ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}

	c.counts.loads.Add(uint64(len(flights)))
	if r.background {
		c.counts.refreshes.Add(uint64(len(flights)))
	}
	ctx, done := c.client.onLoad(ctx, LoadInfo{Cache: c.name, Keys: len(flights), Background: r.background})
	drafts, err := contain.Run(ctx, func(ctx context.Context) ([]draft[V], error) { return c.draw(ctx, r.source, flights) })
	done(err)
	return drafts, err
}

// commit stores drafts under their flights' grants, and lands the flights. They
// were read after position at, and from began on. It returns the first Redis error.
func (c *Cache[K, V]) commit(flights []*flight[K, V], drafts []draft[V], at ledger.Position, began mono.Time) error {
	now := mono.Now()
	for i, f := range flights {
		d, e := &drafts[i], &drafts[i].item.Value
		e.since = began
		if d.encoded == nil {
			e.refreshAt.Store(int64(never))
			c.prepareFinish(f, store.Uncacheable, nil, 0)
			continue
		}
		c.schedule(e, now.Add(d.ttl), d.ttl, now.Sub(began))
		if f.grant.token != "" {
			h := store.Header{
				Fingerprint: c.fingerprint, Absent: e.absent, Tags: e.tags, At: at, LoadTime: now.Sub(began),
				Loaded: f.grant.at, Expires: f.grant.at.Add(now.Sub(f.grant.received) + d.ttl),
			}
			h.Seal(d.encoded, f.ref.ID)
			e.print = store.PrintOf(d.encoded)
		}
		c.prepareFinish(f, store.Stored, d.encoded, d.ttl+c.grace(e))
	}
	err := c.finish(flights)

	for i, f := range flights {
		d := &drafts[i]
		keep := d.item
		switch {
		case d.encoded == nil:
			keep = nil
			c.l1.Delete(uint64(f.ref.ID)) // an older value must not live on as a stale one
			c.noteUncacheable(d.err)
		case store.Refused(&f.op):
			keep = nil
			c.counts.refusedStores.Add(1)
		case f.alone || f.run == nil && f.op.Err != nil:
			keep = nil
		}
		f.entry, f.origin = &d.item.Value, fromOwnLoad
		c.flights.land(f, keep)
	}
	return err
}

func (c *Cache[K, V]) noteUncacheable(err error) {
	if err != nil {
		c.counts.uncacheable.Add(1)
		c.report(noticeUncacheable, fmt.Errorf("corral/cache: %w", err))
	}
}

// prepareFinish sets f.op to end f's grant, or to nothing if it has none.
func (c *Cache[K, V]) prepareFinish(f *flight[K, V], outcome store.Outcome, encoded []byte, life time.Duration) {
	f.op = link.Op{}
	if f.grant.token != "" {
		f.op = c.store.Finish(&f.ref, f.grant.token, outcome, encoded, life)
	}
}

// finish sends the ops of prepareFinish. A grant that it cannot end expires.
func (c *Cache[K, V]) finish(flights []*flight[K, V]) (err error) {
	ops := appendOps(make([]*link.Op, 0, 1), flights)
	if len(ops) == 0 {
		return nil
	}
	c.client.link.Do(ops...)
	for _, f := range flights {
		if f.grant.hold != nil {
			f.grant.hold.Stop()
		}
		if f.op.Err != nil {
			c.counts.redisErrors.Add(1)
			f.offline, err = true, f.op.Err
		}
	}
	if err != nil {
		c.reportRedis(err)
	}
	return err
}
