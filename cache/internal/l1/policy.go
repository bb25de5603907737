package l1

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	countersPerItem = 10 // Ristretto's documentation advises this number.
	returningUses   = 3  // An item that has a ghost entry starts with this many uses.

	// The window has firstWindowPercent of the budget until ristretto starts. From then on its size
	// adapts between the other two, by windowStepItems at a time.
	firstWindowPercent = 20
	minWindowPercent   = 1
	maxWindowPercent   = 80
	windowStepItems    = 2
)

// A policy decides which items stay within a budget, which it divides between the window and
// ristretto. It starts ristretto only when the window first overflows, because ristretto costs two
// goroutines and megabytes that a cache with few items can do without.
type policy struct {
	budget       int64
	window       window
	windowTarget atomic.Int64 // Ristretto leaves this many bytes to the window.

	start       sync.Once
	ristretto   atomic.Pointer[ristretto.Cache[uint64, *header]]
	ghosts      *ghosts      // ghosts is set before ristretto is.
	queuedBytes atomic.Int64 // queuedBytes counts from when ristretto's queue was last empty.

	// Ristretto's Close panics if it runs concurrently with other calls, so close takes closeMu for
	// writing. closeMu also guards closed.
	closeMu sync.RWMutex
	closed  bool
}

func (p *policy) percent(n int64) int64 { return p.budget / 100 * n }

// windowLimit returns the bytes that the window may hold now. The limit approaches windowTarget
// only as fast as ristretto fills or frees space, so that no single call has many items to move.
func (p *policy) windowLimit() int64 {
	cache := p.ristretto.Load()
	if cache == nil {
		return p.percent(firstWindowPercent)
	}
	admitted := cache.MaxCost() - cache.RemainingCost()
	limit := min(p.windowTarget.Load(), p.budget-admitted)
	return max(limit, p.percent(firstWindowPercent)-admitted, p.percent(minWindowPercent))
}

// learnFromGhost credits a new item with uses if its key has been in L1 before, and resizes the
// window. If the key was rejected recently, a larger window would have kept it. If it was evicted
// recently, a smaller window would have.
func (p *policy) learnFromGhost(item *header) {
	cache := p.ristretto.Load()
	if cache == nil {
		return
	}
	found, reason, recent := p.ghosts.find(item.policyKey())
	if !found {
		return // Most keys never come again, and counting them would blur ristretto's counts.
	}
	item.uses.Store(returningUses)
	p.touch(item.policyKey())
	if !recent || reason == removed {
		return
	}

	step := windowStepItems * min(item.cost, p.percent(1))
	if reason == evicted {
		step = -step
	}
	target := min(max(p.windowTarget.Load()+step, p.percent(minWindowPercent)), p.percent(maxWindowPercent))
	p.windowTarget.Store(target)
	cache.UpdateMaxCost(p.budget - target)
}

// trim offers ristretto the items that overflow the window.
func (p *policy) trim() {
	for {
		item, meanCost := p.window.popOverflow(p.windowLimit())
		if item == nil {
			return
		}
		item.stage.Store(stageOffered)
		if item.owner.contains(item) {
			p.offer(item, meanCost)
		}
	}
}

// offer passes an item from the window to ristretto, or drops it. The first call starts ristretto,
// and sizes it by meanCost.
func (p *policy) offer(item *header, meanCost int64) {
	p.closeMu.RLock()
	defer p.closeMu.RUnlock()
	if p.closed {
		return
	}
	p.start.Do(func() {
		items := max(p.budget/min(meanCost, 4096), 100)
		p.ghosts = newGhosts(items)
		p.windowTarget.Store(p.percent(minWindowPercent))
		p.ristretto.Store(p.newRistretto(items))
	})
	cache := p.ristretto.Load()

	// Most items are never used. Such an item is not worth ristretto's time if it needs a victim.
	notWorthIt := item.uses.Load() == 0 && cache.RemainingCost() < item.cost
	if notWorthIt || !p.enqueue(item) {
		p.drop(item)
		return
	}
	// Ristretto's queue is outside the budget, and drops items when it is full, so keep it short.
	if p.queuedBytes.Add(item.cost) > p.maxQueuedBytes() {
		p.queuedBytes.Store(0)
		cache.Wait()
	}
}

