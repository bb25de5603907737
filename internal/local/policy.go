package local

import (
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"

	"github.com/corral/corral/internal/mono"
)

const countersPerItem = 10 // as ristretto advises

// policy is ristretto, started when the window first overflows: it costs two
// goroutines and megabytes that a cache with few items can do without.
type policy[T any] struct {
	budget int64
	onExit func(*Item[T]) // called for each item offered, when it is refused or evicted

	start  sync.Once
	cache  atomic.Pointer[ristretto.Cache[uint64, *Item[T]]]
	ghosts []atomic.Uint32 // by ID, a trace of the items that were passing by
	inUse  sync.RWMutex    // ristretto's Close panics beside any other call
	closed bool            // under inUse
	queued atomic.Int64    // bytes offered since ristretto's queue was last empty
}

func (p *policy[T]) offer(item *Item[T], typicalCost int64) {
	p.inUse.RLock()
	defer p.inUse.RUnlock()
	if p.closed {
		return
	}
	p.start.Do(func() {
		items := max(p.budget/min(typicalCost, 4096), 100)
		p.ghosts = make([]atomic.Uint32, items)
		p.cache.Store(p.newRistretto(items))
	})
	cache := p.cache.Load()

	life := item.deadline.Sub(mono.Now())
	if life <= 0 || p.passingBy(item, cache) || !cache.SetWithTTL(item.id, item, item.cost, life) {
		p.onExit(item)
		return
	}
	// What is queued is outside the budget, and a full queue drops items.
	if p.queued.Add(item.cost) > min(p.budget/16, 4<<20) {
		p.queued.Store(0)
		cache.Wait()
	}
}

// passingBy reports whether item would push another out, though it has not been used
// and has not been here lately. Most misses are such, and are not worth ristretto's time.
func (p *policy[T]) passingBy(item *Item[T], cache *ristretto.Cache[uint64, *Item[T]]) bool {
	if item.uses.Load() > 0 || cache.RemainingCost() >= item.cost {
		return false
	}
	trace := uint32(item.id>>32) | 1
	return p.ghosts[item.id%uint64(len(p.ghosts))].Swap(trace) != trace
}

func (p *policy[T]) newRistretto(items int64) *ristretto.Cache[uint64, *Item[T]] {
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, *Item[T]]{
		NumCounters:        countersPerItem * items,
		MaxCost:            p.budget,
		BufferItems:        64,
		IgnoreInternalCost: true,
		OnExit: func(item *Item[T]) {
			if item != nil {
				p.onExit(item)
			}
		},
	})
	if err != nil {
		panic(err) // only for a setting that is not positive, and an item has fitted the budget
	}
	return cache
}

// touch counts a use of id.
func (p *policy[T]) touch(id uint64) {
	if cache := p.cache.Load(); cache != nil && p.inUse.TryRLock() {
		cache.Get(id)
		p.inUse.RUnlock()
	}
}

// forget frees the room of an item that has left the index.
func (p *policy[T]) forget(id uint64) {
	if cache := p.cache.Load(); cache != nil && p.inUse.TryRLock() {
		cache.Del(id)
		p.inUse.RUnlock()
	}
}

func (p *policy[T]) close() {
	p.inUse.Lock()
	defer p.inUse.Unlock()
	p.closed = true
	p.cache.Swap(nil).Close()
}
