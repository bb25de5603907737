package cache

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/loader"
)

// GetMany is Get for many keys, in one round trip per Redis node. The map has the values that were
// found, even if there is an error too.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	input := beginInputCall(ctx, c.view)
	reads, keyErr := c.lookupMany(ctx, keys, 0)
	cl := c.newCall(ctx, anyLoader[K, V]{}, 0)
	err := cl.resolve(ctx, unresolved(reads))
	c.endInputCall(input, reads)
	values, cloneErr := c.valuesOf(reads)
	return values, joinErrors(err, cmp.Or(keyErr, cloneErr))
}

// GetOrLoadMany is GetOrLoad for many keys. Duplicates are merged. load gets only the keys that are
// in neither L1 nor L2 and that nobody else is loading, at most MaxBatch at a time. With a KeyFunc,
// load may return a value under any key that has the same text.
//
// Absent keys are left out of the map. After an error the map still has the values that were found,
// so a key over MaxKeyBytes fails alone. If load reads caches, each value that it returns depends
// on all that it has read.
func (c *Cache[K, V]) GetOrLoadMany(ctx context.Context, keys []K, load loader.BatchFunc[K, V]) (map[K]V, error) {
	if load == nil {
		return nil, errNilLoader
	}
	input := beginInputCall(ctx, c.view)
	reads, keyErr := c.lookupMany(ctx, keys, c.opts.StaleWhileRevalidate)
	cl := c.newCall(ctx, anyLoader[K, V]{batch: load}, c.opts.StaleWhileRevalidate)
	err := cl.resolveBatch(ctx, unresolved(reads))
	c.endInputCall(input, reads)
	c.startBackgroundWork(ctx, reads, cl.loader)
	values, cloneErr := c.valuesOf(reads)
	return values, joinErrors(err, cmp.Or(keyErr, cloneErr))
}

// WrapMany returns a function that calls GetOrLoadMany with load.
func (c *Cache[K, V]) WrapMany(load loader.BatchFunc[K, V]) loader.BatchFunc[K, V] {
	return func(ctx context.Context, keys []K) (map[K]V, error) { return c.GetOrLoadMany(ctx, keys, load) }
}

// lookupMany returns a read for each distinct key, with its entry if L1 can serve it. A key that is
// too long gets no read, and causes the error.
func (c *Cache[K, V]) lookupMany(ctx context.Context, keys []K, maxStale time.Duration) (reads []read[K, V], keyErr error) {
	seen := make(map[K]struct{}, len(keys))
	reads = make([]read[K, V], 0, len(keys))
	for _, key := range keys {
		if _, duplicate := seen[key]; duplicate {
			continue
		}
		seen[key] = struct{}{}
		e, due := c.lookup(ctx, key, maxStale)
		rd := read[K, V]{key: key, entry: e, needsAudit: due&auditDue != 0}
		if e == nil {
			var err error
			if rd.storeKey, err = c.keyOf(key); err != nil {
				keyErr = cmp.Or(keyErr, err)
				continue
			}
		}
		reads = append(reads, rd)
	}
	return reads, keyErr
}

// resolveBatch sends reads down the miss path, MaxBatch at a time, until one part fails.
func (cl *call[K, V]) resolveBatch(ctx context.Context, reads []read[K, V]) error {
	c := cl.cache
	if len(reads) > c.opts.MaxBatch {
		// Only one part can be loaded at a time, so all keys are first read at once, without locks.
		prefetch := c.newCall(ctx, anyLoader[K, V]{}, cl.maxStale)
		prefetch.prefetch = true
		if err := prefetch.resolve(ctx, reads); err != nil {
			return err
		}
		reads = unresolved(reads)
	}

	for {
		part := reads[:min(len(reads), c.opts.MaxBatch)]
		reads = reads[len(part):]
		err := cl.resolve(ctx, part)
		shed := slices.ContainsFunc(part, func(rd read[K, V]) bool { return rd.shed })

		// Once a part has failed, been shed or taken too long, stale values will do for the rest.
		skipped := len(reads)
		inTrouble := err != nil || shed || monotime.Now() >= cl.softDeadline
		if inTrouble && !errors.Is(ctx.Err(), context.Canceled) && !callctx.Bypasses(ctx) {
			reads = c.answerWithStale(ctx, reads)
		}
		if err == nil {
			skipped -= len(reads)
		}
		// Keys that will never take the miss path must be counted here.
		c.counts.misses.Add(uint64(skipped))
		if shed {
			c.counts.shed.Add(uint64(skipped))
		}

		if err != nil || len(reads) == 0 {
			return err
		}
		cl.continuesBatch = !shed
	}
}

// unresolved moves the reads that have no entry to the front, in their order, and returns them.
func unresolved[K comparable, V any](reads []read[K, V]) []read[K, V] {
	n := 0
	for i := range reads {
		if reads[i].entry == nil {
			if n != i {
				reads[n], reads[i] = reads[i], reads[n]
			}
			n++
		}
	}
	return reads[:n]
}
