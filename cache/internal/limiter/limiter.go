// Package limiter bounds how many loads of one cache run at once, and sheds the loads that nobody
// could wait for. The cache makes a Request for each miss, and calls the loader once the Request
// has a Permit. Read request.go first, and then queue.go, which holds the policy:
//
//   - Requests that find no free permit are served first in, first out. One is shed only when its
//     load could no longer end before its deadline, going by recent load times (latency.go).
//   - If the queue keeps growing, the limiter is overloaded (overload.go). It then serves last in,
//     first out, because the newest callers have the most time left, and sheds the oldest.
//   - A loader that reads a cache makes a nested request. Nested requests queue like any other,
//     unless that could deadlock, in which case they need no permit (nesting.go).
//   - When the database is overloaded, package adaptive lowers the limit (throttle.go).
//   - With MaxFleetLoads, a load also needs one of the permits that all instances share in Redis.
//     Package fleetlimit fetches those, and this queue decides who gets each one (fleet.go).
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
	unlimited = math.MaxInt

	// Refreshes may use a quarter of the permits. If loads are unlimited, maxRefreshes applies.
	permitsPerRefresh = 4
	maxRefreshes      = 32
)

// These errors say why a Request got no permit.
var (
	ErrShed     = errors.New("the load was shed")
	ErrUnwanted = errors.New("nobody waits for the load any more")
)

// A Limiter holds the permits for one cache's loads, and the queue for them. It is safe for
// concurrent use.
type Limiter struct {
	ceiling     int
	refreshes   chan struct{} // refreshes is a semaphore.
	notifyFleet func()        // notifyFleet is nil without a fleet limit.
	releaseLoad func()        // releaseLoad is release, bound once so that a permit allocates nothing.
	nesting

	mu           sync.Mutex
	limit        int // limit is ceiling, unless the Limiter is throttled.
	running      int
	fleetLimited bool
	// Both queues hold *waiter, oldest first. Requests that continue a batch have their own.
	queue, batchQueue list.List
	// full means that the queued requests have found every permit taken. While it is false, they
	// only wait for the fleet's reply, and are not shed to meet their callers' deadlines.
	full     bool
	onFull   func()
	throttle throttle
	overload overloadDetector
	latency  latencyEstimate
}

// New returns a Limiter with limit permits, or with no limit if limit is not positive.
func New(limit int) *Limiter {
	l := &Limiter{ceiling: unlimited, refreshes: make(chan struct{}, maxRefreshes)}
	if limit > 0 {
		l.ceiling = limit
		l.refreshes = make(chan struct{}, max(1, limit/permitsPerRefresh))
	}
	l.limit = l.ceiling
	l.releaseLoad = l.release
	return l
}

// A Permit is the right to run one load or refresh, until Release. The zero Permit holds nothing.
type Permit struct{ release func() }

// Held reports whether p holds a permit. A load that is exempt from the limit runs without one.
func (p *Permit) Held() bool { return p.release != nil }

// Release returns the permit, if it is held.
func (p *Permit) Release() {
	if p.release != nil {
		p.release()
		p.release = nil
	}
}

// TryRefresh returns a permit to start one more background refresh, unless too many are running.
// The refresh still needs a load permit, like any other load.
func (l *Limiter) TryRefresh() (_ Permit, ok bool) {
	if !syncx.TrySend(l.refreshes) {
		return Permit{}, false
	}
	return Permit{func() { <-l.refreshes }}, true
}

// WhenFull lets an optional load, such as an audit, give up its permit to a caller's load. Until
// stop is called, the Limiter calls yield, with its mutex held, whenever requests find every permit
// taken. Only one yield function may be registered at a time.
func (l *Limiter) WhenFull(yield func()) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onFull = yield
	if l.full {
		yield()
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.onFull = nil
	}
}

// Observe records how long a load took, from getting its permit to answering its callers.
func (l *Limiter) Observe(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latency.samples[l.latency.next] = latencySample{took, monotime.Now()}
	l.latency.next = (l.latency.next + 1) % latencySamples
}

func (l *Limiter) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running--
	if l.queuedLocked() == 0 {
		l.overload.reset() // An idle permit shows that there is no overload.
		return
	}
	l.dispatchLocked()
}
