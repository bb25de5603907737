package lock

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

// A release can give the lock to the next waiter, which saves that one's round trip. A fair lock
// goes to the head of its queue, which is told by a message. Others go to the Client's own first
// waiter, in short streaks, since other Clients and those who only poll must have their chance.
const (
	maxPasses = 4
	maxStreak = 50 * time.Millisecond
	// listenersChannel carries nothing. Corral's waiters subscribe to it, to be told from Java's by
	// count.
	listenersChannel = "corral_lock__listeners:"
)

// A streak is the holds since a lock was last free.
type streak struct {
	since  monotime.Time
	passes int
}

// A grant is what a hold starts from.
type grant struct {
	token  int64
	sent   monotime.Time // before Redis made it
	brief  bool          // it lasts for fairAllowance, until it is renewed
	streak streak
}

// An heir is the first of a localQueue's waiters, as a release sees it.
type heir struct {
	acquisition
	queue *localQueue

	// Under the queue's mutex.
	offered bool   // so Redis may have the lock under its owner
	streak  streak // that it would go on with
	grant   *grant
}

// stand offers ct as the heir of its Client's holder. A fixed lease may end before others expect it
// to.
func (ct *contender) stand() {
	if ct.heir != nil || !ct.kind.passes || ct.fixed || ct.tokenAbove > 0 || ct.client.link.MayBeCluster() {
		return
	}
	ct.heir = &heir{acquisition: ct.acquisition, queue: ct.queue}
	ct.queue.all.mu.Lock()
	defer ct.queue.all.mu.Unlock()
	ct.queue.heir = ct.heir
}

// standDown ends that offer. A release that has taken it up may still be on its way.
func (ct *contender) standDown() {
	if ct.heir != nil {
		ct.queue.all.mu.Lock()
		defer ct.queue.all.mu.Unlock()
		ct.queue.heir = nil
		ct.mayOwn = ct.mayOwn || ct.heir.offered
	}
}

// chooseHeir returns the waiter that h's release is to offer the lock to, if any.
func (h *hold) chooseHeir() *heir {
	if !h.kind.passes || h.streak.passes >= maxPasses || monotime.Now().Sub(h.streak.since) > maxStreak {
		return nil
	}
	qs := &h.client.queues
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.byLock[h.queueKey()]
	if q == nil || q.heir == nil || q.heir.kind != h.kind {
		return nil
	}
	q.heir.offered = true
	q.heir.streak = streak{h.streak.since, h.streak.passes + 1}
	return q.heir
}

// addTo makes a release offer the lock to e.
func (e *heir) addTo(release *redisx.Op) {
	release.Keys = append(slices.Clip(release.Keys), e.keys[1])
	release.Args = append(release.Args, e.owner, millis(e.life), listenersChannel+e.tag)
}

// hear tells e the outcome of that release, and reports whether e has the lock.
func (e *heir) hear(release *redisx.Op, sent monotime.Time) bool {
	granted, token := grantOf(release)
	e.queue.all.mu.Lock()
	defer e.queue.all.mu.Unlock()
	if granted {
		e.grant = &grant{token: token, sent: sent, streak: e.streak}
	} else if _, open := release.Reply.(int64); open {
		e.streak = streak{}
		return false
	}
	e.queue.woken.Fire() // without an answer, it must look for itself
	return granted
}

// streak returns the streak that a grant to ct goes on with: its own try may find a lock that was
// passed to it.
func (ct *contender) streak() streak {
	if ct.heir == nil {
		return streak{}
	}
	ct.queue.all.mu.Lock()
	defer ct.queue.all.mu.Unlock()
	return ct.heir.streak
}

// inheritance returns, once, the grant that a release has made to ct, if any.
func (ct *contender) inheritance() (g *grant) {
	if ct.heir == nil && ct.place.deadline == 0 {
		return nil
	}
	ct.queue.all.mu.Lock()
	defer ct.queue.all.mu.Unlock()
	if ct.heir != nil {
		g = ct.heir.grant
		ct.heir.grant = nil
	} else if ct.queue.message == ct.place.handedOver() { // which an older one, for a lock since expired, does not match
		g = &grant{sent: ct.place.sent, brief: true}
		ct.queue.message = ""
	}
	return g
}

// canUse reports whether g will do as it is. If not, a try finds the lock its own, and completes
// it.
func (ct *contender) canUse(g *grant) bool {
	lease := ct.leaseLength()
	if g.brief {
		if ct.fixed || ct.holdAtLeast > 0 || lease < fairAllowance {
			return false
		}
		lease = fairAllowance
	}
	return !ct.client.link.AwaitsReplicas() && monotime.Now() < g.sent.Add(watchdog.Usable(lease)/2)
}
