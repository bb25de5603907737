// Package l1 is a cache's L1: a byte-bounded map whose changes take effect at
// once.
//
// ristretto decides which items stay, but applies Set and Del through a queue,
// so on its own it can miss a new item and bring back a deleted one. Lookups
// therefore go to an index, and an item is in L1 exactly while it is there. New
// items first pass through a window, which gives recent keys the time to earn
// the frequency that ristretto admits by. The window grows for a workload that
// reads what is new, and shrinks for one that reads what is popular.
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
	// overhead is what the index, the traces and ristretto spend on an item.
	overhead = 212
	// ristretto hears of an item's first uses, and then of one in every sampleRate.
	firstUses  = 8
	sampleRate = 64
)

// The stages of an Item.
const (
	inWindow  = iota
	offered   // to ristretto
	pushedOut // by ristretto, at least once
)

// An Item is a value with L1's own bookkeeping. Value must be set before Put.
type Item[T any] struct {
	slot
	next  atomic.Pointer[Item[T]] // in its bucket
	Value T
}

// A slot is an Item as a policy sees it, whatever its type. What a hit reads comes last, beside the
// Value.
type slot struct {
	home     *home
	cost     int64
	deadline monotime.Time
	id       uint64
	uses     atomic.Uint32
	stage    atomic.Uint32
}

// key tells s from the items of other homes that have its ID.
func (s *slot) key() uint64 { return s.id ^ s.home.salt }

// A home is a generation, as a policy sees it.
type home struct {
	salt    uint64
	holds   func(*slot) bool
	evict   func(*slot) bool // it reports whether the item was there
	noteOut func()           // of each item that leaves for lack of room
}

// A Budget is room that several Caches share. Their items compete for it as those of one Cache do.
type Budget struct{ policy policy }

// NewBudget returns a Budget of about that many bytes.
func NewBudget(bytes int64) *Budget { return &Budget{policy{budget: bytes}} }

// Close stops the Budget's goroutines, after its Caches have closed.
func (b *Budget) Close() { b.policy.close() }

// A Cache holds items by ID. It is safe for concurrent use.
type Cache[T any] struct {
	budget    int64
	shared    *Budget // nil if the budget is its own
	current   atomic.Pointer[generation[T]]
	evictions atomic.Uint64
	retiring  sync.WaitGroup
}

// A generation is the contents of a Cache between two Clears.
type generation[T any] struct {
	index  index[T]
	policy *policy
	home   home
}

// New returns a Cache of about budget bytes. With none, it holds nothing.
func New[T any](budget int64) *Cache[T] { return (&Cache[T]{budget: budget}).start() }

// Within returns a Cache that shares b.
func Within[T any](b *Budget) *Cache[T] {
	return (&Cache[T]{budget: b.policy.budget, shared: b}).start()
}

func (c *Cache[T]) start() *Cache[T] {
	c.current.Store(c.newGeneration())
	return c
}

func (c *Cache[T]) newGeneration() *generation[T] {
	g := new(generation[T])
	g.index.table.Store(newTable[T](firstBucketBits))
	if c.shared == nil {
		g.policy = &policy{budget: c.budget}
	} else {
		g.policy = &c.shared.policy
		g.home.salt = rand.Uint64()
	}
	g.home.holds = func(s *slot) bool {
		item := g.index.get(s.id)
		return item != nil && &item.slot == s
	}
	g.home.evict = func(s *slot) bool { return g.index.remove(s.id, s) != nil }
	g.home.noteOut = func() {
		if c.current.Load() == g {
			c.evictions.Add(1)
		}
	}
	return g
}

// Get returns the item with id, or nil. It may be past its deadline.
func (c *Cache[T]) Get(id uint64) *Item[T] { return c.current.Load().index.get(id) }

// Used counts a use of item, at now. The clock's digits stand in for a random number.
func (c *Cache[T]) Used(item *Item[T], now monotime.Time) {
	if item.uses.Load() < firstUses || uint64(now)*0x9e3779b97f4a7c15 < math.MaxUint64/sampleRate {
		c.count(item)
	}
}

func (c *Cache[T]) count(item *Item[T]) {
	if item.uses.Load() < firstUses {
		item.uses.Add(1)
	}
	g := c.current.Load()
	g.policy.touch(item.id ^ g.home.salt)
}

// Put replaces the item with id. size is what the value holds beyond the Item
// itself, and deadline is when it is of no more use. Call Trim afterwards.
func (c *Cache[T]) Put(id uint64, item *Item[T], size int64, deadline monotime.Time) {
	g := c.current.Load()
	item.home, item.id, item.cost, item.deadline = &g.home, id, size+int64(unsafe.Sizeof(*item))+overhead, deadline
	if item.cost > c.budget-g.policy.percent(firstWindow) {
		c.Delete(id)
		return
	}
	g.forget(g.index.put(item))
	g.policy.arrive(&item.slot)
	g.policy.newest.add(&item.slot)
}

func (g *generation[T]) forget(item *Item[T]) {
	if item != nil {
		g.policy.forget(&item.slot)
	}
}

// Trim brings the Cache back within its budget. It may wait for ristretto,
// which is why it is apart from Put.
func (c *Cache[T]) Trim() { c.current.Load().policy.trim() }

// Delete removes the item with id.
func (c *Cache[T]) Delete(id uint64) {
	g := c.current.Load()
	g.forget(g.index.remove(id, nil))
}

// Clear removes every item, in constant time. It must not run beside Close.
func (c *Cache[T]) Clear() {
	if old := c.current.Swap(c.newGeneration()); c.shared == nil {
		c.retiring.Go(old.policy.close)
	} else {
		c.retiring.Go(old.leaveBudget)
	}
}

// leaveBudget gives g's room to the other Caches.
func (g *generation[T]) leaveBudget() {
	var bytes int64
	for _, item := range g.index.drain() {
		g.forget(item)
		bytes += item.cost
	}
	if bytes > g.policy.percent(leastWindow) { // fewer are not worth a walk through all the others' items
		g.policy.newest.sweep(&g.home)
	}
}

// Close stops the Cache's goroutines. No Put may follow.
func (c *Cache[T]) Close() {
	c.Clear()
	c.retiring.Wait()
}

// Usage returns the number of items, their cost in bytes, and how many were
// evicted so far for lack of room.
func (c *Cache[T]) Usage() (items int, bytes int64, evictions uint64) {
	items, bytes = c.current.Load().index.usage()
	return items, bytes, c.evictions.Load()
}
