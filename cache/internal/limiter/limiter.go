// Package limiter decides who may load now, and who is shed.
package limiter

import (
	"container/list"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
)

const (
	maxQueued         = 100_000
	maxRefreshes      = 32 // at once, where loads have no limit
	loadsPerRefresher = 4  // refreshes get a quarter of the places at most

	// In an overload, each arrival pushes out up to maxPushes of the oldest waiters. The newest
	// stay longer, one for each running load or minKept, so that no place falls idle.
	maxPushes = 4
	minKept   = 8
	pushAfter = 100 * time.Millisecond
)

// Why a Ticket got no place.
var (
	ErrShed     = errors.New("the load was shed")
	ErrUnwanted = errors.New("nobody waits for the load any more")
)

// A Limiter has the places of one cache's loads, and the queue for them. The queue is first come,
// first served until it shows an overload. Then the newest go first, as their callers have the
// most time left.
type Limiter struct {
	places    int
	refreshes chan struct{}
	askFleet  func() // nil unless places also need the fleet's leave; fixed before the Gate is used

	free, freeRefresh func() // made once, for every Place
	nesting

	mu       sync.Mutex
	running  int
	rationed bool      // places come through Offer
	full     bool      // those in the queue have found no place free. Until then they only wait for the fleet's answer.
	fresh    list.List // of *waiter, the oldest first
	begun    list.List // likewise, of Tickets that continue a batch
	pressure pressure
	pace     pace
	onFull   func() // nil unless a load would give way
}

// New returns a Gate with that many places, or no limit if that is not positive.
func New(places int) *Limiter {
	g := &Limiter{places: math.MaxInt, refreshes: make(chan struct{}, maxRefreshes)}
	if places > 0 {
		g.places = places
		g.refreshes = make(chan struct{}, max(1, places/loadsPerRefresher))
	}
	g.free = g.release
	g.freeRefresh = func() { <-g.refreshes }
	return g
}

// A Permit is held until Release. The zero Place holds nothing.
type Permit struct{ free func() }

// Release gives the place back, if it is held.
func (p *Permit) Release() {
	if p.free != nil {
		p.free()
		p.free = nil
	}
}

// TryRefresh returns leave to start one more background refresh, if there is room. Its load
// needs a place as any other does.
func (g *Limiter) TryRefresh() (_ Permit, ok bool) {
	if !syncx.TrySend(g.refreshes) {
		return Permit{}, false
	}
	return Permit{g.freeRefresh}, true
}

// WhenFull has giveWay called, under the Gate's mutex, if a load finds no place before stop is
// called. It serves one holder at a time.
func (g *Limiter) WhenFull(giveWay func()) (stop func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.onFull = giveWay
	if g.full {
		giveWay()
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.onFull = nil
	}
}

// Observe notes how long a load took, from getting its place to answering its callers.
func (g *Limiter) Observe(took time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pace.observe(took, monotime.Now())
}

func (g *Limiter) queuedLocked() int { return g.fresh.Len() + g.begun.Len() }

func (g *Limiter) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	if g.queuedLocked() == 0 {
		g.pressure = pressure{}
		return
	}
	g.dispatchLocked()
}

// dispatchLocked gives out the places that are free, or has them asked for.
func (g *Limiter) dispatchLocked() {
	if g.rationed {
		g.askFleet()
		if g.running >= g.places {
			g.noteFullLocked()
		}
		return
	}
	for g.admitLocked(g.free) {
	}
	g.noteFullLocked()
}

func (g *Limiter) noteFullLocked() {
	if g.full || g.queuedLocked() == 0 {
		return
	}
	g.full = true
	if g.onFull != nil {
		g.onFull()
	}
	for _, queue := range []*list.List{&g.fresh, &g.begun} {
		for e := queue.Front(); e != nil; e = e.Next() {
			syncx.TrySend(e.Value.(*waiter).changed)
		}
	}
}

// admitLocked gives a place, if one is free, to the next waiter that still has the time to use it.
func (g *Limiter) admitLocked(free func()) bool {
	now := monotime.Now()
	for g.running < g.places && g.queuedLocked() > 0 {
		w := g.nextLocked(now)
		if now >= g.lastChanceLocked(w) {
			g.settleLocked(w, ErrShed)
			continue
		}
		g.running++
		w.place = Permit{free}
		g.pressure.served()
		if !g.full {
			g.pressure = pressure{}
		}
		g.settleLocked(w, nil)
		return true
	}
	return false
}

func (g *Limiter) nextLocked(now monotime.Time) *waiter {
	switch {
	case !g.pressure.overloaded(now, &g.pace):
		return g.oldestLocked()
	case g.begun.Len() > 0: // or the parts that it has loaded would be wasted
		return g.begun.Front().Value.(*waiter)
	}
	return g.fresh.Back().Value.(*waiter)
}

func (g *Limiter) oldestLocked() (oldest *waiter) {
	for _, e := range []*list.Element{g.fresh.Front(), g.begun.Front()} {
		if e != nil && (oldest == nil || e.Value.(*waiter).since < oldest.since) {
			oldest = e.Value.(*waiter)
		}
	}
	return oldest
}

// lastChanceLocked returns the time past which w's load would end too late for anybody.
func (g *Limiter) lastChanceLocked(w *waiter) monotime.Time {
	if !g.full {
		return w.timeout
	}
	end := min(w.timeout, w.ticket.Deadline())
	return end.Add(-g.pace.reserve(end.Sub(w.since)))
}

func (g *Limiter) enqueueLocked(w *waiter) {
	if g.rationed {
		g.pace.forget(w.since.Add(-fleetPaceMemory))
	} else if g.pressure.idle() {
		g.pace.forget(w.since.Add(-paceMemory))
	}
	w.in = &g.fresh
	if w.ticket.ContinuesBatch {
		w.in = &g.begun
	}
	w.element = w.in.PushBack(w)
	w.ticket.waiter = w
	g.pressure.arrived(w.since, w.ticket.Began, g.queuedLocked(), max(g.running, 1), w.since.Sub(g.oldestLocked().since))

	for range maxPushes {
		if !g.full || !g.pressure.overloaded(w.since, &g.pace) || g.fresh.Len() <= 1 {
			break
		}
		mayWait := pushAfter
		if g.fresh.Len() <= max(g.running, minKept) {
			mayWait = max(standingWait, 2*g.pace.typical())
		}
		if oldest := g.fresh.Front().Value.(*waiter); w.since.Sub(oldest.since) >= mayWait {
			g.settleLocked(oldest, ErrShed)
		}
	}
	g.dispatchLocked()
}

// settleLocked ends w's wait, with err or else with leave to load.
func (g *Limiter) settleLocked(w *waiter, err error) {
	w.in.Remove(w.element)
	w.ticket.waiter = nil
	w.ticket.delayed = g.full
	w.err = err
	g.full = g.full && g.queuedLocked() > 0
	if err != nil && !w.ticket.Background {
		g.pressure.lose(w.ticket.KeyID, monotime.Now())
	}
	syncx.TrySend(w.changed)
}
