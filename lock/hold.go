package lock

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

var errLostLease = fmt.Errorf("%w: %w", ErrNotHeld, ErrLost)

// A hold is a lock that has been acquired in Redis, and not yet released. Redis counts it once. The
// Lease that acquired it and each Lease that re-entered it refer to it by a holdRef.
type hold struct {
	acquisition
	token int64
	chain handoverChain
	since monotime.Time

	mu    sync.Mutex
	watch *watchdog.Lease
	// repairWatch is set for a read hold with a fixed lease, which a Java reader can cut short.
	repairWatch *watchdog.Lease
	refs        []*holdRef
	keepUntil   monotime.Time // keepUntil is the latest end of HoldAtLeast of any removed ref.
	endCause    error         // endCause is ErrLost or ErrClosed if the hold did not end by Unlock.
}

// A holdStart is the result of a successful try or hand-over.
type holdStart struct {
	token int64
	sent  monotime.Time // The lease counts from when the command was sent.
	chain handoverChain
}

// startHold attaches a new hold to ref, and has the watchdog watch its lease. It returns false if
// the Client has been closed.
func (w *waiter) startHold(start holdStart, ref *holdRef) bool {
	c := w.client
	h := &hold{acquisition: w.acquisition, token: start.token, chain: start.chain, since: monotime.Now(), refs: []*holdRef{ref}}
	if h.chain.handovers == 0 {
		h.chain.since = start.sent
	}
	c.warnOfLargeToken(h.name, h.token)
	c.instanceKey.keepUntil(start.sent.Add(h.ttl)) // After a hand-over, no try may have done this.
	renewal := h.renewalOp(&c.renewCall, h.idempotencyKey())
	lost := func() { h.end(ErrLost) }

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tasks.Stopped() {
		return false
	}
	c.holds[h] = struct{}{}
	ref.hold = h

	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case w.hasFixedLease:
		h.watch = c.watchdog.Watch(w.fixedLease, start.sent, redisx.Op{}, lost)
		if h.kind == readKind {
			renewal.Call = &c.repairCall
			h.repairWatch = c.watchReader(start.sent, renewal, lost)
		}
	case h.kind == readKind:
		h.watch = c.watchReader(start.sent, renewal, lost)
	default:
		h.watch = c.watchdog.Watch(c.opts.Lease, start.sent, renewal, lost)
	}
	return true
}

// addRef adds ref to h as a re-entry of outer. It returns false if h or outer has ended.
func (h *hold) addRef(ref, outer *holdRef) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.endCause != nil || !slices.Contains(h.refs, outer) {
		return false
	}
	ref.hold = h
	ref.outer = outer
	h.refs = append(h.refs, ref)
	return true
}

// end cancels the context of every Lease that refers to h.
func (h *hold) end(cause error) {
	h.mu.Lock()
	first := h.endCause == nil
	if first {
		h.endCause = cause
	}
	for _, ref := range h.refs {
		ref.lease.cancel(cause)
	}
	h.mu.Unlock()

	h.unregister()
	if first && errors.Is(cause, ErrLost) {
		h.client.counts.lost.Add(1)
		h.client.onError(cause)
	}
}

func (h *hold) unregister() {
	h.client.mu.Lock()
	defer h.client.mu.Unlock()
	delete(h.client.holds, h)
}

// removeRef removes ref from h. Removing the last one releases the lock, which stays taken until
// the latest keepUntil of any ref. wasUsed is false if the caller of Lock never got ref's Lease.
func (h *hold) removeRef(ref *holdRef, wasUsed bool, keepUntil monotime.Time) (err error) {
	h.mu.Lock()
	h.refs = slices.DeleteFunc(h.refs, func(other *holdRef) bool { return other == ref })
	h.keepUntil = max(h.keepUntil, keepUntil)
	keepUntil = h.keepUntil
	last := len(h.refs) == 0
	endCause := h.endCause
	h.mu.Unlock()

	if errors.Is(endCause, ErrClosed) && wasUsed {
		return fmt.Errorf("%w: %w", ErrNotHeld, ErrClosed) // Close leaves such a lock to expire.
	}
	lost := endCause != nil
	if last {
		var intact bool
		intact, err = h.stopAndRelease(keepUntil)
		lost = lost || !intact
		if lost {
			h.end(ErrLost)
		}
	}
	if lost {
		return errLostLease
	}
	return err
}

// stopAndRelease stops watching h and releases it. intact is false if the watchdog or Redis says
// that the lease had already been lost.
func (h *hold) stopAndRelease(keepUntil monotime.Time) (intact bool, err error) {
	intact = h.watch.Stop()
	if h.repairWatch != nil && !h.repairWatch.Stop() {
		intact = false
	}
	h.unregister()

	probe := h.mayHaveUncountedWaiters() && h.client.queues.planProbe(h.queueKey(), h.since)
	var next *nextWaiter
	if keepUntil <= monotime.Now() && !probe {
		next = h.chooseNextWaiter()
	}
	held, err := h.release(keepUntil, next)
	return intact && (held || err != nil), err
}
