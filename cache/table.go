package cache

import (
	"context"
	"sync"

	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

// flightTable knows every flight. All changes to L1 go through it, so that a
// value enters L1 and an invalidation removes it in one order or the other.
type flightTable[K comparable, V any] struct {
	cache *Cache[K, V]

	mu     sync.Mutex
	byID   map[hint.ID]*flight[K, V]
	closed bool
}

// board answers rd from L1, or joins it to a flight, or makes it lead a new one.
func (t *flightTable[K, V]) board(rd *read[K, V], p plan[K, V], ownRun func() *run[K, V]) {
	c := t.cache
	t.mu.Lock()
	defer t.mu.Unlock()
	// A flight may have landed since the caller looked.
	asOf := c.asOf()
	if e := c.resident(&rd.ref); e != nil {
		if now := mono.Now(); e.servable(now, p.stale) && c.fresh(e.since, asOf, now) {
			rd.flight, rd.entry = nil, e
			return
		}
	}
	for f := t.byID[rd.ref.ID]; f != nil && !p.solo; f = f.next {
		if f.ref.Text != rd.ref.Text || !f.takes(p) {
			continue
		}
		now := mono.Now()
		rd.sure = c.current(c.asOf(), now)
		if !f.armed || rd.sure || now < f.began.Add(c.opts.MaxLag) {
			rd.flight, rd.leads, f.shared = f, false, true
			if p.nested {
				f.run.hurry()
			}
			return
		}
	}
	rd.flight, rd.leads = t.addLocked(rd.key, rd.ref, ownRun()), true
	rd.flight.offline = rd.offline || p.solo
}

// await reports whether f ended before ctx did.
func (t *flightTable[K, V]) await(ctx context.Context, f *flight[K, V]) bool {
	if f.landed.Load() {
		return true
	}
	t.mu.Lock()
	if f.done == nil && !f.landed.Load() {
		f.done = make(chan struct{})
	}
	done := f.done
	t.mu.Unlock()
	if done == nil {
		return true
	}
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

func (t *flightTable[K, V]) addLocked(key K, ref store.Key, r *run[K, V]) *flight[K, V] {
	var f *flight[K, V]
	if r != nil {
		f = r.newFlight()
	} else {
		f = new(flight[K, V])
	}
	f.key, f.ref, f.next = key, ref, t.byID[ref.ID]
	t.byID[ref.ID] = f
	return f
}

// add starts a flight for r, or for a Set if r is nil.
func (t *flightTable[K, V]) add(key K, ref store.Key, r *run[K, V]) *flight[K, V] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.addLocked(key, ref, r)
}

// addRefresh has r refresh e, unless another refresh is at it or has just replaced it.
func (t *flightTable[K, V]) addRefresh(key K, ref store.Key, r *run[K, V], e *entry[V]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for f := t.byID[ref.ID]; f != nil; f = f.next {
		if f.refreshing != nil && f.ref.Text == ref.Text {
			return
		}
	}
	if present := t.cache.resident(&ref); present == nil || present == e {
		f := t.addLocked(key, ref, r)
		f.refreshing, f.unwanted = e, e.print
	}
}

// arm marks flights as about to read, from L2 or the loader. Earlier writes are
// in what they will read, so they no longer matter.
func (t *flightTable[K, V]) arm(flights []*flight[K, V]) mono.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, tick := mono.Now(), t.cache.marks.Tick()
	for _, f := range flights {
		f.armed, f.woken, f.began, f.tick = true, false, now, tick
		f.void.Store(false)
	}
	return now
}

// disarm marks flights as holding nothing while they wait.
func (t *flightTable[K, V]) disarm(flights []*flight[K, V]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range flights {
		f.armed = false
		f.void.Store(false)
	}
}

// land ends f with the outcome that has been set on it. Unless a write has
// overtaken f, keep goes into L1. The caller trims L1 afterwards.
func (t *flightTable[K, V]) land(f *flight[K, V], keep *item[V]) {
	c := t.cache
	var size int64
	if c.opts.LocalBytes == 0 {
		keep = nil
	} else if keep != nil {
		e := &keep.Value
		e.tick.Store(uint64(f.tick))
		size = c.sizeOf(&e.value) + int64(e.setKey(&f.ref)+8*cap(e.tags))
	}

	t.mu.Lock()
	t.removeLocked(f)
	if f.run == nil && !f.void.Load() { // what was read during this Set is older than its value
		t.voidLocked(t.byID[f.ref.ID])
	}
	if keep != nil && !f.void.Load() && !t.closed {
		c.l1.Put(uint64(f.ref.ID), keep, size, keep.Value.expires.Add(c.grace(&keep.Value)))
	}
	f.landed.Store(true)
	done := f.done
	t.mu.Unlock()
	if done != nil {
		close(done)
	}
}

func (t *flightTable[K, V]) removeLocked(f *flight[K, V]) {
	switch before := t.byID[f.ref.ID]; {
	case before != f:
		for before.next != f {
			before = before.next
		}
		before.next = f.next
	case f.next != nil:
		t.byID[f.ref.ID] = f.next
	default:
		delete(t.byID, f.ref.ID)
	}
}

// voidLocked applies a write to a chain of flights. The write has also revoked
// the lock that they may be waiting for.
func (t *flightTable[K, V]) voidLocked(chain *flight[K, V]) {
	for f := chain; f != nil; f = f.next {
		f.void.Store(f.armed)
	}
	t.wakeLocked(chain)
}

func (t *flightTable[K, V]) wakeLocked(chain *flight[K, V]) {
	for f := chain; f != nil; f = f.next {
		if f.woken = true; f.run != nil {
			f.run.signal()
		}
	}
}

// drop applies a write of some keys.
func (t *flightTable[K, V]) drop(ids []hint.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		t.voidLocked(t.byID[id])
		t.cache.l1.Delete(uint64(id))
	}
}

// dropAll applies a write of every key.
func (t *flightTable[K, V]) dropAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, chain := range t.byID {
		t.voidLocked(chain)
	}
	if !t.closed {
		t.cache.l1.Clear()
	}
}

func (t *flightTable[K, V]) wake(ids []hint.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		t.wakeLocked(t.byID[id])
	}
}

func (t *flightTable[K, V]) wakeAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, chain := range t.byID {
		t.wakeLocked(chain)
	}
}

// listen readies r to be woken. Most runs never wait.
func (t *flightTable[K, V]) listen(r *run[K, V]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.wake == nil {
		r.wake = make(chan struct{}, 1)
	}
}

// splitWoken parts the flights that have been woken from the rest.
func (t *flightTable[K, V]) splitWoken(flights []*flight[K, V]) (woken, rest []*flight[K, V]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range flights {
		if f.woken {
			woken = append(woken, f)
		} else {
			rest = append(rest, f)
		}
	}
	return woken, rest
}

// close empties L1 for good, so that every later read misses and meets ErrClosed.
func (t *flightTable[K, V]) close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.cache.l1.Close()
}
