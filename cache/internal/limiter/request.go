package limiter

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
)

// A Request asks the Limiter for one load permit. One goroutine owns it. Only AddCaller, Deadline,
// CallerLeft and SetParent are safe to call from others.
type Request struct {
	Limiter *Limiter
	// KeyID is equal for requests that would load the same key.
	KeyID uint64
	// Began is when the read began. It is 0 with ContinuesBatch, which adds nothing to the backlog.
	Began monotime.Time
	// ContinuesBatch marks a later part of a batch, which is not shed to make way for new requests.
	ContinuesBatch bool
	// Background marks a load that no caller waits for. It never queues behind another request.
	Background bool
	// Waited is the total time that the request has spent in the queue.
	Waited time.Duration
	Permit

	deadline   monotime.Atomic
	everQueued atomic.Bool // Until everQueued is set, AddCaller skips the mutex.
	exempt     atomic.Bool
	// cyclesSeen is 0 unless the request is nested. Then it is 1 more than the Limiter's count of
	// cycles was when the request became nested.
	cyclesSeen atomic.Uint32

	// The Limiter's mutex guards these fields.
	waiter  *waiter // waiter is nil unless the request is in the queue.
	delayed bool    // delayed means that the Limiter was full when the last wait ended.
}

// TryAcquire reports whether the request may load now, and takes a permit if it needs one.
func (r *Request) TryAcquire() bool { return r.tryAcquire(false) }

// TryAcquireLocally is TryAcquire without the fleet limit, for a request that has just failed to
// reach Redis.
func (r *Request) TryAcquireLocally() bool { return r.tryAcquire(true) }

func (r *Request) tryAcquire(ignoreFleet bool) bool {
	l := r.Limiter
	noLimit := l.ceiling == unlimited && l.notifyFleet == nil
	if r.release != nil || noLimit || r.isExempt() {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running < l.limit && (!l.fleetLimited || ignoreFleet) {
		l.running++
		r.release = l.releaseLoad
	}
	return r.release != nil
}

// Wait queues the request, after TryAcquire has failed, until it may load. It returns ErrShed if
// the load could not end before Deadline, or within timeout less the time already Waited. It
// returns ErrUnwanted if wanted reports false, which is checked at first and after each CallerLeft.
// If ctx ends, it returns the cause.
//
// delayed is false if the request only waited for the fleet to send a permit that was free.
func (r *Request) Wait(ctx context.Context, timeout time.Duration, wanted func() bool) (delayed bool, err error) {
	began := monotime.Now()
	w := &waiter{request: r, since: began, timeout: began.Add(timeout - r.Waited), wake: make(chan struct{}, 1)}
	if !r.Limiter.enqueue(w) {
		return true, ErrShed
	}

	timer := time.NewTimer(timeout)
	defer timer.Stop()
	for {
		left, queued := r.Limiter.recheck(w, context.Cause(ctx), wanted())
		if !queued {
			r.Permit = w.permit
			r.Waited += monotime.Now().Sub(began)
			return r.delayed, w.err
		}
		if r.isNested() {
			left = min(left, nestedRecheckInterval)
		}
		timer.Reset(left)
		select {
		case <-w.wake:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}

// AddCaller records one more caller, which waits for the load until deadline. In an overload the
// request then counts as the newest, so a key that many callers want is among the first to load.
func (r *Request) AddCaller(deadline monotime.Time) {
	for {
		latest := r.deadline.Load()
		if deadline <= latest || r.deadline.CompareAndSwap(latest, deadline) {
			break
		}
	}
	if !r.everQueued.Load() {
		return
	}

	l := r.Limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	now := monotime.Now()
	if w := r.waiter; w != nil && !r.ContinuesBatch && l.overloadedLocked(now) {
		w.since = now
		w.queue.MoveToBack(w.element)
	}
}

// Deadline returns the latest of the callers' deadlines.
func (r *Request) Deadline() monotime.Time { return r.deadline.Load() }

// CallerLeft records that one of the request's keys has lost its last caller.
func (r *Request) CallerLeft() {
	l := r.Limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.waiter != nil {
		syncx.TrySend(r.waiter.wake)
	} else if r.delayed {
		// For callers without a deadline, leaving is the only sign that the queue was too slow.
		l.overload.dropped(r.KeyID, monotime.Now())
	}
}

// TakePermit moves the permit, if there is one, out of the request, so that a load can keep it.
func (r *Request) TakePermit() Permit {
	permit := r.Permit
	r.Permit = Permit{}
	return permit
}
