package lock

import (
	"slices"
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

// A nextWaiter is the first waiter of a localQueue, as the releasing goroutine sees it.
type nextWaiter struct {
	acquisition
	queue *localQueue

	// The queue's mutex guards these fields.
	chosen bool          // A release has named this waiter, so Redis may have it as the holder.
	chain  handoverChain // The waiter's hold would continue the chain.
	handed *holdStart    // A successful hand-over sets handed, and the waiter takes it.
}

// enableHandover makes w the next waiter of its queue, if it is eligible. A fixed lease is not,
// because it may end sooner than other waiters expect, and they would receive no message.
func (w *waiter) enableHandover() {
	eligible := w.kind.handsOver && !w.hasFixedLease && w.tokenAbove <= 0
	// A Cluster node counts only its own subscribers, so a release could not detect Java there.
	if w.offer != nil || !eligible || w.client.executor.MayBeCluster() {
		return
	}
	w.offer = &nextWaiter{acquisition: w.acquisition, queue: w.queue}
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	w.queue.next = w.offer
}

// withdrawFromHandover undoes enableHandover. A release that has chosen w may still be in flight.
func (w *waiter) withdrawFromHandover() {
	if w.offer == nil {
		return
	}
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	w.queue.next = nil
	w.needsUndo = w.needsUndo || w.offer.chosen
}

// chooseNextWaiter returns the waiter to which the release of h should offer the lock, or nil.
func (h *hold) chooseNextWaiter() *nextWaiter {
	chainIsOver := h.chain.handovers >= maxHandovers || monotime.Now().Sub(h.chain.since) > maxChainTime
	if !h.kind.handsOver || chainIsOver {
		return nil
	}
	queues := &h.client.queues
	queues.mu.Lock()
	defer queues.mu.Unlock()
	q := queues.byLock[h.queueKey()]
	if q == nil || q.next == nil || q.next.kind != h.kind {
		return nil
	}
	q.next.chosen = true
	q.next.chain = handoverChain{since: h.chain.since, handovers: h.chain.handovers + 1}
	return q.next
}

// addTo adds the key and arguments that make release offer the lock to n.
func (n *nextWaiter) addTo(release *redisx.Op) {
	release.Keys = append(slices.Clip(release.Keys), n.idempotencyKey())
	release.Args = append(release.Args, n.owner, millis(n.ttl), listenersChannelPrefix+n.tag)
}

// notify gives n the outcome of a release that offered it the lock, and reports whether n has it.
func (n *nextWaiter) notify(release *redisx.Op, sent monotime.Time) bool {
	handed, token := parseAcquireReply(release)
	n.queue.mu.Lock()
	defer n.queue.mu.Unlock()
	if _, declined := release.Reply.(int64); declined {
		n.chain = handoverChain{}
		return false
	}
	if handed {
		n.handed = &holdStart{token: token, sent: sent, chain: n.chain}
	}
	n.queue.woken.Fire() // If the outcome is unknown, the waiter finds it out with a try.
	return handed
}

// handoverChain returns the chain that w continues if its own try succeeds. The try may only have
// found a lock that was handed to w.
func (w *waiter) handoverChain() handoverChain {
	if w.offer == nil {
		return handoverChain{}
	}
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	return w.offer.chain
}

// takeHandover returns the hold that a release has handed to w, or nil. It returns each only once.
func (w *waiter) takeHandover() *holdStart {
	if w.offer == nil {
		return nil
	}
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	handed := w.offer.handed
	w.offer.handed = nil
	return handed
}

// canSkipTry reports whether w can use a handed hold as it is. If half of the lease has passed, or
// a replica must acknowledge the hold, w sends a try, which finds the lock its own and renews it.
func (w *waiter) canSkipTry(handed *holdStart) bool {
	halfway := handed.sent.Add(watchdog.Usable(w.leaseLength()) / 2)
	return !w.client.executor.AwaitsReplicas() && monotime.Now() < halfway
}
