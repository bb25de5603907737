// Package watchdog keeps leases alive, and tells a holder that its lease is lost
// before Redis can give it to anyone else. One timer serves all of a client's
// leases, and renewals that are due close together share a call.
package watchdog

import (
	"container/heap"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
)

// ShortestLease leaves room for a few round trips.
const ShortestLease = 10 * time.Millisecond

const (
	maxMargin     = time.Second
	maxRetryPause = 250 * time.Millisecond
	briefRenewal  = 50 * time.Millisecond // by which a short hold has ended
)

// A Watchdog watches leases. It is safe for concurrent use.
type Watchdog struct {
	link *redisx.Executor

	mu       sync.Mutex
	holds    schedule
	timer    *time.Timer
	firesAt  monotime.Time
	closed   bool
	renewing sync.WaitGroup
}

// A Lease is a lease that is being watched.
type Lease struct {
	dog   *Watchdog
	lease time.Duration
	every time.Duration // between renewals
	renew redisx.Op
	lost  func()

	// Under the Watchdog's mutex.
	renewAt monotime.Time
	lostAt  monotime.Time
	index   int // in the schedule; -1 once it has ended
}

// New returns a Watchdog that renews through l.
func New(l *redisx.Executor) *Watchdog {
	w := &Watchdog{link: l, firesAt: monotime.Forever}
	w.timer = time.AfterFunc(time.Hour, w.fire)
	w.timer.Stop()
	return w
}

// Watch keeps up a lease that was asked for at sent. A copy of renew, which replies
// 1 while the lease stands, is sent every third of it; with no Call it is a fixed
// lease. lost must not block. If it is nil, renewal goes on until Redis says no.
func (w *Watchdog) Watch(lease time.Duration, sent monotime.Time, renew redisx.Op, lost func()) *Lease {
	return w.WatchEvery(lease, lease/3, sent, renew, lost)
}

// WatchEvery is Watch with its own time between renewals, which is a third of the lease at most.
func (w *Watchdog) WatchEvery(lease, every time.Duration, sent monotime.Time, renew redisx.Op, lost func()) *Lease {
	h := &Lease{dog: w, lease: lease, every: every, renew: renew, lost: lost, index: -1}
	h.confirm(sent)
	return w.add(h)
}

// WatchBrief is Watch for a lease that Redis has so far granted only for brief. It is renewed
// almost at once.
func (w *Watchdog) WatchBrief(lease, brief time.Duration, sent monotime.Time, renew redisx.Op, lost func()) *Lease {
	return w.add(&Lease{
		dog: w, lease: lease, every: lease / 3, renew: renew, lost: lost, index: -1,
		renewAt: monotime.Now().Add(briefRenewal), lostAt: sent.Add(Usable(brief)),
	})
}

func (w *Watchdog) add(h *Lease) *Lease {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		heap.Push(&w.holds, h)
		w.armLocked()
	}
	if len(w.holds) > 1 {
		w.link.ProbeTopologySoon() // renewals can share a call only on one server
	}
	return h
}

// Usable returns how much of a lease its holder may count on: the rest is a margin
// for clock drift and for a timer that fires late.
func Usable(lease time.Duration) time.Duration { return lease - min(lease/10, maxMargin) }

// confirm notes that Redis granted or renewed the lease some time after sent.
func (h *Lease) confirm(sent monotime.Time) {
	h.renewAt, h.lostAt = monotime.Forever, max(h.lostAt, sent.Add(Usable(h.lease)))
	if h.renew.Call != nil {
		h.renewAt = sent.Add(h.every)
	}
	if h.lost == nil {
		h.lostAt = monotime.Forever
	}
}

// Stop ends the watch, and reports whether the lease stood until now.
func (h *Lease) Stop() bool {
	h.dog.mu.Lock()
	defer h.dog.mu.Unlock()
	if h.index < 0 {
		return false
	}
	heap.Remove(&h.dog.holds, h.index)
	return monotime.Now() < h.lostAt
}

// armLocked never puts the timer off: a firing with nothing to do is cheaper than
// a reset for every Stop.
func (w *Watchdog) armLocked() {
	if len(w.holds) > 0 && w.holds[0].next() < w.firesAt {
		w.firesAt = w.holds[0].next()
		w.timer.Reset(w.firesAt.Sub(monotime.Now()))
	}
}

func (w *Watchdog) fire() {
	var lost []*Lease
	var ops []*redisx.Op
	holdOf := make(map[*redisx.Op]*Lease)

	w.mu.Lock()
	now := monotime.Now()
	for len(w.holds) > 0 {
		h := w.holds[0]
		if h.lostAt <= now {
			lost = append(lost, heap.Pop(&w.holds).(*Lease))
			continue
		}
		if h.renewAt > now.Add(h.every/8) {
			break
		}
		op := h.renew
		ops = append(ops, &op)
		holdOf[&op] = h
		h.renewAt = now.Add(h.every / 2) // again by then, should this one hang
		heap.Fix(&w.holds, 0)
	}
	w.firesAt = monotime.Forever
	w.armLocked()
	for ops := range w.link.ByNode(ops) {
		w.renewing.Go(func() { w.renew(ops, holdOf, now) })
	}
	w.mu.Unlock()
	tell(lost)
}

func (w *Watchdog) renew(ops []*redisx.Op, holdOf map[*redisx.Op]*Lease, sent monotime.Time) {
	w.link.Do(ops...)
	var lost []*Lease
	w.mu.Lock()
	for _, op := range ops {
		switch h := holdOf[op]; {
		case h.index < 0:
		case op.Err != nil:
			h.renewAt = min(h.renewAt, monotime.Now().Add(min(h.every/4, maxRetryPause)))
			heap.Fix(&w.holds, h.index)
		case op.Reply == int64(1):
			h.confirm(sent)
			heap.Fix(&w.holds, h.index)
		default:
			lost = append(lost, heap.Remove(&w.holds, h.index).(*Lease))
		}
	}
	w.armLocked()
	w.mu.Unlock()
	tell(lost)
}

func tell(lost []*Lease) {
	for _, h := range lost {
		if h.lost != nil {
			h.lost()
		}
	}
}

// Close ends every watch without telling its holder.
func (w *Watchdog) Close() {
	w.mu.Lock()
	w.closed = true
	w.timer.Stop()
	for _, h := range w.holds {
		h.index = -1
	}
	w.holds = nil
	w.mu.Unlock()
	w.renewing.Wait()
}

func (h *Lease) next() monotime.Time { return min(h.renewAt, h.lostAt) }

// schedule is a heap of holds by their next event.
type schedule []*Lease

func (s schedule) Len() int           { return len(s) }
func (s schedule) Less(i, j int) bool { return s[i].next() < s[j].next() }

func (s schedule) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].index = i
	s[j].index = j
}

func (s *schedule) Push(x any) {
	x.(*Lease).index = len(*s)
	*s = append(*s, x.(*Lease))
}

func (s *schedule) Pop() any {
	last := len(*s) - 1
	h := (*s)[last]
	(*s)[last], *s, h.index = nil, (*s)[:last], -1
	return h
}
