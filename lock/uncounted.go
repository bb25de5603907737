package lock

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx/pubsub"
)

const (
	// forwardingDelay is added to a probe's pause, because the release message reaches an uncounted
	// waiter through another node.
	forwardingDelay = 2 * time.Millisecond
	// While no uncounted waiter has appeared, probes take 1/probeRatio of the time.
	probeRatio = 40
	// Once an uncounted waiter has held the lock, the interval between probes is 1/backoffRatio of
	// the time since then. So a waiter that soon comes back gets its turn at once.
	backoffRatio = 4
	// After a hold of slowHold or longer, a Client keeps probe state even if it knows of no waiter.
	// Shorter holds leave the lock free for much of the time anyway.
	slowHold = time.Millisecond
	// signatureSuffix turns a lock's channel into the channel that carries its signatures.
	signatureSuffix = ":corral"
)

// uncountedWaiters decides when a Client pauses for waiters that the primary does not count: Java
// waiters that subscribe on a replica, or on another node of a Cluster. They leave no trace until
// they acquire the lock. So a Client that keeps a lock busy sometimes makes a probe: it releases
// the lock to everyone, and pauses as if there were one more subscriber. While another program
// keeps acquiring the lock in those pauses, every release is a probe.
//
// Java's release message is the same as Corral's. So Corral precedes each of its own with a
// signature, which is an empty message on a second channel. An unsigned release is another
// program's.
//
// Each localQueue has one uncountedWaiters, which the queue's mutex guards.
type uncountedWaiters struct {
	lastTurn  monotime.Time // lastTurn is when another program last released the lock, or zero.
	lastProbe monotime.Time // lastProbe is when the last probe, or else the first hold, began.
	probing   bool          // The last release was a probe, and no other program has had a turn.
	probeEnd  monotime.Time // probeEnd ends the probe's pause if no other Client is subscribed.

	signatures        lazySubscription
	signaturesLive    bool
	pendingSignatures int // A signature is pending until its release arrives.
}

// mayHaveUncountedWaiters reports whether the Client must probe for Java waiters on l.
func (l *namedLock) mayHaveUncountedWaiters() bool { return l.kind.queuesLocally && l.signsReleases() }

// signsReleases reports whether l's releases need signatures, because a Client that probes may
// receive them. Readers do not probe, but writers receive their releases.
func (l *namedLock) signsReleases() bool {
	executor := l.client.executor
	return l.kind != simpleKind && l.kind != fairKind && (executor.MayHaveReplicas() || executor.MayBeCluster())
}

// listenForSignatures makes sure that q is subscribed to the lock's signatures.
func (q *localQueue) listenForSignatures() {
	u := &q.uncounted
	q.subscribeOnce(&u.signatures, q.key.channel+signatureSuffix, pubsub.Handler{
		Message: func(string) {
			q.mu.Lock()
			defer q.mu.Unlock()
			u.pendingSignatures++
		},
		Ready: func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			u.signaturesLive = true
			u.pendingSignatures = 0
		},
	})
}

// recordRelease handles a message on the lock's channel. An unsigned one ends the current probe.
func (u *uncountedWaiters) recordRelease() {
	switch {
	case u.pendingSignatures > 0:
		u.pendingSignatures--
	case u.signaturesLive:
		u.lastTurn = monotime.Now()
		u.probing = false
	}
}

// planProbe decides whether the release of a hold that began at heldSince is a probe.
func (qs *localQueues) planProbe(key queueKey, heldSince monotime.Time) (probe bool) {
	now := monotime.Now()
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if qs.byLock[key] == nil && now.Sub(heldSince) < slowHold {
		return false
	}
	q := qs.getOrCreateLocked(key)
	u := &q.uncounted
	if u.lastProbe == 0 {
		u.lastProbe = heldSince
	}

	// Contending Clients share the probing, because a probe by one makes all of them pause.
	interval := probeRatio * q.probePause() * time.Duration(q.otherSubscribers+1)
	if u.lastTurn != 0 {
		interval = min(interval, now.Sub(u.lastTurn)/backoffRatio)
	}
	// A long hold always ends in a probe. The queue, and lastProbe with it, can expire during each
	// such hold, so the interval might otherwise never be reached.
	u.probing = now.Sub(u.lastProbe) >= interval || now.Sub(heldSince) >= emptyQueueTTL
	if u.probing {
		u.lastProbe = now
		u.probeEnd = monotime.Forever // afterRelease sets the real end.
		q.startYieldingLocked(q.received)
	}
	q.removeIfEmptyLocked()
	return u.probing
}

func (q *localQueue) probePause() time.Duration {
	return max(q.yieldPause, time.Millisecond) + forwardingDelay
}

// probeYieldLocked returns how long q's first waiter must pause during a probe.
func (q *localQueue) probeYieldLocked() time.Duration {
	switch {
	case q.otherSubscribers == 0:
		return min(q.probePause(), q.uncounted.probeEnd.Sub(monotime.Now()))
	case q.received > q.yieldUntil: // There has been one more release than there are subscribers.
		return 0
	}
	return q.probePause()
}
