package cache

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/cache/internal/limiter"
	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/notfound"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/cycle"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/loader"
)

// A source is a loader of either kind.
type source[K comparable, V any] struct {
	one  loader.Func[K, V]
	many loader.BatchFunc[K, V]
}

func (s source[K, V]) loads() bool { return s.one != nil || s.many != nil }

// startLoad loads flights, beside whatever else the miss has to do.
func (m *miss[K, V]) startLoad(flights []*singleflight.Flight[cargo[K, V]]) {
	if flights = m.queue(flights); len(flights) == 0 { // those with a grant have had a place since before it
		return
	}
	c := m.cache
	place := m.ticket.TakePermit()
	timeout := c.opts.LoadTimeout - m.ticket.Waited
	if len(m.flights) == 0 {
		m.load(flights, place, timeout)
		return
	}
	c.tasks.Fork(func() {
		m.load(flights, place, timeout)
		c.l1.Trim()
	})
}

// load calls the loader and lands flights. It uses no field of m that changes.
func (m *miss[K, V]) load(flights []*singleflight.Flight[cargo[K, V]], place limiter.Permit, timeout time.Duration) {
	c := m.cache
	l := l2.Load{Began: c.beginRead(flights), After: c.l2.Position()}
	if m.background {
		c.counts.refreshes.Add(uint64(len(flights)))
	}
	drafts, err := m.superviseLoader(c.tasks.Ctx, flights, timeout)
	if err == nil {
		c.gate.Observe(monotime.Now().Sub(l.Began) + 2*flights[0].Data.attempt.RoundTrip())
	}
	place.Release()
	if err == nil {
		c.commit(flights, drafts, l)
		return
	}

	outcome := store.Failed
	if c.tasks.Stopped() {
		outcome, err = store.Abandoned, ErrClosed
	} else if c.counts.loadErrors.Add(uint64(len(flights))); m.background {
		c.notices.report(noticeRefresh, err)
	}
	m.release(flights, outcome)
	m.fail(flights, err)
}

// release frees the load locks of flights that have no value.
func (m *miss[K, V]) release(flights []*singleflight.Flight[cargo[K, V]], outcome store.Outcome) {
	var l l2.Load
	for _, f := range flights {
		l.Results = append(l.Results, l2.Result{Attempt: &f.Data.attempt, Outcome: outcome})
	}
	m.cache.finish(l)
}

// finish stores a load's results and frees its locks. Its callers get the loader's value or error
// whatever Redis says, so only Close reports a failure.
func (c *Cache[K, V]) finish(l l2.Load) {
	if err := c.l2.Finish(l); err != nil && c.closing() {
		err = fmt.Errorf("%w: cache %q could not free a load lock, which stays until its LockLease ends: %s",
			ErrUnavailable, c.name, err.Error())
		c.lockLeft.Store(&err)
	}
}

// closeError reports, once the cache has closed, a lock that a load could not free meanwhile.
func (c *Cache[K, V]) closeError() error {
	if err := c.lockLeft.Load(); err != nil {
		return *err
	}
	return nil
}

// superviseLoader gives the loader its context, its hooks, and a goroutine that it may hang or
// panic on.
func (m *miss[K, V]) superviseLoader(life context.Context, flights []*singleflight.Flight[cargo[K, V]], timeout time.Duration) ([]draft[V], error) {
	c := m.cache
	base := &loadContext{Context: life, values: m.values, alone: &m.leaderLeft, cache: c.view, ticket: &m.ticket}
	if !m.leaderLeft.Load() {
		base.outer = enclosingLoad(m.values)
	}
	if m.unshared && base.outer != nil {
		base.loader = base.outer.loader
	} else {
		base.loader = &cycle.Loader{Batch: len(flights) > 1}
	}
	for _, f := range flights {
		base.keys = append(base.keys, &f.Data.attempt.Key)
		f.Data.loader.Store(base.loader)
	}
	defer func() {
		for _, f := range flights {
			f.Data.loader.Store(nil)
		}
	}()
	if c.opts.KeyFunc != nil && len(flights) == 1 {
		base.loading = keytext.Loading[K]{Key: flights[0].Data.key, Text: &c.opts.KeyFunc}
	}
	if d := &flights[0].Data; len(flights) == 1 && (!m.background || d.refreshing != nil) { // an audit must not be told what to find
		key, redisFailed := &d.attempt.Key, d.attempt.SkipL2
		base.told.Previous = func() any { return c.previous(key, redisFailed) }
	}
	ctx, cancel := context.WithTimeoutCause(base, timeout, errLoadTimeout)
	defer cancel()
	base.ended = ctx
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}

	c.counts.loads.Add(uint64(len(flights)))
	hooked, done := c.client.onLoad(ctx, LoadInfo{Cache: c.name, Keys: len(flights), Background: m.background})
	// The wait is under ctx, whose cause says why the load was cut short.
	drafts, err := safecall.Run(ctx, func(context.Context) ([]draft[V], error) { return m.draftsOf(hooked, flights, &base.told) })
	done(err)
	return drafts, err
}

