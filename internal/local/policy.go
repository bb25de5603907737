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
	inUse  sync.RWMutex // ristretto's Close panics beside any other call
	closed bool         // under inUse
	queued atomic.Int64 // bytes offered since ristretto's queue was last empty
}

func (p *policy[T]) offer(item *Item[T], typicalCost int64) {
	p.inUse.RLock()
	defer p.inUse.RUnlock()
	if p.closed {
		return
	}
	p.start.Do(func() { p.cache.Store(p.newRistretto(typicalCost)) })
	cache := p.cache.Load()

	life := item.deadline.Sub(mono.Now())
	if life <= 0 || !cache.SetWithTTL(item.id, item, item.cost, life) {
		p.onExit(item)
	}
	// What is queued is outside the budget, and a full queue drops items.
	if p.queued.Add(item.cost) > min(p.budget/16, 4<<20) {
		p.queued.Store(0)
		cache.Wait()
	}
}

func (p *policy[T]) newRistretto(typicalCost int64) *ristretto.Cache[uint64, *Item[T]] {
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, *Item[T]]{
		NumCounters:        countersPerItem * max(p.budget/min(typicalCost, 4096), 100),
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
