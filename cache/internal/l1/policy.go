package l1

import (
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	countersPerItem = 10 // as ristretto advises
	returningUses   = 3  // that an item starts with if it has been here before

	// The window's part of the budget, in percent: until ristretto starts, and from then on.
	firstWindow, leastWindow, mostWindow = 20, 1, 80
	windowStep                           = 2 // in items
)

// policy is ristretto, started when the window first overflows: it costs two
// goroutines and megabytes that a cache with few items can do without.
type policy struct {
	budget int64 // for it and the window
	newest window

	start  sync.Once
	cache  atomic.Pointer[ristretto.Cache[uint64, *slot]]
	traces *traces      // set before cache
	window atomic.Int64 // the bytes that it leaves to that
	inUse  sync.RWMutex // ristretto's Close panics beside any other call
	closed bool         // under inUse
	queued atomic.Int64 // bytes offered since ristretto's queue was last empty
}

func (p *policy) percent(n int64) int64 { return p.budget / 100 * n }

// windowRoom returns the bytes that the window may have now. It changes only as fast as ristretto
// takes or gives up room, so that no call has many items to move.
func (p *policy) windowRoom() int64 {
	cache := p.cache.Load()
	if cache == nil {
		return p.percent(firstWindow)
	}
	held := cache.MaxCost() - cache.RemainingCost()
	return max(min(p.window.Load(), p.budget-held), p.percent(firstWindow)-held, p.percent(leastWindow))
}

// arrive learns from an item that has been here before. If it was refused just now, a larger window
// would have had it, and if it was evicted just now, a smaller one.
func (p *policy) arrive(item *slot) {
	cache := p.cache.Load()
	if cache == nil {
		return
	}
	found, by, recent := p.traces.find(item.key())
	if !found { // and ristretto hears nothing, as most keys never come again and would blur its counts
		return
	}
	item.uses.Store(returningUses)
	p.touch(item.key())
	if !recent || by == removed {
		return
	}
	step := windowStep * min(item.cost, p.percent(1))
	if by == evicted {
		step = -step
	}
	window := min(max(p.window.Load()+step, p.percent(leastWindow)), p.percent(mostWindow))
	p.window.Store(window)
	cache.UpdateMaxCost(p.budget - window)
}

// trim offers what overflows the window.
func (p *policy) trim() {
	for {
		item, typicalCost := p.newest.overflow(p.windowRoom())
		if item == nil {
			return
		}
		item.stage.Store(offered)
		if item.home.holds(item) {
			p.offer(item, typicalCost)
		}
	}
}

// offer takes an item that has left the window.
func (p *policy) offer(item *slot, typicalCost int64) {
	p.inUse.RLock()
	defer p.inUse.RUnlock()
	if p.closed {
		return
	}
	p.start.Do(func() {
		items := max(p.budget/min(typicalCost, 4096), 100)
		p.traces = newTraces(items)
		p.window.Store(p.percent(leastWindow))
		p.cache.Store(p.newRistretto(items))
	})
	cache := p.cache.Load()

	// Most items have not been used, and are not worth ristretto's time if they would push another
	// out.
	if item.uses.Load() == 0 && cache.RemainingCost() < item.cost || !p.set(item) {
		p.drop(item)
		return
	}
	// What is queued is outside the budget, and a full queue drops items.
	if p.queued.Add(item.cost) > p.queueRoom() {
		p.queued.Store(0)
		cache.Wait()
	}
}

func (p *policy) queueRoom() int64 { return min(p.budget/32, 2<<20) }

func (p *policy) set(item *slot) bool {
	life := item.deadline.Sub(monotime.Now())
	return life > 0 && p.cache.Load().SetWithTTL(item.key(), item, item.cost, life)
}

// reprieve offers an item again, for half its uses. ristretto evicts the least used of five by
// rough counts, which is often one worth keeping.
func (p *policy) reprieve(item *slot) bool {
	uses := item.uses.Load()
	if uses == 0 || !p.inUse.TryRLock() { // Close calls back under a lock that Set needs
		return false
	}
	defer p.inUse.RUnlock()
	item.uses.Store(uses / 2)
	return item.home.holds(item) && p.queued.Add(item.cost) <= 2*p.queueRoom() && p.set(item)
}

// drop takes an item that has left the window out of L1, unless it is gone.
func (p *policy) drop(item *slot) {
	if !item.home.evict(item) {
		return
	}
	by := removed
	if monotime.Now() < item.deadline {
		item.home.noteOut()
		by = refused
		if item.stage.Load() == pushedOut {
			by = evicted
		}
	}
	p.traces.leave(item.key(), by)
}

func (p *policy) newRistretto(items int64) *ristretto.Cache[uint64, *slot] {
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, *slot]{
		NumCounters:        countersPerItem * items,
		MaxCost:            p.budget - p.window.Load(),
		BufferItems:        64,
		IgnoreInternalCost: true,
		OnEvict: func(victim *ristretto.Item[*slot]) {
			if victim.Value != nil {
				victim.Value.stage.Store(pushedOut)
			}
		},
		OnExit: func(item *slot) {
			if item != nil && !p.reprieve(item) {
				p.drop(item)
			}
		},
	})
	if err != nil {
		panic(err) // only for a setting that is not positive, and an item has fitted the budget
	}
	return cache
}

// touch counts a use of id.
func (p *policy) touch(id uint64) {
	if cache := p.cache.Load(); cache != nil && p.inUse.TryRLock() {
		cache.Get(id)
		p.inUse.RUnlock()
	}
}

// forget frees the room of an item that a write has taken out of the index.
func (p *policy) forget(item *slot) {
	cache := p.cache.Load()
	if cache == nil || !p.inUse.TryRLock() {
		return
	}
	defer p.inUse.RUnlock()
	if item.uses.Load() > 0 {
		p.traces.leave(item.key(), removed)
	}
	if item.stage.Load() != inWindow {
		cache.Del(item.key())
	}
}

func (p *policy) close() {
	p.inUse.Lock()
	defer p.inUse.Unlock()
	p.closed = true
	p.cache.Swap(nil).Close()
}