// draftsOf returns a draft for each flight. It may outlive its load, so it changes none of them.
func (m *miss[K, V]) draftsOf(ctx context.Context, flights []*singleflight.Flight[cargo[K, V]], told *callctx.Load) ([]draft[V], error) {
	c := m.cache
	keys := make([]K, len(flights))
	drafts := make([]draft[V], len(flights))
	for i, f := range flights {
		keys[i] = f.Data.key
	}
	err := c.callLoader(ctx, m.source, keys, func(i int, v V, found bool) {
		if ttl := told.TTL(); found {
			drafts[i] = c.entries.value(keys[i], v, ttl)
		} else {
			drafts[i] = c.entries.absence(ttl)
		}
	})
	if err != nil {
		return nil, err
	}
	return drafts, nil
}

// callLoader gives take what the loader says of each key, unless it fails.
func (c *Cache[K, V]) callLoader(ctx context.Context, s source[K, V], keys []K, take func(i int, v V, found bool)) error {
	if s.one != nil {
		v, err := s.one(ctx, keys[0])
		if err != nil && !c.absent.ReportedBy(err) {
			if notfound.IsOfBatch(err) { // Whoever marked it did not know this cache's NotFound.
				return c.absent.OfBatch(err)
			}
			return err
		}
		take(0, v, err == nil)
		return nil
	}
	values, err := s.many(ctx, slices.Clone(keys)) // it may sort them
	if err != nil {
		return c.absent.OfBatch(err)
	}
	results := keytext.NewResults(values)
	for i, key := range keys {
		v, found := results.Find(key, &c.opts.KeyFunc)
		take(i, v, found)
	}
	return nil
}

// commit stores drafts under their flights' grants, and lands the flights. Callers get their values
// whatever Redis says.
func (c *Cache[K, V]) commit(flights []*singleflight.Flight[cargo[K, V]], drafts []draft[V], l l2.Load) {
	l = c.resultsOf(flights, drafts, l)
	c.finish(l)
	for i, f := range flights {
		// A value that stays out of Redis is kept even if it was loaded without the lock, because
		// every instance must load it, and only one at a time can have the lock.
		mayKeep := !f.Data.contested || drafts[i].localOnly != nil
		c.flights.Complete(f, c.settle(f, &drafts[i], &l.Results[i], mayKeep))
	}
}

// resultsOf returns l, ended now with drafts.
func (c *Cache[K, V]) resultsOf(flights []*singleflight.Flight[cargo[K, V]], drafts []draft[V], l l2.Load) l2.Load {
	l.Ended = monotime.Now()
	l.Results = make([]l2.Result, len(flights))
	for i, f := range flights {
		d, e := &drafts[i], &drafts[i].item.Value
		l.Results[i] = l2.Result{
			Attempt: &f.Data.attempt, Outcome: store.Stored, Encoded: d.encoded, Absent: e.absent, Tags: e.tags, TTL: d.ttl, Grace: c.l1.graceOf(e),
		}
		e.since = l.Began
		e.tags, e.unfolded = c.entries.tagging.ImpliedSoFar(c.view, f.Data.attempt.Key.Text, e.tags)
		c.entries.implyAbsence(e)
		if d.encoded == nil {
			l.Results[i].Outcome = store.Uncacheable
		}
		if d.isCached() {
			c.entries.schedule(e, l.Ended.Add(d.ttl), d.ttl, l.Ended.Sub(l.Began))
		} else {
			e.refreshAt.Store(int64(monotime.Forever))
		}
	}
	return l
}

// settle gives f its outcome, and returns what is to become of L1 as it lands, or nil.
func (c *Cache[K, V]) settle(f *singleflight.Flight[cargo[K, V]], d *draft[V], res *l2.Result, mayKeep bool) (updateL1 func()) {
	it, id := d.item, res.Key.ID
	it.Value.signature = res.Revision
	f.Data.entry = &it.Value
	f.Data.origin = fromOwnLoad
	if d.localOnly != nil {
		c.notices.localOnly(d.localOnly)
	}
	switch {
	case !d.isCached():
		c.notices.uncacheable(d.err)
		return func() { c.l1.Delete(uint64(id)) } // an older value must not live on as a stale one
	case res.Refused:
		c.counts.refusedStores.Add(1)
	case mayKeep:
		size := c.l1.prepare(it, &res.Key, f.Data.tick)
		return func() { c.l1.put(id, it, size) }
	}
	return nil
}
