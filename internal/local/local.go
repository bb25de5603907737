// Package local is a cache's L1: a byte-bounded map whose changes take effect at
// once.
//
// ristretto decides which items stay, but applies Set and Del through a queue,
// so on its own it can miss a new item and bring back a deleted one. Lookups
// therefore go to an index, and an item is in L1 exactly while it is there. New
// items first pass through a window, which gives recent keys the time to earn
// the frequency that ristretto admits by. The window grows for a workload that
// reads what is new, and shrinks for one that reads what is popular.
package local

import (
	"math"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/corral/corral/internal/mono"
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
	id       uint64
	next     atomic.Pointer[Item[T]] // in its bucket
	uses     atomic.Uint32
	stage    atomic.Uint32
	Value    T
	cost     int64
	deadline mono.Time
}

// A Cache holds items by ID. It is safe for concurrent use.
type Cache[T any] struct {
	budget    int64
	current   atomic.Pointer[generation[T]]
	evictions atomic.Uint64
	retiring  sync.WaitGroup
}

// A generation is the contents of a Cache between two Clears.
type generation[T any] struct {
	index index[T]

	mu          sync.Mutex
	window      []*Item[T] // oldest first; deleted items stay, and count, until they leave
	windowBytes int64

	policy policy[T]
}

// New returns a Cache of about budget bytes. With none, it holds nothing.
func New[T any](budget int64) *Cache[T] {
	c := &Cache[T]{budget: budget}
	c.current.Store(c.newGeneration())
	return c
}

func (c *Cache[T]) newGeneration() *generation[T] {
	g := new(generation[T])
	g.index.table.Store(newTable[T](firstBucketBits))
	g.policy.budget, g.policy.index = c.budget, &g.index
	g.policy.noteOut = func() {
		if c.current.Load() == g {
			c.evictions.Add(1)
		}
	}
	return g
}

// Get returns the item with id, or nil. It may be past its deadline.
func (c *Cache[T]) Get(id uint64) *Item[T] { return c.current.Load().index.get(id) }

// Used counts a use of item, at now. The clock's digits stand in for a random number.
func (c *Cache[T]) Used(item *Item[T], now mono.Time) {
	if item.uses.Load() < firstUses || uint64(now)*0x9e3779b97f4a7c15 < math.MaxUint64/sampleRate {
		c.count(item)
	}
}

func (c *Cache[T]) count(item *Item[T]) {
	if item.uses.Load() < firstUses {
		item.uses.Add(1)
	}
	c.current.Load().policy.touch(item.id)
}

// Put replaces the item with id. size is what the value holds beyond the Item
// itself, and deadline is when it is of no more use. Call Trim afterwards.
func (c *Cache[T]) Put(id uint64, item *Item[T], size int64, deadline mono.Time) {
	g := c.current.Load()
	item.id, item.cost, item.deadline = id, size+int64(unsafe.Sizeof(*item))+overhead, deadline
	if item.cost > c.budget-g.policy.percent(firstWindow) {
		c.Delete(id)
		return
	}
	g.policy.forget(g.index.put(item))
	g.policy.arrive(item)
	g.mu.Lock()
	g.window = append(g.window, item)
	g.windowBytes += item.cost
	g.mu.Unlock()
}

// Trim brings the Cache back within its budget. It may wait for ristretto,
// which is why it is apart from Put.
func (c *Cache[T]) Trim() {
	g := c.current.Load()
	for {
		room := g.policy.windowRoom()
		g.mu.Lock()
		if len(g.window) == 0 || g.windowBytes <= room {
			g.mu.Unlock()
			return
		}
		item, typicalCost := g.window[0], g.windowBytes/int64(len(g.window))
		g.window[0] = nil
		g.window, g.windowBytes = g.window[1:], g.windowBytes-item.cost
		g.mu.Unlock()

		item.stage.Store(offered)
		if g.index.get(item.id) == item {
			g.policy.offer(item, typicalCost)
		}
	}
}

// Delete removes the item with id.
func (c *Cache[T]) Delete(id uint64) {
	g := c.current.Load()
	g.policy.forget(g.index.remove(id, nil))
}

// Clear removes every item, in constant time. It must not run beside Close.
func (c *Cache[T]) Clear() {
	c.retiring.Go(c.current.Swap(c.newGeneration()).policy.close)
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
