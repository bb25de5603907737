// Package local is a cache's L1: a byte-bounded map whose changes take effect at
// once.
//
// ristretto decides which items stay, but applies Set and Del through a queue,
// so on its own it can miss a new item and bring back a deleted one. Lookups
// therefore go to an index, and an item is in L1 exactly while it is there. New
// items first pass through a window, which gives recent keys the time to earn
// the frequency that ristretto admits by.
package local

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/corral/corral/internal/mono"
)

const (
	// overhead is what the index and ristretto spend on an item.
	overhead = 200
	// windowShare of the budget, one part in this many, goes to the window.
	windowShare = 5
	// ristretto hears of an item's first uses, and then of one in every sampleRate.
	firstUses  = 8
	sampleRate = 64
)

// An Item is a value with L1's own bookkeeping. Value must be set before Put.
type Item[T any] struct {
	uses     atomic.Uint32 // first, beside the part of Value that a hit reads
	offered  atomic.Bool   // it has left the window for ristretto
	Value    T
	id       uint64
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
	index *xsync.Map[uint64, *Item[T]]
	bytes atomic.Int64 // of the items in index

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
	g := &generation[T]{index: xsync.NewMap[uint64, *Item[T]]()}
	g.policy.budget = c.budget - c.budget/windowShare
	g.policy.onExit = func(item *Item[T]) {
		if g.remove(item) && mono.Now() < item.deadline && c.current.Load() == g {
			c.evictions.Add(1)
		}
	}
	return g
}

// Get returns the item with id, or nil. It may be past its deadline.
func (c *Cache[T]) Get(id uint64) *Item[T] {
	g := c.current.Load()
	item, _ := g.index.Load(id)
	if item != nil && (item.uses.Load() < firstUses || rand.Uint32()%sampleRate == 0) {
		g.used(item)
	}
	return item
}

func (g *generation[T]) used(item *Item[T]) {
	if item.uses.Load() < firstUses {
		item.uses.Add(1)
	}
	g.policy.touch(item.id)
}

// Put replaces the item with id. size is what the value holds beyond the Item
// itself, and deadline is when it is of no more use. Call Trim afterwards.
func (c *Cache[T]) Put(id uint64, item *Item[T], size int64, deadline mono.Time) {
	g := c.current.Load()
	item.id, item.cost, item.deadline = id, size+int64(unsafe.Sizeof(*item))+overhead, deadline
	if item.cost > g.policy.budget {
		c.Delete(id)
		return
	}
	g.bytes.Add(item.cost)
	if old, replaced := g.index.LoadAndStore(id, item); replaced {
		g.left(old)
	}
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
		g.mu.Lock()
		if len(g.window) == 0 || g.windowBytes <= c.budget/windowShare {
			g.mu.Unlock()
			return
		}
		item, typicalCost := g.window[0], g.windowBytes/int64(len(g.window))
		g.window[0] = nil
		g.window, g.windowBytes = g.window[1:], g.windowBytes-item.cost
		g.mu.Unlock()

		item.offered.Store(true)
		if present, _ := g.index.Load(item.id); present == item {
			g.policy.offer(item, typicalCost)
		}
	}
}

// Delete removes the item with id.
func (c *Cache[T]) Delete(id uint64) {
	g := c.current.Load()
	if item, ok := g.index.LoadAndDelete(id); ok {
		g.left(item)
	}
}

func (g *generation[T]) left(item *Item[T]) {
	g.bytes.Add(-item.cost)
	if item.offered.Load() {
		g.policy.forget(item.id)
	}
}

// remove takes item out of the index, unless another has replaced it.
func (g *generation[T]) remove(item *Item[T]) (removed bool) {
	g.index.Compute(item.id, func(present *Item[T], _ bool) (*Item[T], xsync.ComputeOp) {
		if removed = present == item; removed {
			return nil, xsync.DeleteOp
		}
		return nil, xsync.CancelOp
	})
	if removed {
		g.bytes.Add(-item.cost)
	}
	return removed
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
	g := c.current.Load()
	return g.index.Size(), max(0, g.bytes.Load()), c.evictions.Load()
}
