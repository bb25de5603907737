package cache

// This file is steps 5 and 6 of the miss path in miss.go: the call of the user's loader, and the
// storing of its values in L2 and L1, which Set shares.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/notfound"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/loader"
)

// An anyLoader holds a loader of either kind, or none.
type anyLoader[K comparable, V any] struct {
	single loader.Func[K, V]
	batch  loader.BatchFunc[K, V]
}

// runLoader calls the loader for flights, and returns an entry for each, and the Recorder of the
// loader's reads. The loader gets a goroutine of its own, so that one which hangs or panics only
// fails this load. Its context ends with lifetime, or after timeout. If limited, the adaptive limit
// watches the load and may cancel it.
func (m *miss[K, V]) runLoader(
	lifetime context.Context, flights []*flight[K, V], timeout time.Duration, limited bool,
) ([]builtEntry[V], *l2.Recorder, error) {
	c := m.cache
	base := m.newLoadContext(lifetime, flights)
	keys := make([]K, len(flights))
	for i, f := range flights {
		keys[i] = f.key
		f.loader.Store(base.loader)
	}
	runningLoaders.Add(1)
	defer func() {
		runningLoaders.Add(-1)
		for _, f := range flights {
			f.loader.Store(nil)
		}
	}()
	ctx, cancel := context.WithTimeoutCause(base, timeout, errLoadTimeout)
	defer cancel()
	base.running = ctx
	if ctx.Err() != nil {
		return nil, nil, context.Cause(ctx)
	}

	c.counts.loads.Add(uint64(len(flights)))
	loaderCtx := ctx
	var watched *runningLoad[K, V]
	if limited {
		watched = m.watchLoad(ctx, flights, c.opts.LoadTimeout-timeout)
		loaderCtx = watched.ctx
	}
	hookedCtx, done := c.client.onLoad(loaderCtx, LoadInfo{Cache: c.name, Keys: len(flights), Background: m.call.background})
	// Run waits under ctx rather than hookedCtx, because ctx's cause says why a load was cut short.
	// A load that is shed thus keeps its permit and its lock until the loader has really returned.
	entries, err := safecall.Run(ctx, func(context.Context) ([]builtEntry[V], error) {
		// A loader that hangs can return after its flights are complete, so they must not be used.
		entries := make([]builtEntry[V], len(keys))
		err := c.callLoader(hookedCtx, m.call.loader, keys, func(i int, v V, found bool) {
			if found {
				entries[i] = c.buildValue(keys[i], v, base.load.TTL())
			} else {
				entries[i] = c.buildAbsence(base.load.TTL())
			}
		})
		if err != nil {
			return nil, err
		}
		return entries, nil
	})
	if limited {
		err = watched.end(err)
	}
	done(err)
	if err != nil {
		return nil, nil, err
	}
	return entries, &base.recorder, nil
}

// callLoader calls a loader of either kind. Unless that fails, it passes the result for each key to
// yield, with the key's index.
func (c *Cache[K, V]) callLoader(ctx context.Context, load anyLoader[K, V], keys []K, yield func(i int, v V, found bool)) error {
	if load.single != nil {
		v, err := load.single(ctx, keys[0])
		switch {
		case err == nil || c.notFound.ReportedBy(err):
			yield(0, v, err == nil)
			return nil
		case notfound.IsOfBatch(err):
			// A batch inside the loader failed. Its error must not match this cache's NotFound.
			return c.notFound.OfBatch(err)
		}
		return err
	}

	values, err := load.batch(ctx, slices.Clone(keys)) // The loader may reorder its keys.
	if err != nil {
		return c.notFound.OfBatch(err)
	}
	results := keytext.NewResults(values)
	for i, key := range keys {
		v, found := results.Find(key, &c.opts.KeyFunc)
		yield(i, v, found)
	}
	return nil
}

