// Package l1 is a cache's in-process store: a map from key IDs to items, bounded in bytes, whose
// changes take effect at once. Package cache and its singleflight table use it. Read this file
// first.
//
// Items live in this package's own hash table, the index (index.go). An item is in L1 exactly while
// it is in the index, and lookups never consult ristretto. Ristretto serves only as a part of the
// eviction policy (policy.go): it counts uses, admits or rejects an item, picks victims, and
// reports expired items. It cannot be the store, because it applies Set and Del through a queue,
// so it can miss a new item or bring back a deleted one.
//
// A new item first stays in a FIFO window (policy.go), where it has time to collect the uses by
// which ristretto admits it. Ghost entries (ghosts.go) remember the items that have left. From
// those that come back, the window learns to grow if recent keys are read, and to shrink if popular
// keys are.
package l1

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	// overhead is the bytes that the index, the ghost entries and ristretto spend on each item.
	overhead = 212

	// Ristretto is notified of an item's firstUses, and after that of one use in every sampleRate.
	firstUses  = 8
	sampleRate = 64
	// goldenRatio is 2^64 divided by the golden ratio. Multiplying by it scrambles a number.
	goldenRatio = 0x9e3779b97f4a7c15
)

// An item passes through these stages.
const (
	stageWindow  = iota // The item is in the window.
	stageOffered        // The item has been offered to ristretto.
	stageEvicted        // Ristretto has evicted the item at least once.
)

// An Item is a value with L1's own bookkeeping. Value must be set before Put.
type Item[T any] struct {
	header
	next  atomic.Pointer[Item[T]] // next links the items of one bucket of the index.
	Value T
}

// A header is the part of an Item that does not depend on its type, and all that the policy sees.
// The fields that a hit reads come last, so that they are close to the Value in memory.
type header struct {
	owner    *owner
	cost     int64
	deadline monotime.Time
	id       uint64
	uses     atomic.Uint32
	stage    atomic.Uint32
}

// policyKey identifies the item in a policy, which other generations may use for the same ID.
func (h *header) policyKey() uint64 { return h.id ^ h.owner.salt }

// An owner lets the policy act on an item's generation without knowing the item's type.
type owner struct {
	salt          uint64
	contains      func(*header) bool
	remove        func(*header) (wasThere bool)
	countEviction func()
}

// A Budget is memory that several Caches share. Their items compete for it as one Cache's items do.
type Budget struct{ policy policy }

// NewBudget returns a Budget of about that many bytes.
func NewBudget(bytes int64) *Budget { return &Budget{policy{budget: bytes}} }

// Close stops the Budget's goroutines. Close its Caches first.
func (b *Budget) Close() { b.policy.close() }

// A Cache holds items by ID. It is safe for concurrent use.
type Cache[T any] struct {
	budget    int64
	shared    *Budget // shared is nil if the Cache has a budget of its own.
	current   atomic.Pointer[generation[T]]
	evictions atomic.Uint64
	cleanups  sync.WaitGroup
}

// A generation is the contents of a Cache between two Clears.
type generation[T any] struct {
	index  index[T]
	policy *policy
	owner  owner
}

// New returns a Cache of about budget bytes. With a budget of 0, it holds nothing.
func New[T any](budget int64) *Cache[T] { return newCache[T](budget, nil) }

// Within returns a Cache that shares b with other Caches.
func Within[T any](b *Budget) *Cache[T] { return newCache[T](b.policy.budget, b) }

func newCache[T any](budget int64, shared *Budget) *Cache[T] {
	c := &Cache[T]{budget: budget, shared: shared}
	c.current.Store(c.newGeneration())
	return c
}

func (c *Cache[T]) newGeneration() *generation[T] {
	g := new(generation[T])
	g.index.table.Store(newTable[T](firstBucketBits))
	g.owner = owner{
		contains: func(h *header) bool {
			item := g.index.get(h.id)
			return item != nil && &item.header == h
		},
		remove: func(h *header) bool { return g.index.remove(h.id, h) != nil },
		countEviction: func() {
			if c.current.Load() == g {
				c.evictions.Add(1)
			}
		},
	}
	if c.shared == nil {
		g.policy = &policy{budget: c.budget}
	} else {
		g.policy = &c.shared.policy
		g.owner.salt = rand.Uint64()
	}
	return g
}

// Get returns the item with id, or nil. The item may be past its deadline.
func (c *Cache[T]) Get(id uint64) *Item[T] { return c.current.Load().index.get(id) }

// Used records a use of item. The time now, scrambled, is the random number for sampling.
func (c *Cache[T]) Used(item *Item[T], now monotime.Time) {
	if item.uses.Load() < firstUses || uint64(now)*goldenRatio < math.MaxUint64/sampleRate {
		c.countUse(item)
	}
}

func (c *Cache[T]) countUse(item *Item[T]) {
	if item.uses.Load() < firstUses {
		item.uses.Add(1)
	}
	g := c.current.Load()
	g.policy.touch(item.id ^ g.owner.salt)
}

// Put stores item under id, in place of any other. size is the bytes that the value holds outside
// the Item itself, and after deadline the item may be dropped. Call Trim afterwards.
func (c *Cache[T]) Put(id uint64, item *Item[T], size int64, deadline monotime.Time) {
	g := c.current.Load()
	item.owner = &g.owner
	item.id = id
	item.cost = size + int64(unsafe.Sizeof(*item)) + overhead
	item.deadline = deadline
	if item.cost > c.budget-g.policy.percent(firstWindowPercent) {
		c.Delete(id) // The item is too large, but the one that it replaces must still go.
		return
	}
	g.forget(g.index.put(item))
	g.policy.learnFromGhost(&item.header)
	g.policy.window.add(&item.header)
}

// forget notifies the policy that item, unless it is nil, has been taken out of the index.
func (g *generation[T]) forget(item *Item[T]) {
	if item != nil {
		g.policy.forget(&item.header)
	}
}

// Trim brings the Cache back within its budget. It is separate from Put because it may wait for
// ristretto, and callers of Put may hold a lock.
func (c *Cache[T]) Trim() { c.current.Load().policy.trim() }

// Delete removes the item with id.
func (c *Cache[T]) Delete(id uint64) {
	g := c.current.Load()
	g.forget(g.index.remove(id, nil))
}

// Clear removes every item, in constant time. It must not run concurrently with Close.
func (c *Cache[T]) Clear() {
	old := c.current.Swap(c.newGeneration())
	if c.shared == nil {
		c.cleanups.Go(old.policy.close)
	} else {
		c.cleanups.Go(old.leaveBudget)
	}
}

// leaveBudget frees g's part of a shared Budget for the other Caches.
func (g *generation[T]) leaveBudget() {
	var bytes int64
	for _, item := range g.index.drain() {
		g.forget(item)
		bytes += item.cost
	}
	// A few bytes are not worth a walk through the other Caches' items.
	if bytes > g.policy.percent(minWindowPercent) {
		g.policy.window.removeAllOf(&g.owner)
	}
}

// Close stops the Cache's goroutines. No Put may follow.
func (c *Cache[T]) Close() {
	c.Clear()
	c.cleanups.Wait()
}

// Usage returns the number of items, their cost in bytes, and how many items have so far been
// evicted or rejected for lack of space.
func (c *Cache[T]) Usage() (items int, bytes int64, evictions uint64) {
	items, bytes = c.current.Load().index.usage()
	return items, bytes, c.evictions.Load()
}
