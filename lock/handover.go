package lock

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

// A release can hand the lock straight to the same Client's next waiter, which saves that waiter a
// round trip. In `bench peers`, this gives 10% more acquisitions a second under contention.
const (
	// After maxHandovers in a row, or maxChainTime, the lock is released to everyone, so that other
	// Clients and waiters that only poll get their chance.
	maxHandovers = 4
	maxChainTime = 50 * time.Millisecond
	// listenersChannelPrefix starts a channel that carries no messages. Only Corral's waiters
	// subscribe to it, so a release can compare subscriber counts to learn whether Java is waiting.
	listenersChannelPrefix = "corral_lock__listeners:"
)

// A handoverChain is the series of holds since a lock was last free.
type handoverChain struct {
	since     monotime.Time
	handovers int
}

// A handover is the state that a waiter shares with releases. Its queue's mutex guards it.
type handover struct {
	chosen bool // A release has named the waiter, so Redis may have it as the holder.
	// start has the chain that the waiter's hold would continue. Its sent field is zero unless a
	// release has handed the lock over, and the waiter has not yet seen that.
	start holdStart
}

// enableHandover makes w the next waiter of its queue, if it is eligible. A fixed lease is not,
// because it may end sooner than other waiters expect, and they would receive no message.
func (w *waiter) enableHandover() {
	eligible := w.kind.handsOver && !w.hasFixedLease && w.tokenAbove <= 0
	// A Cluster node counts only its own subscribers, so a release could not detect Java there.
	if !eligible || w.client.executor.MayBeCluster() {
		return
	}
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	w.queue.next = w
}

// withdrawFromHandover undoes enableHandover. A release that has chosen w may still be in flight.
func (w *waiter) withdrawFromHandover() {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	w.queue.next = nil
	w.needsUndo = w.needsUndo || w.handover.chosen
}

// chooseNextWaiter returns the waiter to which the release of h should offer the lock, or nil.
func (h *hold) chooseNextWaiter() *waiter {
	queues := &h.client.queues
	queues.mu.Lock()
	defer queues.mu.Unlock()
	q := queues.byLock[h.queueKey()]
	chainIsOver := h.chain.handovers >= maxHandovers || monotime.Now().Sub(h.chain.since) > maxChainTime
	if chainIsOver || q == nil || q.next == nil || q.next.kind != h.kind {
		return nil
	}
	q.next.handover.chosen = true
	q.next.handover.start.chain = handoverChain{since: h.chain.since, handovers: h.chain.handovers + 1}
	return q.next
}

// finishHandover gives w the outcome of a release that offered it the lock, and reports whether w
// has the lock. It runs on the releasing goroutine.
func (w *waiter) finishHandover(release *redisx.Op, sent monotime.Time) bool {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	if _, declined := release.Reply.(int64); declined {
		w.handover.start.chain = handoverChain{}
		return false
	}
	r := parseReply(release)
	if r.acquired {
		w.handover.start.token = r.token
		w.handover.start.sent = sent
	}
	w.queue.woken.Fire() // If the outcome is unknown, the waiter finds it out with a try.
	return r.acquired
}

// takeHandover returns the hold that a release has offered to w, if any. handed is true for the
// first call after Redis has confirmed that hold.
func (w *waiter) takeHandover() (start holdStart, handed bool) {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	start = w.handover.start
	w.handover.start.sent = 0
	return start, start.sent != 0
}

// canSkipTry reports whether w can use a handed hold as it is. If half of the lease has passed, or
// a replica must acknowledge the hold, w sends a try, which finds the lock its own and renews it.
func (w *waiter) canSkipTry(handed holdStart) bool {
	halfway := handed.sent.Add(watchdog.Usable(w.leaseLength()) / 2)
	return !w.client.executor.AwaitsReplicas() && monotime.Now() < halfway
}
