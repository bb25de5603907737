package lock

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx/pubsub"
)

const (
	// relayTime is added to a pause for unseen waiters, since a release reaches them by way of
	// another node.
	relayTime = 2 * time.Millisecond
	// While no unseen waiter shows itself, a Client pauses for one part in probeShare of the time.
	probeShare = 40
	// Once one has had the lock, the time between pauses is one part in backoffShare of the time
	// since. So a waiter that soon comes back gets its turn at once.
	backoffShare = 4
	// After a hold of slowHold, a Client remembers the lock even if nobody is known to wait for it.
	// Shorter holds leave it free for much of the time anyway.
	slowHold = time.Millisecond
	// signatureSuffix turns a lock's channel into the one on which Corral signs its releases.
	signatureSuffix = ":corral"
)

// unseenWaiters decides when a Client makes room for waiters that Redis does not count. Java's are
// such if they subscribe on a replica, or on another node of a Cluster. They leave no trace until
// they get the lock. So a Client that keeps a lock busy probes now and then: it releases the lock
// to all, and pauses as for one more listener. If another program takes it, every release does so.
//
// Java's release message is the same as Corral's. So Corral signs each of its own, with a message
// on a second channel just before it, and a release with no signature is another program's.
//
// Each localQueue has one, under the queue's mutex.
type unseenWaiters struct {
	lastTurn  monotime.Time // when another program last had the lock; zero if never
	lastProbe monotime.Time // when the last probe began, or else the first release; zero before that
	probing   bool          // the last release was a probe, and no other program has had the lock since
	pauseEnd  monotime.Time // of that probe, for a Client that has no counted listener to wait for

	subscribed bool         // sub is set, or about to be
	sub        subscription // to the signatures
	listening  bool         // signatures have begun to arrive
	signatures int          // those whose release has not been heard yet
}

// mayHaveUnseenWaiters reports whether Java can wait for m where m's primary does not count it.
func (m *member) mayHaveUnseenWaiters() bool {
	return m.kind.inTurns && m.signsReleases()
}

// signsReleases reports whether a Client that probes for Java's waiters may hear m's releases.
func (m *member) signsReleases() bool {
	l := m.client.link
	return m.kind != simpleKind && m.kind != fairKind && (l.MayHaveReplicas() || l.MayBeCluster())
}

// listenForSignatures makes sure that q is subscribed to them.
func (q *localQueue) listenForSignatures() {
	u := &q.unseen
	q.all.mu.Lock()
	first := !u.subscribed
	u.subscribed = true
	q.all.mu.Unlock()
	if !first {
		return
	}
	sub := q.all.subscribe(q.key.channel+signatureSuffix, pubsub.Handler{
		Message: func(string) {
			q.all.mu.Lock()
			defer q.all.mu.Unlock()
			u.signatures++
		},
		Ready: func() {
			q.all.mu.Lock()
			defer q.all.mu.Unlock()
			u.listening = true
			u.signatures = 0
		},
	})
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	u.sub = sub
}

// hearRelease notes a message on the lock's channel. One that is not signed ends a probe.
func (u *unseenWaiters) hearRelease() {
	switch {
	case u.signatures > 0:
		u.signatures--
	case u.listening:
		u.lastTurn = monotime.Now()
		u.probing = false
	}
}

// planRelease decides whether the release of a hold that began at heldSince is a probe.
func (qs *localQueues) planRelease(key queueKey, heldSince monotime.Time) (probe bool) {
	now := monotime.Now()
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if qs.byLock[key] == nil && now.Sub(heldSince) < slowHold {
		return false
	}
	q := qs.ofLocked(key)
	u := &q.unseen
	if u.lastProbe == 0 {
		u.lastProbe = heldSince
	}
	// The Clients that contend share the probing, as one's probe makes all of them pause.
	interval := probeShare * q.probePause() * time.Duration(q.others+1)
	if u.lastTurn != 0 {
		interval = min(interval, now.Sub(u.lastTurn)/backoffShare)
	}
	// A hold that outlasts an empty queue could never add up to the interval, as that queue is
	// gone.
	u.probing = now.Sub(u.lastProbe) >= interval || now.Sub(heldSince) >= emptyQueueLife
	if u.probing {
		u.lastProbe = now
		u.pauseEnd = monotime.Forever // until the release has been answered
		q.startYieldingLocked(q.heard)
	}
	q.tidyLocked()
	return u.probing
}

func (q *localQueue) probePause() time.Duration {
	return max(q.yieldPause, time.Millisecond) + relayTime
}

// probeYieldLocked returns how long q's first waiter is to pause during a probe.
func (q *localQueue) probeYieldLocked() time.Duration {
	switch {
	case q.others > 0 && q.heard > q.yieldUntil: // there has been one more release than listeners
		return 0
	case q.others > 0:
		return q.probePause()
	}
	return min(q.probePause(), q.unseen.pauseEnd.Sub(monotime.Now()))
}
