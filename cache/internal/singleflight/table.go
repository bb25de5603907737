package singleflight

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
)

// L1 is the store that a Table removes written keys from.
type L1 interface {
	Delete(id uint64)
	Clear()
	Close()
}

// A Table holds a cache's flights. A value enters L1, and a write removes it, only under the
// Table's mutex. So a write that races with a flight either comes first and invalidates the flight,
// or comes second and finds the value in L1.
type Table[F Flight[F]] struct {
	l1 L1

	mu     sync.Mutex
	byID   map[keyid.ID]F
	closed bool
}

// NewTable returns a Table with no flights.
func NewTable[F Flight[F]](l1 L1) *Table[F] {
	return &Table[F]{l1: l1, byID: make(map[keyid.ID]F)}
}

// Join finds a flight for a caller that has missed key in L1. It returns nil if inL1 finds the key
// there after all. Otherwise it joins a flight that is not invalidated and that canJoin accepts, or
// else starts the flight that lead makes. All three functions run under the mutex, so no flight
// can complete between them.
func (t *Table[F]) Join(key Key, inL1 func() bool, canJoin func(F) bool, lead func() F) (f F, leads bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if inL1() {
		return f, false
	}
	for f, s := range t.flightsLocked(key.ID) {
		if s.key == key && !s.Invalidated() && canJoin(f) {
			s.joined = true
			s.callers.Add(1)
			return f, false
		}
	}
	f = lead()
	f.state().callers.Add(1)
	t.addLocked(key, f)
	return f, true
}

// Any reports whether a flight of key passes test, which runs under the mutex.
func (t *Table[F]) Any(key Key, test func(F) bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for f, s := range t.flightsLocked(key.ID) {
		if s.key == key && test(f) {
			return true
		}
	}
	return false
}

// Add starts f, even if key has other flights.
func (t *Table[F]) Add(key Key, f F) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addLocked(key, f)
}

// BeginRead marks flights as about to read from L2 or the loader, and returns the time. That read
// will reflect all earlier writes, so only later ones invalidate the flights.
func (t *Table[F]) BeginRead(flights []F) monotime.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := monotime.Now()
	for _, f := range flights {
		s := f.state()
		s.reading = true
		s.readBegan = now
		s.woken = false
		s.invalidated.Store(false)
	}
	return now
}

// Pause marks flights as not reading. They hold no value then, so no write invalidates them.
func (t *Table[F]) Pause(flights []F) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range flights {
		f.state().reading = false
		f.state().invalidated.Store(false)
	}
}

// Complete ends f and wakes its callers. Unless f is invalidated, it first calls updateL1, which
// may be nil.
func (t *Table[F]) Complete(f F, updateL1 func()) {
	s := f.state()
	t.mu.Lock()
	t.removeLocked(f)
	t.completeAndUnlock(s, !s.Invalidated(), updateL1)
}

// CompleteSet is Complete for the flight of a Set, which is not invalidated by its own log record.
// It invalidates the key's other flights, because what they have read may be older than the Set.
func (t *Table[F]) CompleteSet(f F, record int64, updateL1 func()) {
	s := f.state()
	t.mu.Lock()
	t.removeLocked(f)
	sawOnlyOwnRecord := record != invalidation.NoRecord && s.record == record
	valid := !s.Invalidated() || sawOnlyOwnRecord
	if valid {
		t.invalidateLocked(s.key.ID, invalidation.NoRecord)
	}
	t.completeAndUnlock(s, valid, updateL1)
}

func (t *Table[F]) completeAndUnlock(s *State[F], valid bool, updateL1 func()) {
	if updateL1 != nil && valid && !t.closed {
		updateL1()
	}
	s.completed.Store(true)
	done := s.done
	t.mu.Unlock()
	if done != nil {
		close(done)
	}
}