func (p *policy) maxQueuedBytes() int64 { return min(p.budget/32, 2<<20) }

// enqueue puts item in ristretto's queue. It reports false if item has expired or was not queued.
func (p *policy) enqueue(item *header) bool {
	ttl := item.deadline.Sub(monotime.Now())
	return ttl > 0 && p.ristretto.Load().SetWithTTL(item.policyKey(), item, item.cost, ttl)
}

// secondChance offers ristretto an item that it has let go, at the price of half the item's uses,
// and reports whether it did. Ristretto evicts the least used of five items by approximate counts,
// so its victim is often worth keeping.
func (p *policy) secondChance(item *header) bool {
	uses := item.uses.Load()
	// Ristretto's Close calls this function while it holds a lock that its Set needs.
	if uses == 0 || !p.closeMu.TryRLock() {
		return false
	}
	defer p.closeMu.RUnlock()
	item.uses.Store(uses / 2)
	if !item.owner.contains(item) {
		return false
	}
	return p.queuedBytes.Add(item.cost) <= 2*p.maxQueuedBytes() && p.enqueue(item)
}

// drop removes an item that has left the window from the index, if it is still there, and leaves a
// ghost entry.
func (p *policy) drop(item *header) {
	if !item.owner.remove(item) {
		return
	}
	reason := removed
	if monotime.Now() < item.deadline {
		item.owner.countEviction()
		reason = rejected
		if item.stage.Load() == stageEvicted {
			reason = evicted
		}
	}
	p.ghosts.add(item.policyKey(), reason)
}

func (p *policy) newRistretto(items int64) *ristretto.Cache[uint64, *header] {
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, *header]{
		NumCounters:        countersPerItem * items,
		MaxCost:            p.budget - p.windowTarget.Load(),
		BufferItems:        64,
		IgnoreInternalCost: true,
		OnEvict: func(victim *ristretto.Item[*header]) {
			if victim.Value != nil {
				victim.Value.stage.Store(stageEvicted)
			}
		},
		OnExit: func(item *header) {
			if item != nil && !p.secondChance(item) {
				p.drop(item)
			}
		},
	})
	if err != nil {
		panic(err) // NewCache needs only positive settings, and an item has fitted the budget.
	}
	return cache
}

// touch has ristretto count a use of key, which is a side effect of its Get.
func (p *policy) touch(key uint64) {
	if cache := p.ristretto.Load(); cache != nil && p.closeMu.TryRLock() {
		cache.Get(key)
		p.closeMu.RUnlock()
	}
}

// forget frees ristretto's space for an item that a write has taken out of the index.
func (p *policy) forget(item *header) {
	cache := p.ristretto.Load()
	if cache == nil || !p.closeMu.TryRLock() {
		return
	}
	defer p.closeMu.RUnlock()
	if item.uses.Load() > 0 {
		p.ghosts.add(item.policyKey(), removed)
	}
	if item.stage.Load() != stageWindow {
		cache.Del(item.policyKey())
	}
}

func (p *policy) close() {
	p.closeMu.Lock()
	defer p.closeMu.Unlock()
	p.closed = true
	p.ristretto.Swap(nil).Close()
}

// A window is a FIFO queue of the newest items. An item that has been deleted from the index stays
// in the window, and counts toward its size, until it reaches the front.
type window struct {
	mu    sync.Mutex
	items []*header
	bytes int64
}

func (w *window) add(item *header) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.items = append(w.items, item)
	w.bytes += item.cost
}

// popOverflow removes and returns the oldest item, or returns nil if the window is within limit.
func (w *window) popOverflow(limit int64) (oldest *header, meanCost int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.items) == 0 || w.bytes <= limit {
		return nil, 0
	}
	meanCost = w.bytes / int64(len(w.items))
	oldest = w.items[0]
	w.items[0] = nil
	w.items = w.items[1:]
	w.bytes -= oldest.cost
	return oldest, meanCost
}

func (w *window) removeAllOf(o *owner) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.items = slices.DeleteFunc(w.items, func(item *header) bool {
		if item.owner == o {
			w.bytes -= item.cost
		}
		return item.owner == o
	})
}
