package l1

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

const firstBucketBits = 4

// An index is a chained hash table of items by ID. A lookup takes no lock. The items are their own
// chain links, so a lookup reads two places in memory, where a general map reads three.
type index[T any] struct {
	table atomic.Pointer[table[T]]

	mu    sync.Mutex // mu serialises writers, and guards the fields below.
	items int
	bytes int64
}

type table[T any] struct {
	buckets []atomic.Pointer[Item[T]]
	seed    uint64 // The seed is odd and random, so that nobody can choose keys that collide.
	shift   uint8
	retired atomic.Bool // retired is set before the items move to a larger table.
}

func newTable[T any](bits uint8) *table[T] {
	return &table[T]{buckets: make([]atomic.Pointer[Item[T]], 1<<bits), seed: rand.Uint64() | 1, shift: 64 - bits}
}

func (t *table[T]) bucket(id uint64) *atomic.Pointer[Item[T]] { return &t.buckets[id*t.seed>>t.shift] }

// find returns the item with id and the link that points to it, or nil and the chain's last link.
func (t *table[T]) find(id uint64) (item *Item[T], link *atomic.Pointer[Item[T]]) {
	for link = t.bucket(id); ; link = &item.next {
		if item = link.Load(); item == nil || item.id == id {
			return item, link
		}
	}
}

func (x *index[T]) get(id uint64) *Item[T] { return x.getFrom(x.table.Load(), id) }

func (x *index[T]) getFrom(t *table[T], id uint64) *Item[T] {
	item, _ := t.find(id)
	if item == nil && t.retired.Load() {
		// Growing the table relinks the items, so the search may have followed the wrong chain.
		x.mu.Lock()
		item, _ = x.table.Load().find(id)
		x.mu.Unlock()
	}
	return item
}

// put adds item, and returns the one that it replaces, or nil.
func (x *index[T]) put(item *Item[T]) *Item[T] {
	x.mu.Lock()
	defer x.mu.Unlock()
	t := x.table.Load()
	old, link := t.find(item.id)
	if old != nil {
		item.next.Store(old.next.Load())
		x.items--
		x.bytes -= old.cost
	}
	link.Store(item)
	x.items++
	x.bytes += item.cost
	if 2*x.items > len(t.buckets) {
		x.growLocked(t)
	}
	return old
}

// remove removes and returns the item with id, or returns nil. If only is not nil, the item is
// removed only if it has that header, so that a late eviction cannot remove a newer item.
func (x *index[T]) remove(id uint64, only *header) *Item[T] {
	x.mu.Lock()
	defer x.mu.Unlock()
	item, link := x.table.Load().find(id)
	if item == nil || only != nil && &item.header != only {
		return nil
	}
	link.Store(item.next.Load()) // The item keeps its own link, for lookups that are passing it.
	x.items--
	x.bytes -= item.cost
	return item
}

func (x *index[T]) growLocked(old *table[T]) {
	old.retired.Store(true)
	t := newTable[T](64 - old.shift + 1)
	for i := range old.buckets {
		for item := old.buckets[i].Load(); item != nil; {
			next := item.next.Load()
			head := t.bucket(item.id)
			item.next.Store(head.Load())
			head.Store(item)
			item = next
		}
	}
	x.table.Store(t)
}

// drain empties the index, and returns the items that it held.
func (x *index[T]) drain() []*Item[T] {
	x.mu.Lock()
	items := make([]*Item[T], 0, x.items)
	old := x.table.Swap(newTable[T](firstBucketBits))
	x.items = 0
	x.bytes = 0
	x.mu.Unlock()
	for i := range old.buckets {
		for item := old.buckets[i].Load(); item != nil; item = item.next.Load() {
			items = append(items, item)
		}
	}
	return items
}

func (x *index[T]) usage() (items int, bytes int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.items, x.bytes
}