// failLoad releases the locks of a load that has failed, and completes its flights.
func (m *miss[K, V]) failLoad(flights []*flight[K, V], err error) {
	c := m.cache
	if c.tasks.Stopped() {
		c.releaseLocks(flights, store.Abandoned)
		m.fail(flights, ErrClosed)
		return
	}
	if errors.Is(err, errLoadShed) {
		c.releaseLocks(flights, store.Abandoned)
		if errors.Is(err, errLoadUnwanted) {
			m.abandon(flights...)
		} else {
			m.shed(flights)
		}
		return
	}
	c.counts.loadErrors.Add(uint64(len(flights)))
	if m.call.background {
		c.warnings.report(warnRefresh, err)
	}
	c.releaseLocks(flights, store.Failed)
	m.fail(flights, err)
}

// endLoad records that load has ended now, with one entry for each flight. It gives the entries
// their times and implied tags, and lists them in load.Results for L2.
func (c *Cache[K, V]) endLoad(load *l2.Load, flights []*flight[K, V], entries []builtEntry[V]) {
	load.Ended = monotime.Now()
	load.Results = make([]l2.Result, len(flights))
	for i, f := range flights {
		built := &entries[i]
		e := &built.item.Value
		load.Results[i] = l2.Result{
			Attempt: &f.attempt,
			Outcome: store.Stored,
			Encoded: built.encoded,
			Absent:  e.absent,
			Tags:    e.tags,
			TTL:     built.ttl,
			Grace:   c.l1.graceOf(e),
		}
		if built.encoded == nil {
			load.Results[i].Outcome = store.Uncacheable
		}

		e.loadBegan = load.Began
		e.tags, e.formsDeferred = c.tagging.ImpliedSoFar(c.view, f.attempt.Key.Text, e.tags)
		c.addAbsenceTag(e)
		if built.isCached() {
			c.schedule(e, load.Ended.Add(built.ttl), built.ttl, load.Ended.Sub(load.Began))
		} else {
			e.refreshAt.Store(monotime.Forever)
		}
	}
}

// finishInL2 stores a load's results in L2 and releases its locks. The callers get the loader's
// value or error even if Redis fails, so only Close reports that failure.
func (c *Cache[K, V]) finishInL2(load l2.Load) {
	if err := c.l2.Finish(load); err != nil && c.closing() {
		err = fmt.Errorf("%w: cache %q could not free a load lock, which stays until its LockLease ends: %s",
			ErrUnavailable, c.name, err.Error())
		c.closeErr.Store(&err)
	}
}

// releaseLocks releases the load locks of flights that have no value to store.
func (c *Cache[K, V]) releaseLocks(flights []*flight[K, V], outcome store.Outcome) {
	var load l2.Load
	for _, f := range flights {
		load.Results = append(load.Results, l2.Result{Attempt: &f.attempt, Outcome: outcome})
	}
	c.finishInL2(load)
}

// setResult makes a new entry the result of f. It returns the change to make in L1 when f
// completes, or nil for none.
func (c *Cache[K, V]) setResult(f *flight[K, V], built *builtEntry[V], stored *l2.Result, mayKeep bool) (updateL1 func()) {
	it, id := built.item, stored.Key.ID
	it.Value.revision = stored.Revision
	f.entry = &it.Value
	f.origin = fromOwnLoad
	if built.localOnly != nil {
		c.warnings.localOnly(built.localOnly)
	}
	switch {
	case !built.isCached():
		c.warnings.uncacheable(built.err)
		return func() { c.l1.Delete(uint64(id)) } // The older value must not be served as stale.
	case stored.Outcome == store.Discarded, stored.Refused:
		c.counts.refusedStores.Add(1)
		if stored.Outcome == store.Discarded && f.refreshing != nil {
			f.refreshing.loadFailed() // An input may stay stale, so the next refresh must wait.
		}
	case mayKeep:
		size := c.l1.prepare(it, &stored.Key, f.tombstonesAtRead)
		return func() { c.l1.put(id, it, size) }
	}
	return nil
}
