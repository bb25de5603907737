package cache

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/l2"
)

// Set replaces key's value on every instance, with no moment at which it has none. Prefer Delete
// after a database write: two Sets may reach Redis in another order than their commits. A value
// that cannot pass through Redis whole is kept in this instance alone, and is a miss on the others.
// One that cannot be cached at all gives an error, and the older one is removed all the same.
func (c *Cache[K, V]) Set(ctx context.Context, key K, v V) error {
	return c.setAll(ctx, map[K]V{key: v}, nil)
}

// SetFor is Set with a TTL in place of the cache's. With zero or less, it only removes the older
// value.
func (c *Cache[K, V]) SetFor(ctx context.Context, key K, v V, ttl time.Duration) error {
	return c.setAll(ctx, map[K]V{key: v}, &ttl)
}

// SetMany is Set for many keys. It is not atomic. To warm a cache, use
// GetOrLoadMany, which cannot undo a concurrent write.
func (c *Cache[K, V]) SetMany(ctx context.Context, values map[K]V) error {
	return c.setAll(ctx, values, nil)
}

func (c *Cache[K, V]) setAll(ctx context.Context, values map[K]V, ownTTL *time.Duration) error {
	if transactionOf(ctx) != nil { // also once that has ended, as the values may be of one that was rolled back
		return c.Delete(ctx, slices.Collect(maps.Keys(values))...)
	}
	keys := make([]K, 0, len(values))
	given := make([]V, 0, len(values))
	var replaced l2.Removal
	var badInput error
	for key, v := range values {
		ref, err := c.keyOf(key)
		badInput = cmp.Or(badInput, err)
		if err == nil {
			keys = append(keys, key)
			given = append(given, v)
			replaced.Keys = append(replaced.Keys, ref)
		}
	}
	err := c.write(ctx, c.tasks, &replaced, true, func(w *l2.Write) {
		var flights []*singleflight.Flight[cargo[K, V]]
		var drafts []draft[V]
		for i, key := range keys {
			f := new(singleflight.Flight[cargo[K, V]])
			d := c.draftToSet(key, given[i], ownTTL)
			if d.err != nil && badInput == nil {
				badInput = fmt.Errorf("corral/cache: cache %q: %w", c.name, d.err)
			}
			f.Data.attempt.Key, flights, drafts = replaced.Keys[i], append(flights, f), append(drafts, d)
			if len(flights) == l2.MaxSetKeys || i == len(keys)-1 {
				c.set(w, flights, drafts)
				flights, drafts = nil, nil
			}
		}
	})
	return cmp.Or(err, badInput)
}

// draftToSet prepares v's entry. If Options.Tags or TTLFunc panics, the draft has that as its
// error, so that the Set goes on to remove the older value.
func (c *Cache[K, V]) draftToSet(key K, v V, ownTTL *time.Duration) (d draft[V]) {
	defer func() {
		if d.item == nil {
			d.item = new(item[V])
		}
	}()
	defer safecall.Recover(&d.err)
	return c.entries.value(key, v, ownTTL)
}

// set takes the flights' load locks, and then stores much as a loader does.
func (c *Cache[K, V]) set(w *l2.Write, flights []*singleflight.Flight[cargo[K, V]], drafts []draft[V]) {
	attempts := make([]*l2.Attempt, len(flights))
	for i, f := range flights {
		attempts[i] = &f.Data.attempt
	}
	tick := c.view.Tombstones.Version() // before the position, so that L1 keeps nothing that a tag delete takes from L2
	after := c.l2.BeginSet(w, attempts)

	n := 0
	for i, f := range flights {
		if attempts[i].Err == nil {
			c.flights.Add(flightKey(&attempts[i].Key), f)
			flights[n] = f
			drafts[n] = drafts[i]
			n = n + 1
		}
	}
	flights, drafts = flights[:n], drafts[:n]
	l := c.resultsOf(flights, drafts, l2.Load{After: after, Began: c.beginRead(flights)})
	record := c.l2.CommitSet(w, l)
	for i, f := range flights {
		f.Data.tick = tick
		c.flights.CompleteSet(f, record, c.settle(f, &drafts[i], &l.Results[i], !l.Results[i].Failed))
	}
	c.l1.Trim()
}
