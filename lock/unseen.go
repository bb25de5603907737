package lock

import (
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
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
)

// unseenWaiters decides when a Client makes room for waiters that Redis does not count. Java's are
// such if they subscribe on a replica, or on another node of a Cluster. They leave no trace until
// they get the lock. So a Client that keeps a lock busy probes now and then: it releases the lock to
// all, and pauses as for one more listener. If another program takes it, every release does so.
//
// Each localQueue has one, under the queue's mutex.
type unseenWaiters struct {
	lastTurn  mono.Time // when another program last had the lock; zero if never
	lastProbe mono.Time // when the last probe began, or else the first release; zero before that
	probing   bool      // the last release was a probe, and no other program has had the lock since
	pauseEnd  mono.Time // of that probe, for a Client that has no counted listener to wait for

	// The Client's own releases can be heard late, and must not pass for another program's. These
	// are what the queue's count of messages will be once it has heard them.
	ownMessages   int64 // for those that Redis has answered
	probeMessages int64 // for those up to and including the probe
}

// mayHaveUnseenWaiters reports whether Java can wait for m where m's primary does not count it.
func (m *member) mayHaveUnseenWaiters() bool {
	l := m.client.link
	return m.kind.inTurns && m.kind != simpleKind && (l.MayHaveReplicas() || l.MayBeCluster())
}

// heldByAnotherProgram reads the reply to an acquire that has failed.
func heldByAnotherProgram(op *link.Op) bool {
	reply, _ := op.Reply.([]any)
	return len(reply) == 2 && reply[1] == "foreign"
}

// planRelease decides whether the release of a hold that began at heldSince is a probe.
func (qs *localQueues) planRelease(key queueKey, heldSince mono.Time) (probe bool) {
	now := mono.Now()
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
	u.probing = now.Sub(u.lastProbe) >= interval
	if u.probing {
		u.lastProbe = now
		u.pauseEnd = mono.Forever // until the release has been answered
		u.probeMessages = max(u.ownMessages, q.heard) + qs.copies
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
	case q.heard > q.unseen.probeMessages: // a release was not ours, and no other Client listens
		q.unseen.noteTurn()
		return 0
	}
	return min(q.probePause(), q.unseen.pauseEnd.Sub(mono.Now()))
}

// noteReleaseLocked notes an announced release, before which q had heard so many messages.
func (q *localQueue) noteReleaseLocked(heard int64) {
	u := &q.unseen
	u.ownMessages = max(u.ownMessages, heard) + q.all.copies
	u.pauseEnd = mono.Now().Add(q.probePause())
}

// noteTurn records that another program has had the lock, which ends a probe.
func (u *unseenWaiters) noteTurn() {
	u.lastTurn = mono.Now()
	u.probing = false
}

// noteForeignHolder tells q that a try has found the lock held by another program.
func (q *localQueue) noteForeignHolder() {
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	q.unseen.noteTurn()
}
