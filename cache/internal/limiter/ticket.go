package limiter

import (
	"container/list"
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
)

// yieldAfter is how long a Ticket that Yields waits for the fleet's leave.
const yieldAfter = 500 * time.Millisecond

// A Request is one goroutine's standing at a Gate. Others may call Join, Until, Deserted and Under
// alone.
type Request struct {
	Limiter        *Limiter
	KeyID          uint64        // the same for Tickets that would load the same
	Began          monotime.Time // when its read did; 0 if it Continues, as that adds nothing to the backlog
	ContinuesBatch bool          // it is for a later part of a batch, which an overload does not push out
	Background     bool          // it is for a refresh, which never queues behind a caller's load
	Waited         time.Duration // in the queue, in all
	Permit

	exempt  atomic.Bool
	circles atomic.Uint32 // 0 unless a loader waits for it; else 1 more than the Gate's at that time
	until   atomic.Int64  // a mono.Time: the last deadline of its callers
	queued  atomic.Bool   // ever

	// Under the Gate's mutex.
	waiter  *waiter // while it is in the queue
	delayed bool    // its last wait was for lack of a place
}

// A waiter is a Ticket's time in the queue. It is under the Gate's mutex.
type waiter struct {
	ticket  *Request
	since   monotime.Time
	timeout monotime.Time
	in      *list.List
	element *list.Element
	changed chan struct{}

	// The outcome.
	place Permit
	err   error
}

// TryAcquire reports whether the holder may load now, and takes a place if that needs one.
func (t *Request) TryAcquire() bool { return t.try(false) }

// TryAcquireLocally is Try for a holder that has just found the fleet out of reach.
func (t *Request) TryAcquireLocally() bool { return t.try(true) }

func (t *Request) try(withoutFleet bool) bool {
	g := t.Limiter
	if t.free != nil || g.places == math.MaxInt && g.askFleet == nil || t.isExempt() {
		return true
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running < g.places && (!g.rationed || withoutFleet) {
		g.running++
		t.free = g.free
	}
	return t.free != nil
}

// Wait queues, after a Try that failed, until the holder may load. The load must be able to end
// within limit, less what has been Waited, and before its callers' last deadline. wanted is asked
// at first, and after each call of Deserted. After the end of ctx, Wait returns that cause.
// Unless it was delayed, the holder has only waited for a free place of the fleet's to arrive.
func (t *Request) Wait(ctx context.Context, limit time.Duration, wanted func() bool) (delayed bool, err error) {
	g, began := t.Limiter, monotime.Now()
	w := &waiter{ticket: t, since: began, timeout: began.Add(limit - t.Waited), changed: make(chan struct{}, 1)}
	if !g.enter(w) {
		return true, ErrShed
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for {
		left, waiting := g.review(w, context.Cause(ctx), wanted())
		if !waiting {
			t.Permit, t.Waited = w.place, t.Waited+monotime.Now().Sub(began)
			return t.delayed, w.err
		}
		if t.nested() {
			left = min(left, nestedReview)
		}
		timer.Reset(left)
		select {
		case <-w.changed:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}

// enter puts w in the queue, if it may wait there.
func (g *Limiter) enter(w *waiter) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.queuedLocked() >= maxQueued || w.ticket.Background && (g.queuedLocked() > 0 || g.running >= g.places) {
		return false
	}
	w.ticket.queued.Store(true)
	g.enqueueLocked(w)
	return true
}

// review takes w out of the queue if there is a reason, and else returns how long it may stay.
func (g *Limiter) review(w *waiter, stopped error, wanted bool) (left time.Duration, waiting bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if w.ticket.waiter != w {
		return 0, false
	}
	lastChance := g.lastChanceLocked(w)
	if w.ticket.Background {
		lastChance = min(lastChance, w.since.Add(yieldAfter))
	}
	switch left = lastChance.Sub(monotime.Now()); {
	case stopped != nil || w.ticket.isExempt():
		g.settleLocked(w, stopped)
	case !wanted && g.full:
		g.settleLocked(w, ErrUnwanted)
	case left <= 0:
		g.settleLocked(w, ErrShed)
	default:
		return left, true
	}
	return 0, false
}

// AddWaiter adds a caller, who waits until then. In an overload the Ticket counts as new again, so
// a key that many want is among the first to load.
func (t *Request) AddWaiter(until monotime.Time) {
	for last := t.until.Load(); int64(until) > last && !t.until.CompareAndSwap(last, int64(until)); {
		last = t.until.Load()
	}
	if !t.queued.Load() {
		return
	}
	g := t.Limiter
	g.mu.Lock()
	defer g.mu.Unlock()
	if now, w := monotime.Now(), t.waiter; w != nil && !t.ContinuesBatch && g.pressure.overloaded(now, &g.pace) {
		w.since = now
		w.in.MoveToBack(w.element)
	}
}

// Deadline returns the last deadline of its callers.
func (t *Request) Deadline() monotime.Time { return monotime.Time(t.until.Load()) }

// WaiterLeft says that all the callers of one of its keys have left.
func (t *Request) WaiterLeft() {
	if !t.queued.Load() {
		return
	}
	g := t.Limiter
	g.mu.Lock()
	defer g.mu.Unlock()
	if t.waiter != nil {
		syncx.TrySend(t.waiter.changed)
		return
	}
	// Callers without a deadline show in no other way that the queue took too much of their time.
	if t.delayed {
		g.pressure.lose(t.KeyID, monotime.Now())
	}
}

// TakePermit returns the Ticket's place, if it has one, for a load to keep.
func (t *Request) TakePermit() (p Permit) {
	p = t.Permit
	t.Permit = Permit{}
	return p
}
