package lock

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

const (
	// javaLease is Redisson's default lease. A Java reader's renewal cuts every read hold to it.
	javaLease = 30 * time.Second
	// maxJavaToken is the largest token that Redisson returns exactly: its script uses a double.
	maxJavaToken = 1 << 53
)

var (
	renewScript = redisx.NewScript("renew_locks", redisx.PrimaryLua, lua("renew_locks"))
	// repairCall restores a read hold that Java has cut short, without extending its lease.
	repairCall = &redisx.Call{Script: renewScript, Merge: true, Args: []any{0}}
)

// A hold is a lock that has been acquired in Redis, and not yet released. Redis counts it once. The
// Lease that acquired it and each Lease that re-entered it refer to it by a holdRef.
type hold struct {
	acquisition
	holdStart
	since monotime.Time

	mu        sync.Mutex
	watches   []*watchdog.Lease // A read hold with a fixed lease has a second watch, for repairs.
	refs      []*holdRef
	keepUntil monotime.Time // keepUntil is the latest end of HoldAtLeast of any removed ref.
	endCause  error         // endCause is ErrLost or ErrClosed if the hold did not end by Unlock.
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
	h := &hold{acquisition: w.acquisition, holdStart: start, since: monotime.Now(), refs: []*holdRef{ref}}
	if h.chain.handovers == 0 {
		h.chain.since = start.sent
	}
	if h.token > maxJavaToken && !c.warnedOfToken.Swap(true) {
		c.opts.Logger.Warn("corral/lock: a fencing token is above 2^53, where Redisson rounds tokens and so repeats them; "+
			"keep TokenAbove lower for locks that Java takes too", "lock", h.name, "token", h.token)
	}
	c.instanceKey.keepUntil(start.sent.Add(h.ttl)) // After a hand-over, no try may have done this.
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
	renewal := &c.renewCall
	if w.hasFixedLease {
		h.watches = append(h.watches, c.watchdog.Watch(w.fixedLease, start.sent, redisx.Op{}, lost))
		renewal = repairCall
	}
	if !w.hasFixedLease || h.kind == readKind {
		h.watches = append(h.watches, h.watch(renewal, start.sent, lost))
	}
	return true
}

// watch has the watchdog send call every third of the Client's Lease. For a read hold it does so
// often enough to restore the hold after a Java reader's renewal has cut it short.
func (a acquisition) watch(call *redisx.Call, sent monotime.Time, lost func()) *watchdog.Lease {
	lease := a.client.opts.Lease
	op := redisx.Op{Call: call, Keys: []string{a.name, a.idempotencyKey(), a.name, a.name}, Args: []any{a.owner}}
	if a.kind != readKind {
		return a.client.watchdog.Watch(lease, sent, op, lost)
	}
	holdEnds, marker := a.keys[2], a.keys[4]
	op.Keys = append(op.Keys[:2], marker, holdEnds)
	return a.client.watchdog.WatchEvery(lease, min(lease, javaLease)/3, sent, op, lost)
}

// repairUntil keeps restoring a read hold that has been released under HoldAtLeast, until end.
func (a acquisition) repairUntil(end monotime.Time) {
	// The release has set the hold's own idempotency key, which would make every repair fail.
	a.keys = slices.Clone(a.keys)
	a.keys[1] = a.newAcquisition().idempotencyKey()
	watch := a.watch(repairCall, monotime.Now(), nil)
	time.AfterFunc(end.Sub(monotime.Now()), func() { watch.Stop() })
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
		h.client.count(func(s *Stats) { s.Lost++ })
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
		for _, watch := range h.watches {
			lost = !watch.Stop() || lost
		}
		h.unregister()

		var next *waiter
		probe := h.mayHaveUncountedWaiters() && h.client.queues.planProbe(h.queueKey(), h.since)
		if keepUntil <= monotime.Now() && !probe {
			next = h.chooseNextWaiter()
		}
		var held bool
		held, err = h.release(keepUntil, next)
		lost = lost || (err == nil && !held)
		if lost {
			h.end(ErrLost)
		}
	}
	if lost {
		return fmt.Errorf("%w: %w", ErrNotHeld, ErrLost)
	}
	return err
}
