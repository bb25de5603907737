// Package watchdog renews the leases of a cache or lock client. A lease is one time-limited hold of
// a lock, a permit or a read right. If a lease cannot be renewed, the watchdog notifies its holder
// before Redis can give it to anyone else. One timer serves all of a client's leases, and renewals
// that are due close together share a call.
package watchdog

import (
	"container/heap"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
)

// ShortestLease is the shortest lease that users may configure. It allows a few round trips.
const ShortestLease = 10 * time.Millisecond

const (
	maxMargin     = time.Second
	maxRetryPause = 250 * time.Millisecond
)

// A Watchdog watches leases. It is safe for concurrent use.
type Watchdog struct {
	exec *redisx.Executor

	mu       sync.Mutex
	leases   schedule
	timer    *time.Timer
	firesAt  monotime.Time
	closed   bool
	renewing sync.WaitGroup
}

// A Lease is a lease that a Watchdog is watching.
type Lease struct {
	watchdog *Watchdog
	ttl      time.Duration
	interval time.Duration // This is the time between renewals.
	renew    redisx.Op
	onLost   func()

	// The Watchdog's mutex guards these fields.
	renewAt monotime.Time
	lostAt  monotime.Time
	index   int // This is the position in the schedule, or unwatched.
}

const unwatched = -1

// New returns a Watchdog that sends its renewals through exec.
func New(exec *redisx.Executor) *Watchdog {
	w := &Watchdog{exec: exec, firesAt: monotime.Forever}
	w.timer = time.AfterFunc(time.Hour, w.fire)
	w.timer.Stop()
	return w
}

// Watch watches a lease of length ttl, which was requested at sent. Every third of ttl it sends a
// copy of renew, which must reply 1 while the lease is held. If renew has no Call, the lease is not
// renewed. onLost is called once if the lease is lost, and must not block. If onLost is nil,
// renewals go on past the expiry, until Redis replies that the lease is gone.
func (w *Watchdog) Watch(ttl time.Duration, sent monotime.Time, renew redisx.Op, onLost func()) *Lease {
	return w.WatchEvery(ttl, ttl/3, sent, renew, onLost)
}

// WatchEvery is Watch with a given interval between renewals, of at most a third of ttl.
func (w *Watchdog) WatchEvery(ttl, interval time.Duration, sent monotime.Time, renew redisx.Op, onLost func()) *Lease {
	l := &Lease{watchdog: w, ttl: ttl, interval: interval, renew: renew, onLost: onLost, index: unwatched}
	l.confirm(sent)

	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		heap.Push(&w.leases, l)
		w.armLocked()
	}
	if len(w.leases) > 1 {
		w.exec.ProbeTopologySoon() // Renewals can share a script run only on one server.
	}
	return l
}

// Usable returns how much of a lease its holder may count on. The remainder is a margin for clock
// drift and for a timer that fires late.
func Usable(lease time.Duration) time.Duration { return lease - min(lease/10, maxMargin) }

// confirm records that Redis started or renewed the lease some time after sent.
func (l *Lease) confirm(sent monotime.Time) {
	l.renewAt = monotime.Forever
	if l.renew.Call != nil {
		l.renewAt = sent.Add(l.interval)
	}
	l.lostAt = max(l.lostAt, sent.Add(Usable(l.ttl)))
	if l.onLost == nil {
		l.lostAt = monotime.Forever
	}
}

// Stop stops watching the lease, and reports whether it was held until now.
func (l *Lease) Stop() bool {
	l.watchdog.mu.Lock()
	defer l.watchdog.mu.Unlock()
	if l.index == unwatched {
		return false
	}
	heap.Remove(&l.watchdog.leases, l.index)
	return monotime.Now() < l.lostAt
}

// armLocked brings the timer forward to the next event. It never postpones the timer, because
// firing with nothing to do is cheaper than a reset for every Stop.
func (w *Watchdog) armLocked() {
	if len(w.leases) > 0 && w.leases[0].nextEvent() < w.firesAt {
		w.firesAt = w.leases[0].nextEvent()
		w.timer.Reset(w.firesAt.Sub(monotime.Now()))
	}
}

// fire reports the leases whose time has run out, and sends the renewals that are due.
func (w *Watchdog) fire() {
	var lost []*Lease
	var ops []*redisx.Op
	leaseOf := make(map[*redisx.Op]*Lease)

	w.mu.Lock()
	now := monotime.Now()
	for len(w.leases) > 0 {
		l := w.leases[0]
		if l.lostAt <= now {
			lost = append(lost, heap.Pop(&w.leases).(*Lease))
			continue
		}
		if l.renewAt > now.Add(l.interval/8) { // A renewal may go a little early, to share a call.
			break
		}
		op := l.renew
		ops = append(ops, &op)
		leaseOf[&op] = l
		l.renewAt = now.Add(l.interval / 2) // If this renewal hangs, another is sent then.
		heap.Fix(&w.leases, 0)
	}
	w.firesAt = monotime.Forever
	w.armLocked()

	for ops := range w.exec.ByNode(ops) {
		w.renewing.Go(func() { w.renew(ops, leaseOf, now) })
	}
	w.mu.Unlock()
	notifyLost(lost)
}

// renew runs the renewals for one node, and applies their replies.
func (w *Watchdog) renew(ops []*redisx.Op, leaseOf map[*redisx.Op]*Lease, sent monotime.Time) {
	w.exec.Do(ops...)

	var lost []*Lease
	w.mu.Lock()
	for _, op := range ops {
		switch l := leaseOf[op]; {
		case l.index == unwatched: // The lease was stopped or lost in the meantime.
		case op.Err != nil:
			l.renewAt = min(l.renewAt, monotime.Now().Add(min(l.interval/4, maxRetryPause)))
			heap.Fix(&w.leases, l.index)
		case op.Reply == int64(1):
			l.confirm(sent)
			heap.Fix(&w.leases, l.index)
		default:
			lost = append(lost, heap.Remove(&w.leases, l.index).(*Lease))
		}
	}
	w.armLocked()
	w.mu.Unlock()
	notifyLost(lost)
}

func notifyLost(lost []*Lease) {
	for _, l := range lost {
		if l.onLost != nil {
			l.onLost()
		}
	}
}

// Close stops watching all leases, without notifying their holders. It waits for the renewals in
// flight.
func (w *Watchdog) Close() {
	w.mu.Lock()
	w.closed = true
	w.timer.Stop()
	for _, l := range w.leases {
		l.index = unwatched
	}
	w.leases = nil
	w.mu.Unlock()
	w.renewing.Wait()
}

func (l *Lease) nextEvent() monotime.Time { return min(l.renewAt, l.lostAt) }

// A schedule is a heap of leases, ordered by their next event.
type schedule []*Lease

func (s schedule) Len() int           { return len(s) }
func (s schedule) Less(i, j int) bool { return s[i].nextEvent() < s[j].nextEvent() }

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
	l := (*s)[last]
	l.index = unwatched
	(*s)[last] = nil
	*s = (*s)[:last]
	return l
}