// Await waits for f, and reports whether it completed before ctx ended and before until.
func (t *Table[F]) Await(ctx context.Context, f F, until monotime.Time) bool {
	s := f.state()
	if s.Completed() {
		return true
	}
	t.mu.Lock()
	if s.done == nil && !s.Completed() {
		s.done = make(chan struct{})
	}
	done := s.done
	t.mu.Unlock()
	return done == nil || syncx.Await(ctx, done, until)
}

// Drop applies a write of some keys: it invalidates their flights and removes them from L1. record
// is the sequence number of the write's log record, or invalidation.NoRecord.
func (t *Table[F]) Drop(ids []keyid.ID, record int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		for _, s := range t.flightsLocked(id) {
			s.droppedAt.Store(monotime.Now())
		}
		t.invalidateLocked(id, record)
		t.l1.Delete(uint64(id))
	}
}

// DropAll applies a write of every key.
func (t *Table[F]) DropAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id := range t.byID {
		t.invalidateLocked(id, invalidation.NoRecord)
	}
	if !t.closed {
		t.l1.Clear()
	}
}

// invalidateLocked applies a write to the flights of one ID. It also wakes them, because the write
// has revoked any load lock that they are waiting for.
func (t *Table[F]) invalidateLocked(id keyid.ID, record int64) {
	for _, s := range t.flightsLocked(id) {
		s.invalidated.Store(s.reading)
		if s.writes.Add(1) == 1 {
			s.record = record
		} else if s.record != record {
			s.record = invalidation.NoRecord
		}
	}
	t.wakeLocked(id)
}

// Close empties L1, and lets no more values into it.
func (t *Table[F]) Close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.l1.Close()
}

// flightsLocked yields the flights of one ID, the newest first.
func (t *Table[F]) flightsLocked(id keyid.ID) iter.Seq2[F, *State[F]] {
	return func(yield func(F, *State[F]) bool) {
		var none F
		for f := t.byID[id]; f != none && yield(f, f.state()); {
			f = f.state().next
		}
	}
}

func (t *Table[F]) addLocked(key Key, f F) {
	s := f.state()
	s.key = key
	s.next = t.byID[key.ID]
	t.byID[key.ID] = f
}

func (t *Table[F]) removeLocked(f F) {
	var none F
	s := f.state()
	switch previous := t.byID[s.key.ID]; {
	case previous != f:
		for previous.state().next != f {
			previous = previous.state().next
		}
		previous.state().next = s.next
	case s.next != none:
		t.byID[s.key.ID] = s.next
	default:
		delete(t.byID, s.key.ID)
	}
}

// WaitForWake pauses flights until at least one has been woken. A wake-up counts from the flight's
// last BeginRead, so none is lost between a fetch and this call. After limit all flights count as
// woken. If ctx ends first, none does.
func (t *Table[F]) WaitForWake(ctx context.Context, flights []F, limit time.Duration) (woken, rest []F) {
	t.Pause(flights)
	timer := time.NewTimer(limit)
	defer timer.Stop()
	wake := make(chan struct{}, 1)
	for {
		if woken, rest = t.partitionByWoken(flights, wake); len(woken) > 0 {
			return woken, rest
		}
		select {
		case <-wake:
		case <-timer.C:
			return flights, nil
		case <-ctx.Done():
			return nil, flights
		}
	}
}

// partitionByWoken also has later wake-ups of flights signal on wake.
func (t *Table[F]) partitionByWoken(flights []F, wake chan struct{}) (woken, rest []F) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range flights {
		f.state().wake = wake
		if f.state().woken {
			woken = append(woken, f)
		} else {
			rest = append(rest, f)
		}
	}
	return woken, rest
}

// Wake wakes the flights of keys whose load locks may have been released.
func (t *Table[F]) Wake(ids []keyid.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		t.wakeLocked(id)
	}
}

// WakeAll wakes every flight.
func (t *Table[F]) WakeAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id := range t.byID {
		t.wakeLocked(id)
	}
}

func (t *Table[F]) wakeLocked(id keyid.ID) {
	for _, s := range t.flightsLocked(id) {
		s.woken = true
		syncx.TrySend(s.wake)
	}
}
