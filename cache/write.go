package cache

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/remote"
	"github.com/corral/corral/internal/store"
)

// Delete removes keys from every instance, and keeps loads that are under way from
// storing what they have read. Call it after the database write has committed.
//
// Like every write, it does its work even if ctx has ended: ctx bounds only the
// wait for Strict instances. If it returns ErrUnavailable, the Client goes on
// trying in the background. Under [InTransaction] it waits for the end of that.
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	refs := make([]store.Key, 0, len(keys))
	var badKey error // such a key has no entry, and must not keep the others alive
	for _, key := range keys {
		ref, err := c.keyOf(key)
		if err == nil {
			refs = append(refs, ref)
		}
		badKey = cmp.Or(badKey, err)
	}
	return cmp.Or(c.removeOrNote(ctx, &remote.Removal{Keys: refs}), badKey)
}

// DeleteTags removes the values that carry any of tags, in constant time per tag.
// After tens of thousands of tag deletes it may drop older, unrelated entries too.
// Cached absence has no tags.
func (c *Cache[K, V]) DeleteTags(ctx context.Context, tags ...string) error {
	ids := make([]hint.ID, len(tags))
	for i, tag := range tags {
		ids[i] = hint.IDOf(tag)
	}
	return c.removeOrNote(ctx, &remote.Removal{Tags: ids})
}

// Clear removes every entry, in constant time. Their memory in Redis is freed as
// they expire.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	return c.removeOrNote(ctx, &remote.Removal{All: true})
}

// Set replaces key's value on every instance. Prefer Delete after a database
// write: two Sets may reach Redis in another order than their commits. A value
// that cannot be cached gives an error, and the older one is removed all the same.
func (c *Cache[K, V]) Set(ctx context.Context, key K, v V) error {
	return c.SetMany(ctx, map[K]V{key: v})
}

// SetMany is Set for many keys. It is not atomic. To warm a cache, use
// GetOrLoadMany, which cannot undo a concurrent write.
func (c *Cache[K, V]) SetMany(ctx context.Context, values map[K]V) error {
	if transactionOf(ctx) != nil { // also once that has ended, as the values may be of one that was rolled back
		return c.Delete(ctx, slices.Collect(maps.Keys(values))...)
	}
	var badInput error
	err := c.write(ctx, func(w *remote.Write) {
		var flights []*flight.Flight[cargo[K, V]]
		var drafts []draft[V]
		for key, v := range values {
			ref, err := c.keyOf(key)
			if err == nil {
				f, d := new(flight.Flight[cargo[K, V]]), c.entries.value(key, v)
				if d.err != nil {
					err = fmt.Errorf("corral/cache: cache %q: %w", c.name, d.err)
				}
				f.Data.attempt.Key, flights, drafts = ref, append(flights, f), append(drafts, d)
			}
			if badInput = cmp.Or(badInput, err); len(flights) == remote.MaxSeized {
				c.set(w, flights, drafts)
				flights, drafts = nil, nil
			}
		}
		if len(flights) > 0 {
			c.set(w, flights, drafts)
		}
	})
	return cmp.Or(err, badInput)
}

// set removes the flights' keys and takes their load locks, and then stores as a loader does.
func (c *Cache[K, V]) set(w *remote.Write, flights []*flight.Flight[cargo[K, V]], drafts []draft[V]) {
	attempts := make([]*remote.Attempt, len(flights))
	for i, f := range flights {
		attempts[i] = &f.Data.attempt
	}
	c.l2.Seize(w, attempts)

	n := 0
	for i, f := range flights {
		if attempts[i].Err == nil {
			c.flights.Add(flightKey(&attempts[i].Key), f)
			flights[n], drafts[n], n = f, drafts[i], n+1
		}
	}
	err := c.commit(flights[:n], drafts[:n], remote.Load{After: w.Position(), Began: c.beginRead(flights[:n])})
	w.Err = cmp.Or(w.Err, err) // the older values are gone, so nothing is pending
	c.l1.Trim()
}

// removeOrNote leaves r to the end of ctx's transaction, if it has one.
func (c *Cache[K, V]) removeOrNote(ctx context.Context, r *remote.Removal) error {
	if !c.client.tasks.Stopped() && transactionOf(ctx).note(c, r) {
		return nil
	}
	return c.remove(ctx, r)
}

func (c *Cache[K, V]) remove(ctx context.Context, r *remote.Removal) error {
	return c.write(ctx, func(w *remote.Write) { r.From(c.l2, w) })
}

func (c *Cache[K, V]) write(ctx context.Context, do func(*remote.Write)) error {
	if !c.client.tasks.Enter() {
		return ErrClosed
	}
	defer c.client.tasks.Leave()
	w := new(remote.Write)
	do(w)
	err := c.l2.EndWrite(ctx, w)
	if w.Err != nil {
		return unavailable(err)
	}
	return err
}
