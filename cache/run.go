package cache

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/chans"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
)

// Timers that stand in for a wake-up that does not come.
const (
	pollSubscribed   = time.Second
	pollUnsubscribed = 50 * time.Millisecond
)

// errAbandoned ends a refresh that loaded nothing. It reaches no caller.
var errAbandoned = errors.New("the refresh was abandoned")

// A run takes the flights that one call leads through L2, the load lock and the
// loader. It outlives that call if it must. One goroutine at a time drives it.
type run[K comparable, V any] struct {
	cache *Cache[K, V]
	plan[K, V]
	values     context.Context // the leading caller's, for its values only
	background bool

	hurried atomic.Bool   // a loader waits for it, so it must not wait for a slot
	wake    chan struct{} // a flight has been woken, or hurried has been set

	// Each flight is in one of these, or in a load.
	toFetch   []*flight[K, V] // to be asked of L2
	fetching  []*flight[K, V]
	unclaimed []*flight[K, V] // missing from L2 while the run had no slot
	held      []*flight[K, V] // another run has the lock
	toLoad    []*flight[K, V]
	gaveUp    []*flight[K, V] // on other runs' loads

	fetched <-chan struct{} // closed when fetching has its replies; nil if it has
	sent    mono.Time
	claimed bool // the last fetch asked for locks
	hasSlot bool
	queued  time.Duration // time spent waiting for a slot
	cutOff  bool          // the ledger did not answer

	// Most runs have one flight, which so needs no memory of its own.
	first flight[K, V]
	list  [1]*flight[K, V]
}

func (c *Cache[K, V]) newRun(ctx context.Context, p plan[K, V]) *run[K, V] {
	r, _ := c.spareRuns.Get().(*run[K, V])
	if r == nil {
		r = new(run[K, V])
	}
	r.cache, r.plan, r.values, r.toFetch = c, p, ctx, r.list[:0]
	if p.nested {
		r.hurried.Store(true)
	}
	return r
}

func (r *run[K, V]) newFlight() *flight[K, V] {
	f := &r.first
	if f.run != nil {
		f = new(flight[K, V])
	}
	f.run, r.toFetch = r, append(r.toFetch, f)
	return f
}

// recycle keeps a run for another call. It must have ended in start, so that no load or
// renewal points into it, and its caller must have collected its one flight.
func (r *run[K, V]) recycle() {
	if c := r.cache; !r.first.shared {
		*r = run[K, V]{}
		c.spareRuns.Put(r)
	}
}

// signal and hurry are called under the flight table's mutex.
func (r *run[K, V]) signal() { chans.TrySend(r.wake) }

// hurry lifts MaxLoads for r: the loader that waits for it may hold the last slot.
func (r *run[K, V]) hurry() {
	r.hurried.Store(true)
	r.signal()
}

// start makes the first fetch on the caller's goroutine, and reports whether that was
// all, as it is for an L2 hit. What could block for longer than ctx allows goes to a goroutine.
func (r *run[K, V]) start(ctx context.Context) (ended bool) {
	c := r.cache
	if !c.client.crew.Enter() {
		r.fail(r.toFetch, ErrClosed)
		return false
	}
	leaves := ctx.Done()
	if c.ledger != nil {
		if r.send(leaves == nil); r.fetched != nil && leaves != nil {
			select {
			case <-r.fetched:
			case <-leaves:
				go r.drive()
				return false
			}
		}
		if r.receive(); !r.needsLedger() {
			r.judge()
		}
	}
	switch {
	case len(r.toFetch)+len(r.fetching)+len(r.toLoad)+len(r.unclaimed)+len(r.held)+len(r.gaveUp) == 0:
		r.end()
		return true
	case leaves == nil:
		r.drive()
	default:
		go r.drive()
	}
	return false
}

// drive works until every flight has landed or is being loaded. The order is what
// keeps batches from deadlock: the keys that were won are loaded before the run
// waits for any other, and it never queues while it holds a lock.
func (r *run[K, V]) drive() {
	defer r.end()
	for {
		switch {
		case len(r.fetching) > 0:
			r.receive()
			r.catchUp()
			r.judge()
		case len(r.toFetch) > 0:
			r.send(true)
		case len(r.toLoad) > 0:
			r.startLoad()
		case len(r.gaveUp) > 0:
			r.fail(take(&r.gaveUp), ErrLoadFailed)
		case len(r.unclaimed) > 0:
			flights := take(&r.unclaimed)
			if r.queue(flights) {
				r.toFetch = flights
			}
		case len(r.held) > 0:
			r.wait()
		default:
			return
		}
	}
}

