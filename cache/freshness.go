package cache

import (
	"context"
	"sync/atomic"

	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

// asOf returns a time by which this instance had applied every write. It must be
// read before the thing that it is to vouch for.
func (c *Cache[K, V]) asOf() mono.Time {
	if c.ledger == nil {
		return never
	}
	return c.ledger.AsOf()
}

// current reports whether, at now, the ledger vouches for all that no record has
// removed. Under Strict that is while the read lease is held.
func (c *Cache[K, V]) current(asOf, now mono.Time) bool { return now < asOf.Add(c.opts.MaxLag) }

// fresh is the one rule for L1 hits, L2 hits, flights and stale answers: a value
// may be served if the ledger vouches for it or, unless Strict, if its load began
// less than MaxLag ago.
func (c *Cache[K, V]) fresh(since, asOf, now mono.Time) bool {
	return c.current(asOf, now) || !c.opts.Strict && now < since.Add(c.opts.MaxLag)
}

func (c *Cache[K, V]) itemOf(id hint.ID, text string) *item[V] {
	if it := c.l1.Get(uint64(id)); it != nil && it.Value.key == text {
		return it
	}
	return nil
}

// resident returns the L1 entry of a key, whatever its age, unless one of its
// tags has been deleted.
func (c *Cache[K, V]) resident(key *store.Key) *entry[V] {
	if it := c.itemOf(key.ID, key.Text); it != nil && c.tagsStand(&it.Value) {
		return &it.Value
	}
	return nil
}

// tagsStand reports whether none of e's tags has been deleted.
func (c *Cache[K, V]) tagsStand(e *entry[V]) bool {
	tick, checked := c.marks.Tick(), ledger.Tick(e.tick.Load())
	if tick == checked {
		return true
	}
	if c.marks.DeletedSince(checked, e.tags) {
		return false
	}
	e.tick.Store(uint64(tick)) // so that the next hit need not look, and old marks can be forgotten
	return true
}

type staleKey struct{}

// TrackStale returns a context for reads, and a function that reports whether any
// read under that context has been answered with a value past its TTL.
func TrackStale(ctx context.Context) (_ context.Context, wasStale func() bool) {
	stale := new(atomic.Bool)
	return context.WithValue(ctx, staleKey{}, stale), stale.Load
}

func (c *Cache[K, V]) noteStale(ctx context.Context) {
	c.counts.staleAnswers.Add(1)
	if stale, ok := ctx.Value(staleKey{}).(*atomic.Bool); ok {
		stale.Store(true)
	}
}
