package cache

// This file is step 5 of the miss path in miss.go: the call of the user's loader.

import (
	"context"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/notfound"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/loader"
)

// An anyLoader holds a loader of either kind, or none.
type anyLoader[K comparable, V any] struct {
	single loader.Func[K, V]
	batch  loader.BatchFunc[K, V]
}

// runLoader calls the loader for flights, and returns an entry for each. The loader gets a
// goroutine of its own, so that one which hangs or panics only fails this load. Its context ends
// with lifetime, or after timeout.
func (m *miss[K, V]) runLoader(lifetime context.Context, flights []*flight[K, V], timeout time.Duration) ([]builtEntry[V], error) {
	c := m.cache
	base := m.newLoadContext(lifetime, flights)
	for _, f := range flights {
		f.loader.Store(base.loader)
	}
	defer func() {
		for _, f := range flights {
			f.loader.Store(nil)
		}
	}()
	ctx, cancel := context.WithTimeoutCause(base, timeout, errLoadTimeout)
	defer cancel()
	base.running = ctx
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}

	c.counts.loads.Add(uint64(len(flights)))
	loaderCtx, done := c.client.onLoad(ctx, LoadInfo{Cache: c.name, Keys: len(flights), Background: m.call.background})
	// Run waits under ctx rather than loaderCtx, because ctx's cause says why a load was cut short.
	entries, err := safecall.Run(ctx, func(context.Context) ([]builtEntry[V], error) {
		return m.loadEntries(loaderCtx, flights, &base.load)
	})
	done(err)
	return entries, err
}

// loadEntries calls the loader and encodes its values. A loader that hangs can return long after
// its flights are complete, so this function must not change them.
func (m *miss[K, V]) loadEntries(ctx context.Context, flights []*flight[K, V], load *callctx.Load) ([]builtEntry[V], error) {
	c := m.cache
	keys := make([]K, len(flights))
	for i, f := range flights {
		keys[i] = f.key
	}
	entries := make([]builtEntry[V], len(flights))
	err := c.callLoader(ctx, m.call.loader, keys, func(i int, v V, found bool) {
		if found {
			entries[i] = c.entries.forValue(keys[i], v, load.TTL())
		} else {
			entries[i] = c.entries.forAbsence(load.TTL())
		}
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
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
	c.counts.loadErrors.Add(uint64(len(flights)))
	if m.call.background {
		c.warnings.report(warnRefresh, err)
	}
	c.releaseLocks(flights, store.Failed)
	m.fail(flights, err)
}
