package cache

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/cache/internal/limiter"
	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/cycle"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// A state is what a flight needs next. A miss serves them in this order, which keeps batches
// from deadlock: it loads the keys that it has won before it waits for any other, and it never
// queues while it holds a lock.
type state uint8

const (
	toFetch   state = iota // ask L2 for its entry or its lock
	toLoad                 // call the loader
	toFail                 // others' loads of it keep failing
	toBackOff              // its load has just failed, and an older value will do
	toQueue                // L2 lacks it, and the lock is worth asking for only with a place to load
	toWait                 // another has the lock
)

// A cargo is what the cache keeps on a flight. Go 1.26 crashes on a generic alias for the two.
type cargo[K comparable, V any] struct {
	// Fixed before the flight starts, so that anybody may read them.
	key        K           // It is set if the flight may load, and shares no memory with the caller's.
	miss       *miss[K, V] // nil for a Set
	refreshing *entry[V]   // the entry that a background flight replaces

	// Callers that wait read these.
	spare  atomic.Pointer[spare[V]]
	loader cycle.Node

	// Only the goroutine that drives or loads the flight changes these.
	state     state
	attempt   l2.Attempt
	contested bool   // it loads without the lock, and caches nothing
	insists   bool   // its older value turned out to be gone, so it loads whatever the backoff
	writes    uint32 // the flight's count when it last began to read

	// The outcome, for callers to read once the flight has landed.
	entry  *entry[V]
	err    error
	origin origin
	stale  bool
	shed   bool
	before monotime.Time                 // unless 0, the entry is right only for reads that began before then
	tick   invalidation.TombstoneVersion // the tag deletes that were known when it last began to read
}

// A miss takes the flights that one call leads through L2, the load lock and the loader, so a
// single key is a batch of one. It outlives that call if it must. One goroutine at a time drives
// it.
type miss[K comparable, V any] struct {
	cache *Cache[K, V]
	plan[K, V]
	values     context.Context // the leading caller's, for its values only
	leaderLeft atomic.Bool     // that caller waits no longer

	flights  []*singleflight.Flight[cargo[K, V]] // each with its state
	fetching []*singleflight.Flight[cargo[K, V]] // those in fetch
	fetch    l2.Fetch
	ticket   limiter.Request
	refresh  limiter.Permit // held by a background miss
	waker    singleflight.Waker

	// Most misses have one flight, which so needs no memory of its own.
	first singleflight.Flight[cargo[K, V]]
	list  [1]*singleflight.Flight[cargo[K, V]]
}

func (c *Cache[K, V]) newMiss(ctx context.Context, p plan[K, V]) *miss[K, V] {
	m, _ := c.missPool.Get().(*miss[K, V])
	if m == nil {
		m = new(miss[K, V])
	}
	m.cache = c
	m.plan = p
	m.values = ctx
	m.flights = m.list[:0]
	m.ticket.Limiter = c.gate
	m.ticket.ContinuesBatch = p.continues
	m.ticket.Background = p.background
	return m
}

// recycle keeps a miss for another call. That takes 5 to 9% off an L2 hit among 256 goroutines
// (BenchmarkL2Hit/crowd). The miss must have ended in start, so that no load or renewal points
// into it, and its caller must have collected its one flight.
func (m *miss[K, V]) recycle() {
	if c := m.cache; !m.first.Joined() {
		*m = miss[K, V]{}
		c.missPool.Put(m)
	}
}

// newFlight returns a flight for the table to start.
func (m *miss[K, V]) newFlight(key K, ref store.Key) *singleflight.Flight[cargo[K, V]] {
	f := &m.first
	if f.Waker != nil {
		f = new(singleflight.Flight[cargo[K, V]])
	} else {
		m.ticket.KeyID = uint64(ref.ID)
	}
	f.Waker = &m.waker
	f.Data.miss = m
	f.Data.attempt.Key = ref
	if m.loads() {
		f.Data.key = m.cache.keys.Detach(key, ref.Text)
	}
	m.put(toFetch, f)
	return f
}

func (m *miss[K, V]) put(s state, flights ...*singleflight.Flight[cargo[K, V]]) {
	for _, f := range flights {
		f.Data.state, m.flights = s, append(m.flights, f)
	}
}

// next takes out the flights in the most urgent state.
func (m *miss[K, V]) next() (first state, taken []*singleflight.Flight[cargo[K, V]]) {
	first, last := toWait, toFetch
	for _, f := range m.flights {
		first = min(first, f.Data.state)
		last = max(last, f.Data.state)
	}
	if first == last {
		taken = m.flights
		m.flights = nil
		return first, taken
	}
	m.flights = slices.DeleteFunc(m.flights, func(f *singleflight.Flight[cargo[K, V]]) bool {
		if f.Data.state == first {
			taken = append(taken, f)
		}
		return f.Data.state == first
	})
	return first, taken
}

// start makes the first fetch on the caller's goroutine, and reports whether that was all, as it
// is for an L2 hit. What could block for longer than ctx and until allow goes to a goroutine.
func (m *miss[K, V]) start(ctx context.Context, until monotime.Time) (ended bool) {
	_, flights := m.next()
	if !m.cache.tasks.Enter() {
		m.fail(flights, ErrClosed)
		return false
	}
	stays := ctx.Done() == nil && until == monotime.Forever
	m.send(flights, stays)
	if !stays && m.fetch.Replied() != nil && !syncx.Await(ctx, m.fetch.Replied(), until) {
		go m.drive()
		return false
	}
	switch {
	case m.receiveOrEnd():
		return true
	case stays:
		m.drive()
	default:
		go m.drive()
	}
	return false
}

