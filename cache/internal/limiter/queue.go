package limiter

import (
	"container/list"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
)

const (
	maxQueued = 100_000

	// In an overload, each new request sheds up to maxShedPerArrival of the oldest, if they have
	// waited for shedAfter. The newest requests may wait longer, so that no permit falls idle:
	// one for each running load, and at least minKept.
	maxShedPerArrival = 4
	shedAfter         = 100 * time.Millisecond
	minKept           = 8

	// maxBackgroundWait is how long a Background request waits for a fleet permit.
	maxBackgroundWait = 500 * time.Millisecond
)

// A waiter is a Request's place in the queue, for one call of Wait. The Limiter's mutex guards it.
type waiter struct {
	request *Request
	since   monotime.Time
	timeout monotime.Time
	queue   *list.List
	element *list.Element
	wake    chan struct{}

	// The outcome is set when the waiter leaves the queue.
	permit Permit
	err    error
}

func (l *Limiter) queuedLocked() int { return l.queue.Len() + l.batchQueue.Len() }

// enqueue adds w to the queue, and reports false if w is shed instead.
func (l *Limiter) enqueue(w *waiter) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := w.request
	busy := l.queuedLocked() > 0 || l.running >= l.limit
	if l.queuedLocked() >= maxQueued || r.Background && busy {
		return false
	}

	// A new queue must not be judged by a slow period that has ended.
	if l.fleetLimited {
		l.latency.cutoff = w.since.Add(-fleetLatencyMemory)
	} else if l.overload.isReset() {
		l.latency.cutoff = w.since.Add(-latencyMemory)
	}

	w.queue = &l.queue
	if r.ContinuesBatch {
		w.queue = &l.batchQueue
	}
	w.element = w.queue.PushBack(w)
	r.waiter = w
	r.everQueued.Store(true)

	longestWait := w.since.Sub(l.oldestLocked().since)
	l.overload.arrived(w.since, r.Began, l.queuedLocked(), max(l.running, 1), longestWait)
	l.shedOldestLocked(w.since)
	l.dispatchLocked()
	return true
}

// shedOldestLocked sheds the requests that have waited too long, if there is an overload.
func (l *Limiter) shedOldestLocked(now monotime.Time) {
	for range maxShedPerArrival {
		if !l.full || !l.overloadedLocked(now) || l.queue.Len() <= 1 {
			return
		}
		maxWait := shedAfter
		if l.queue.Len() <= max(l.running, minKept) {
			maxWait = max(longWait, 2*l.latency.typical())
		}
		if oldest := l.queue.Front().Value.(*waiter); now.Sub(oldest.since) >= maxWait {
			l.dequeueLocked(oldest, ErrShed)
		}
	}
}

// dispatchLocked grants the free permits to waiters, or requests permits from the fleet.
func (l *Limiter) dispatchLocked() {
	if l.fleetLimited {
		l.notifyFleet()
		if l.running >= l.limit {
			l.markFullLocked()
		}
		return
	}
	for l.grantLocked(l.releaseLoad) {
	}
	l.markFullLocked()
}

// markFullLocked records that the queued requests, if any, must wait for a load to end. It wakes
// them, because their callers' deadlines apply from here on.
func (l *Limiter) markFullLocked() {
	if l.full || l.queuedLocked() == 0 {
		return
	}
	l.full = true
	if l.onFull != nil {
		l.onFull()
	}
	l.wakeAllLocked()
}

func (l *Limiter) wakeAllLocked() {
	for _, queue := range []*list.List{&l.queue, &l.batchQueue} {
		for e := queue.Front(); e != nil; e = e.Next() {
			syncx.TrySend(e.Value.(*waiter).wake)
		}
	}
}

// grantLocked gives a free permit to the next waiter that still has time to use it, and reports
// whether it did. Releasing the permit calls release.
func (l *Limiter) grantLocked(release func()) bool {
	now := monotime.Now()
	for l.running < l.limit && l.queuedLocked() > 0 {
		w := l.nextLocked(now)
		if now >= l.latestStartLocked(w) {
			l.dequeueLocked(w, ErrShed)
			continue
		}
		l.running++
		w.permit = Permit{release}
		l.overload.granted()
		if !l.full {
			l.overload.reset()
		}
		l.dequeueLocked(w, nil)
		return true
	}
	return false
}

// nextLocked returns the waiter whose turn it is. In an overload, a batch that has begun comes
// first, because shedding it would waste the parts that it has loaded.
func (l *Limiter) nextLocked(now monotime.Time) *waiter {
	switch {
	case !l.overloadedLocked(now):
		return l.oldestLocked()
	case l.batchQueue.Len() > 0:
		return l.batchQueue.Front().Value.(*waiter)
	}
	return l.queue.Back().Value.(*waiter)
}

func (l *Limiter) oldestLocked() (oldest *waiter) {
	for _, e := range []*list.Element{l.queue.Front(), l.batchQueue.Front()} {
		if e != nil && (oldest == nil || e.Value.(*waiter).since < oldest.since) {
			oldest = e.Value.(*waiter)
		}
	}
	return oldest
}

// latestStartLocked returns the time after which w's load would end too late for all its callers.
func (l *Limiter) latestStartLocked(w *waiter) monotime.Time {
	if !l.full {
		return w.timeout
	}
	deadline := min(w.timeout, w.request.Deadline())
	latest := deadline.Add(-l.latency.reserve(deadline.Sub(w.since)))
	if l.throttle.on && !w.request.ContinuesBatch {
		return min(latest, w.since.Add(l.throttle.maxWait))
	}
	return latest
}

// recheck takes w out of the queue if it has a reason to leave, and otherwise returns how much
// longer it may wait. ctxErr is why the wait was cancelled, if it was.
func (l *Limiter) recheck(w *waiter, ctxErr error, wanted bool) (left time.Duration, queued bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.request.waiter != w {
		return 0, false
	}
	latestStart := l.latestStartLocked(w)
	if w.request.Background {
		latestStart = min(latestStart, w.since.Add(maxBackgroundWait))
	}
	left = latestStart.Sub(monotime.Now())

	switch {
	case ctxErr != nil || w.request.isExempt():
		l.dequeueLocked(w, ctxErr)
	case !wanted && l.full:
		l.dequeueLocked(w, ErrUnwanted)
	case left <= 0:
		l.dequeueLocked(w, ErrShed)
	default:
		return left, true
	}
	return 0, false
}

// dequeueLocked ends w's wait with err. A nil err means that its request may load.
func (l *Limiter) dequeueLocked(w *waiter, err error) {
	w.queue.Remove(w.element)
	w.request.waiter = nil
	w.request.delayed = l.full
	w.err = err
	l.full = l.full && l.queuedLocked() > 0
	if err != nil && !w.request.Background {
		l.overload.dropped(w.request.KeyID, monotime.Now())
	}
	syncx.TrySend(w.wake)
}

func (l *Limiter) overloadedLocked(now monotime.Time) bool {
	return l.throttle.on || l.overload.check(now, &l.latency)
}
