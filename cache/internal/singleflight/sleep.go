package singleflight

import (
	"context"
	"time"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/keys/keyid"
)

// Sleep pauses flights, which share a Waker, until some have been woken since they last
// began to read. After limit all count as woken, and after the end of ctx none.
func (t *Table[T]) Sleep(ctx context.Context, flights []*Flight[T], limit time.Duration) (woken, rest []*Flight[T]) {
	t.Pause(flights)
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for {
		woken, rest, wake := t.sortOut(flights)
		if len(woken) > 0 {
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

func (t *Table[T]) sortOut(flights []*Flight[T]) (woken, rest []*Flight[T], wake <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range flights {
		if f.woken {
			woken = append(woken, f)
		} else {
			rest = append(rest, f)
		}
	}
	w := flights[0].Waker
	if w.wake == nil {
		w.wake = make(chan struct{}, 1)
	}
	return woken, rest, w.wake
}

// Wake wakes the flights of keys whose load locks may be free.
func (t *Table[T]) Wake(ids []keyid.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		wake(t.byID[id])
	}
}

// WakeAll wakes every flight.
func (t *Table[T]) WakeAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, chain := range t.byID {
		wake(chain)
	}
}

// wake is called under the mutex.
func wake[T any](chain *Flight[T]) {
	for f := chain; f != nil; f = f.next {
		f.woken = true
		if f.Waker != nil {
			syncx.TrySend(f.Waker.wake)
		}
	}
}
