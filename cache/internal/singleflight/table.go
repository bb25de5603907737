package singleflight

import (
	"context"
	"sync"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
)

// L1 is what a write removes keys from.
type L1 interface {
	Delete(id uint64)
	Clear()
	Close()
}

// A Table has a cache's flights. A value enters L1, and a write removes it, only under the
// Table's mutex. So either the write comes first and overtakes the flight, or it finds the value.
type Table[T any] struct {
	l1 L1

	mu     sync.Mutex
	byID   map[keyid.ID]*Flight[T]
	closed bool
}

// NewTable returns a Table with no flights.
func NewTable[T any](l1 L1) *Table[T] { return &Table[T]{l1: l1, byID: make(map[keyid.ID]*Flight[T])} }

// Join returns nil if inL1 finds key there after all. Else it returns a flight of key that
// suits the caller and is not overtaken, or failing that the one that lead makes. All three
// run under the mutex, so no flight lands between them.
func (t *Table[T]) Join(key Key, inL1 func() bool, suits func(*Flight[T]) bool, lead func() *Flight[T]) (f *Flight[T], leads bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if inL1() {
		return nil, false
	}
	for f := t.byID[key.ID]; f != nil; f = f.next {
		if f.key == key && !f.Invalidated() && suits(f) {
			f.joined = true
			f.callers.Add(1)
			return f, false
		}
	}
	f = lead()
	f.callers.Add(1)
	t.addLocked(key, f)
	return f, true
}

// Any reports whether a flight of key passes a test, which runs under the mutex.
func (t *Table[T]) Any(key Key, test func(*Flight[T]) bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for f := t.byID[key.ID]; f != nil; f = f.next {
		if f.key == key && test(f) {
			return true
		}
	}
	return false
}

// Add starts f, whatever other flights key has.
func (t *Table[T]) Add(key Key, f *Flight[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addLocked(key, f)
}

func (t *Table[T]) addLocked(key Key, f *Flight[T]) {
	f.key = key
	f.next = t.byID[key.ID]
	t.byID[key.ID] = f
}

// BeginRead marks flights as about to read, and returns the time. Earlier writes are in
// what they will read, so those no longer matter.
func (t *Table[T]) BeginRead(flights []*Flight[T]) monotime.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := monotime.Now()
	for _, f := range flights {
		f.reading = true
		f.readSince = now
		f.woken = false
		f.overtaken.Store(false)
	}
	return now
}

// Pause marks flights as holding nothing that a write could overtake, while they wait.
func (t *Table[T]) Pause(flights []*Flight[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range flights {
		f.reading = false
		f.overtaken.Store(false)
	}
}

// Complete ends f. Unless a write has overtaken it, updateL1, which may be nil, runs first.
func (t *Table[T]) Complete(f *Flight[T], updateL1 func()) {
	t.mu.Lock()
	t.removeLocked(f)
	t.landAndUnlock(f, !f.Invalidated(), updateL1)
}

// CompleteSet is Land for the flight of a Set, which its own record does not overtake. It overtakes
// the others of its key: what they have read meanwhile may be older than its value.
func (t *Table[T]) CompleteSet(f *Flight[T], record int64, updateL1 func()) {
	t.mu.Lock()
	t.removeLocked(f)
	stands := !f.Invalidated() || record != invalidation.NoRecord && f.record == record
	if stands {
		overtake(t.byID[f.key.ID], invalidation.NoRecord)
	}
	t.landAndUnlock(f, stands, updateL1)
}

func (t *Table[T]) landAndUnlock(f *Flight[T], stands bool, updateL1 func()) {
	if updateL1 != nil && stands && !t.closed {
		updateL1()
	}
	f.landed.Store(true)
	done := f.done
	t.mu.Unlock()
	if done != nil {
		close(done)
	}
}

func (t *Table[T]) removeLocked(f *Flight[T]) {
	switch before := t.byID[f.key.ID]; {
	case before != f:
		for before.next != f {
			before = before.next
		}
		before.next = f.next
	case f.next != nil:
		t.byID[f.key.ID] = f.next
	default:
		delete(t.byID, f.key.ID)
	}
}

// Await reports whether f landed before ctx ended, and before until.
func (t *Table[T]) Await(ctx context.Context, f *Flight[T], until monotime.Time) bool {
	if f.landed.Load() {
		return true
	}
	t.mu.Lock()
	if f.done == nil && !f.landed.Load() {
		f.done = make(chan struct{})
	}
	done := f.done
	t.mu.Unlock()
	return done == nil || syncx.Await(ctx, done, until)
}

// overtake applies a write to a chain of flights, under the mutex. The write has also
// revoked the lock that they may be waiting for.
func overtake[T any](chain *Flight[T], record int64) {
	for f := chain; f != nil; f = f.next {
		f.overtaken.Store(f.reading)
		if f.writes.Add(1) == 1 {
			f.record = record
		} else if f.record != record {
			f.record = invalidation.NoRecord
		}
	}
	wake(chain)
}

// Drop applies a write of some keys, which is the ledger's record of that number.
func (t *Table[T]) Drop(ids []keyid.ID, record int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		overtake(t.byID[id], record)
		t.l1.Delete(uint64(id))
	}
}

// DropAll applies a write of every key.
func (t *Table[T]) DropAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, chain := range t.byID {
		overtake(chain, invalidation.NoRecord)
	}
	if !t.closed {
		t.l1.Clear()
	}
}

// Close empties L1 for good.
func (t *Table[T]) Close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.l1.Close()
}
