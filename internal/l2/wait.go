package l2

// This file is for a key whose load lock another instance holds.
//
// Usually the holder stores an entry, and the waiter's next fetch finds it. But a write may revoke
// the lock. The holder's value is then too old to store, though it is still right for reads that
// began before that write. So the holder leaves it in Redis for a moment, as a handoff to its
// waiters. Without handoffs, a key that is written faster than it loads would starve them.

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

const (
	maxFailedLoads = 2 // A waiter fails once this many loads have failed during its wait.
	maxEmptyLoads  = 2 // It loads the key itself once this many loads have left it nothing.
	maxRejections  = 4 // It does the same once this many entries have been unusable.
	maxObserved    = 8 // It looks for the handoffs of this many loads at most.

	// maxHandoffWait bounds the wait for the handoff of a revoked load, if LoadTimeout is longer.
	maxHandoffWait = 10 * time.Second
)

// LockRetryInterval is short without a subscription. With one, it only covers lost notifications.
func (r *redisL2) LockRetryInterval() time.Duration {
	if r.IsSubscribed() {
		return time.Second
	}
	return 50 * time.Millisecond
}

// A lockWait is what an Attempt has seen of other instances' loads.
type lockWait struct {
	holder       string        // This is the token of the latest holder, or "" before the first.
	heldUntil    monotime.Time // That holder's lease ends then, unless it is renewed.
	failures     int64         // The lock last showed this many failed loads in a row.
	failureLimit int64

	observed []observedLoad // The oldest comes first.
	start    waitStart

	emptyLoads     uint8
	rejections     uint8
	revocations    uint8
	firstRevokedAt monotime.Time
	rejectedTags   []keyid.ID
}

// An observedLoad is a load whose lock was still held after seenAt. A Delete or a Set would have
// revoked that lock, so the load's value is right for every read that began by seenAt.
type observedLoad struct {
	token  string
	seenAt monotime.Time
}

// A waitStart is the log's position when a wait began. Clear and DeleteTags revoke no lock, so an
// observedLoad says nothing about them. But a load that began at or past this position has seen all
// of those that had come by then, so it is right for every read that began before sent.
type waitStart struct {
	position    invalidation.Position
	redisTime   store.RedisTime
	sent        monotime.Time // sent is 0 if the position is not known.
	ignoresTags bool          // The fetch did not look for tag deletes.
}

func (a *Attempt) ensureWait() *lockWait {
	if a.wait == nil {
		a.wait = new(lockWait)
	}
	return a.wait
}

// Waited reports whether a has ever had the result Held.
func (a *Attempt) Waited() bool { return a.wait != nil && a.wait.holder != "" }

// HeldUntil returns when the lock that a waits for expires, unless it is renewed.
func (a *Attempt) HeldUntil() monotime.Time { return a.wait.heldUntil }

// observeHolder records a reply which says that another instance holds the lock.
func (a *Attempt) observeHolder(sent monotime.Time) {
	w, reply := a.ensureWait(), &a.reply

	// The last holder has gone without a failure, an expiry or an entry. So a write revoked its
	// lock, or it had nothing to store.
	if a.Waited() && reply.Token != w.holder && reply.Failures <= w.failures && sent < w.heldUntil {
		if w.revocations == 0 {
			w.firstRevokedAt = sent
		}
		w.revocations = min(w.revocations+1, maxEmptyLoads)
	}
	// The count of failures starts again whenever the lock's key is deleted.
	if !a.Waited() || reply.Failures < w.failures {
		w.failureLimit = reply.Failures + maxFailedLoads
	}
	w.holder = reply.Token
	w.failures = reply.Failures
	w.heldUntil = sent.Add(min(reply.Left, time.Hour))

	if last := len(w.observed) - 1; last >= 0 && w.observed[last].token == reply.Token {
		w.observed[last].seenAt = sent
	} else if len(w.observed) < maxObserved {
		w.observed = append(w.observed, observedLoad{reply.Token, sent})
	}
}

// contested reports whether to stop waiting for other instances. Revoked loads have only limit to
// leave a handoff, because their instances may have died.
func (w *lockWait) contested(now monotime.Time, limit time.Duration) bool {
	handoffsOverdue := w.revocations >= maxEmptyLoads && now.Sub(w.firstRevokedAt) >= limit
	return w.emptyLoads >= maxEmptyLoads || handoffsOverdue
}

// endedLoads returns the observed loads that no longer hold the lock, if the reply has no entry.
func (a *Attempt) endedLoads() []observedLoad {
	if a.wait == nil || a.reply.Status != store.Held && a.reply.Status != store.Missing {
		return nil
	}
	observed := a.wait.observed
	if last := len(observed) - 1; last >= 0 && observed[last].token == a.reply.Token {
		return observed[:last]
	}
	return observed
}

// readHandoffs looks for the handoffs of the loads that have ended. After an error, the next fetch
// looks again.
func (r *redisL2) readHandoffs(f *Fetch) {
	var ops []*redisx.Op
	for _, a := range f.attempts {
		for _, load := range a.endedLoads() {
			op := r.store.ReadHandoff(&a.Key, load.token)
			ops = append(ops, &op)
		}
	}
	r.conn.executor.Do(ops...)
	r.conn.executor.DoPostponed(ops...)
	for _, a := range f.attempts {
		if n := len(a.endedLoads()); n > 0 {
			a.takeHandoff(ops[:n])
			ops = ops[n:]
		}
	}
}

// takeHandoff makes a handoff the entry of a's reply. ops has one read for each ended load. The
// newest load goes first, since its value is right for the most callers.
func (a *Attempt) takeHandoff(ops []*redisx.Op) {
	w := a.wait
	for i, op := range slices.Backward(ops) {
		handoff := store.ParseReply(op)
		if handoff.Status != store.Found {
			continue
		}
		seenAt := w.observed[i].seenAt
		w.observed = slices.Delete(w.observed, i, i+1)
		if len(handoff.Entry) == 0 { // The load failed, or its value cannot be cached.
			w.emptyLoads++
			continue
		}
		a.reply.Status = store.Found
		a.reply.Entry = handoff.Entry
		a.handoffSeenAt = seenAt
		return
	}
}

// noteWaitStart records the log's position, the first time that a has to wait and that is known.
func (r *redisL2) noteWaitStart(f *Fetch, a *Attempt) {
	w := a.wait
	if w.start.sent != 0 {
		return
	}
	start := waitStart{position: a.reply.LogPosition, redisTime: a.reply.Now, sent: f.sent}
	switch {
	case a.reply.HasLogPosition && a.reply.LogPosition.Epoch != 0:
		start.ignoresTags = !f.watchesTags
		w.start = start
	case !a.reply.HasLogPosition && r.View.Current(r.log.Watermark(), f.sent):
		// With shards, a fetch cannot read the log, so the latest position known here must do.
		start.position = r.log.LatestPosition()
		if !r.watchesTags() {
			start.position.Seq = 0
		}
		w.start = start
	}
}