// receiveOrEnd takes the first replies, and ends the miss if nothing is left to do. It defers
// that, since users' code that decodes a value may end this goroutine.
func (m *miss[K, V]) receiveOrEnd() (ended bool) {
	defer func() {
		ended = len(m.flights)+len(m.fetching) == 0
		if ended {
			m.end()
		}
	}()
	m.receive(false)
	return
}

// drive works until every flight has landed or is being loaded.
func (m *miss[K, V]) drive() {
	defer m.end()
	for m.receive(true); len(m.flights) > 0; m.receive(true) {
		switch state, flights := m.next(); state {
		case toFetch:
			m.send(flights, true)
		case toLoad:
			m.startLoad(flights)
		case toFail:
			m.fail(flights, ErrLoadFailed)
		case toBackOff:
			m.backOff(flights)
		case toQueue:
			m.put(toFetch, m.queue(flights)...)
		case toWait:
			m.wait(flights)
		}
	}
}

func (m *miss[K, V]) end() {
	m.ticket.Release()
	m.refresh.Release()
	m.cache.l1.Trim()
	m.cache.tasks.Leave()
}

// queue waits until the miss may load, and returns the flights that are still to be loaded then.
func (m *miss[K, V]) queue(flights []*singleflight.Flight[cargo[K, V]]) []*singleflight.Flight[cargo[K, V]] {
	if m.ticket.TryAcquire() || flights[0].Data.attempt.Unreachable() && m.ticket.TryAcquireLocally() {
		return flights
	}
	c := m.cache
	c.flights.Pause(flights)
	wanted := func() bool { return slices.ContainsFunc(flights, (*singleflight.Flight[cargo[K, V]]).HasCallers) }
	switch delayed, err := m.ticket.Wait(c.tasks.Ctx, c.opts.LoadTimeout, wanted); {
	case err == nil && delayed:
		return m.stillWanted(flights)
	case err == nil:
		return flights
	case errors.Is(err, limiter.ErrShed) && !m.background:
		for _, f := range flights {
			f.Data.shed = true
		}
		m.fail(flights, ErrOverloaded)
	case errors.Is(err, ErrClosed):
		m.fail(flights, ErrClosed)
	default:
		m.abandon(flights...)
	}
	return nil
}

// stillWanted ends the flights whose callers have all left while they waited, and returns the rest.
func (m *miss[K, V]) stillWanted(flights []*singleflight.Flight[cargo[K, V]]) (wanted []*singleflight.Flight[cargo[K, V]]) {
	for _, f := range flights {
		if f.HasCallers() {
			wanted = append(wanted, f)
		} else {
			m.abandon(f)
		}
	}
	return wanted
}

// abandon lands flights with no outcome. A caller that has just joined one takes the next.
func (m *miss[K, V]) abandon(flights ...*singleflight.Flight[cargo[K, V]]) {
	for _, f := range flights {
		f.Data.err = errAbandoned
		m.cache.flights.Complete(f, nil)
	}
}

// backOff answers flights with their older values, while the fleet leaves their keys alone.
func (m *miss[K, V]) backOff(flights []*singleflight.Flight[cargo[K, V]]) {
	m.ticket.Release()
	for _, f := range m.landStale(flights, func(e *entry[V], d *cargo[K, V]) { e.backOff(d.attempt.BackoffLeft()) }) {
		f.Data.insists = true
		m.put(toFetch, f)
	}
}

// wait blocks until some flights are worth fetching again: they were woken, a lease has run
// out, or a wake-up may have been lost.
func (m *miss[K, V]) wait(flights []*singleflight.Flight[cargo[K, V]]) {
	const margin = 2 * time.Millisecond // Redis expires keys by the millisecond
	c := m.cache
	m.ticket.Release()
	limit, now := c.l2.PollInterval(), monotime.Now()
	for _, f := range flights {
		limit = min(limit, f.Data.attempt.HeldUntil().Sub(now)+margin)
	}
	woken, rest := c.flights.Sleep(c.tasks.Ctx, flights, limit)
	if len(woken) == 0 {
		m.fail(rest, ErrClosed)
		return
	}
	m.put(toFetch, m.stillWanted(woken)...)
	m.put(toWait, rest...)
}

// fail lands flights that have no value: with a stale one if StaleIfError allows, else with err.
func (m *miss[K, V]) fail(flights []*singleflight.Flight[cargo[K, V]], err error) {
	if m.background {
		for _, f := range flights {
			f.Data.refreshing.loadFailed()
		}
		m.abandon(flights...)
		return
	}
	backOff := func(e *entry[V], d *cargo[K, V]) {
		if !d.shed {
			e.loadFailed()
		}
	}
	for _, f := range m.landStale(flights, backOff) {
		f.Data.err = err
		m.cache.flights.Complete(f, nil)
	}
}

// beginRead marks flights as about to read, from L2 or the loader.
func (c *Cache[K, V]) beginRead(flights []*singleflight.Flight[cargo[K, V]]) monotime.Time {
	tick := c.view.Tombstones.Version()
	for _, f := range flights {
		f.Data.tick, f.Data.writes = tick, f.Writes()
	}
	return c.flights.BeginRead(flights)
}
