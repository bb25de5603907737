package cache

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// Set replaces key's value on every instance, with no moment at which the key has none. After a
// database write, prefer Delete: two Sets may reach Redis in another order than their commits.
//
// A value that cannot pass through Redis whole is kept in this instance alone, and is a miss on the
// others. A value that cannot be cached at all gives an error, and the older one is still removed.
func (c *Cache[K, V]) Set(ctx context.Context, key K, v V) error {
	return c.setAll(ctx, map[K]V{key: v}, nil)
}

// SetFor is Set with a TTL of its own. With zero or less, it only removes the older value.
func (c *Cache[K, V]) SetFor(ctx context.Context, key K, v V, ttl time.Duration) error {
	return c.setAll(ctx, map[K]V{key: v}, &ttl)
}

// SetMany is Set for many keys. It is not atomic. To warm a cache, use GetOrLoadMany, which cannot
// undo a concurrent write.
func (c *Cache[K, V]) SetMany(ctx context.Context, values map[K]V) error {
	return c.setAll(ctx, values, nil)
}

func (c *Cache[K, V]) setAll(ctx context.Context, values map[K]V, ownTTL *time.Duration) error {
	// A transaction's values may be rolled back, so they are not stored, even once it has ended.
	if transactionOf(ctx) != nil {
		return c.Delete(ctx, slices.Collect(maps.Keys(values))...)
	}
	keys := make([]K, 0, len(values))
	given := make([]V, 0, len(values))
	var replaced l2.Removal
	var inputErr error
	for key, v := range values {
		storeKey, err := c.keyOf(key)
		if err != nil {
			inputErr = cmp.Or(inputErr, err)
			continue
		}
		keys = append(keys, key)
		given = append(given, v)
		replaced.Keys = append(replaced.Keys, storeKey)
	}

	err := c.write(ctx, c.tasks, &replaced, true, func(w *l2.Write) {
		for start := 0; start < len(keys); start += l2.MaxSetKeys {
			end := min(start+l2.MaxSetKeys, len(keys))
			entries := make([]builtEntry[V], 0, end-start)
			for i := start; i < end; i++ {
				built := c.buildForSet(keys[i], given[i], ownTTL)
				if built.err != nil && inputErr == nil {
					inputErr = fmt.Errorf("corral/cache: cache %q: %w", c.name, built.err)
				}
				entries = append(entries, built)
			}
			c.set(w, replaced.Keys[start:end], entries)
		}
	})
	return cmp.Or(err, inputErr)
}

// buildForSet builds v's entry. If Options.Tags or TTLFunc panics, that becomes the entry's error,
// so that the Set goes on to remove the older value.
func (c *Cache[K, V]) buildForSet(key K, v V, ownTTL *time.Duration) (built builtEntry[V]) {
	defer func() {
		if built.item == nil {
			built.item = new(item[V])
		}
	}()
	defer safecall.Recover(&built.err)
	return c.buildValue(key, v, ownTTL)
}

// set takes the load locks of keys from whoever holds them, and then stores entries as a load does.
// Each key gets a flight, so that a write which comes meanwhile keeps the value out of L1.
func (c *Cache[K, V]) set(w *l2.Write, keys []store.Key, entries []builtEntry[V]) {
	all := make([]flight[K, V], len(keys))
	attempts := make([]*l2.Attempt, len(keys))
	for i, key := range keys {
		all[i].attempt.Key = key
		attempts[i] = &all[i].attempt
	}
	// L1 checks the new entries against this tombstone version, and L2 against the position from
	// BeginSet. The version is read first, so that L1 keeps nothing that a tag delete has removed
	// from L2.
	version := invalidation.CurrentVersion()
	load := l2.Load{After: c.l2.BeginSet(w, attempts)}

	var flights []*flight[K, V]
	for i := range all {
		if f := &all[i]; f.attempt.Err == nil { // BeginSet has the other keys deleted.
			c.flights.Add(flightKey(&f.attempt.Key), f)
			entries[len(flights)] = entries[i]
			flights = append(flights, f)
		}
	}
	load.Began = c.beginRead(flights)
	c.endLoad(&load, flights, entries)
	record := c.l2.CommitSet(w, load)
	for i, f := range flights {
		f.tombstonesAtRead = version
		updateL1 := c.setResult(f, &entries[i], &load.Results[i], !load.Results[i].Failed)
		c.flights.CompleteSet(f, record, updateL1)
		// Derived values learn of a write from its log record. Without Redis there is none.
		if record == invalidation.NoRecord {
			c.view.History.Add(invalidation.Keys, []keyid.ID{f.attempt.Key.ID}, invalidation.Position{})
		}
	}
	c.l1.Trim()
}