func (r *run[K, V]) end() {
	r.freeSlot()
	r.cache.l1.Trim()
	if r.background {
		<-r.cache.slots.refreshes
	}
	r.cache.client.crew.Leave()
}

func take[T any](list *[]T) []T {
	taken := *list
	*list = nil
	return taken
}

// trySlot reports whether the run may load now.
func (r *run[K, V]) trySlot() bool {
	loads := r.cache.slots.loads
	if r.hasSlot || loads == nil || r.hurried.Load() {
		return true
	}
	r.hasSlot = chans.TrySend(loads)
	return r.hasSlot
}

func (r *run[K, V]) freeSlot() {
	if r.hasSlot {
		r.hasSlot = false
		<-r.cache.slots.loads
	}
}

// queue waits until the run may load. If that fails, so do flights.
func (r *run[K, V]) queue(flights []*flight[K, V]) bool {
	if r.trySlot() {
		return true
	}
	r.cache.flights.disarm(flights)
	err := r.awaitSlot()
	if err != nil {
		r.fail(flights, err)
	}
	return err == nil
}

func (r *run[K, V]) awaitSlot() error {
	c := r.cache
	if r.background {
		return errAbandoned // callers' own loads come first
	}
	defer c.slots.queued.Add(-1)
	if c.slots.queued.Add(1) > maxQueuedLoads {
		return ErrOverloaded
	}
	c.flights.listen(r)
	began := mono.Now()
	defer func() { r.queued += mono.Now().Sub(began) }()
	timeout := time.NewTimer(c.opts.LoadTimeout - r.queued)
	defer timeout.Stop()
	for !r.hurried.Load() {
		select {
		case c.slots.loads <- struct{}{}:
			r.hasSlot = true
			return nil
		case <-r.wake:
		case <-timeout.C:
			return errLoadTimeout
		case <-c.client.crew.Ctx.Done():
			return ErrClosed
		}
	}
	return nil
}

// wait blocks until some held flights are worth fetching again: they were woken,
// a lease has run out, or a wake-up may have been lost.
func (r *run[K, V]) wait() {
	c := r.cache
	r.freeSlot()
	c.flights.disarm(r.held)
	c.flights.listen(r)

	pause := pollSubscribed
	if !c.client.hints.Live() {
		pause = pollUnsubscribed
	}
	firstExpiry := slices.MinFunc(r.held, func(a, b *flight[K, V]) int { return int(a.holderUntil.Sub(b.holderUntil).Milliseconds()) })
	timer := time.NewTimer(min(pause, firstExpiry.holderUntil.Sub(mono.Now())+2*time.Millisecond))
	defer timer.Stop()
	for {
		if r.toFetch, r.held = c.flights.splitWoken(r.held); len(r.toFetch) > 0 {
			return
		}
		select {
		case <-r.wake:
		case <-timer.C:
			r.toFetch = take(&r.held)
			return
		case <-c.client.crew.Ctx.Done():
			r.fail(take(&r.held), ErrClosed)
			return
		}
	}
}

// fail lands flights that have no value: with a stale one if StaleIfError allows,
// else with err.
func (r *run[K, V]) fail(flights []*flight[K, V], err error) {
	c := r.cache
	if c.opts.StaleIfError > 0 && !r.background && !r.source.isNil() && !c.client.crew.Stopped() {
		flights = c.landStale(flights)
	}
	for _, f := range flights {
		if f.err = err; r.background {
			f.refreshing.postponeRefresh(err)
			f.err = errAbandoned
		}
		c.flights.land(f, nil)
	}
}

// appendOps lets its caller keep the op of a lone flight off the heap.
func appendOps[K comparable, V any](ops []*link.Op, flights []*flight[K, V]) []*link.Op {
	ops = slices.Grow(ops, len(flights))
	for _, f := range flights {
		if f.op.Call != nil {
			ops = append(ops, &f.op)
		}
	}
	return ops
}
