package l2

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

const (
	maxFailures   = 2 // a waiter gives up after this many failed loads
	maxSetbacks   = 2 // and is Contested after this many that ended with nothing to show
	maxRejections = 4 // a key whose entries are this often of no use is being fought over
	maxAwaited    = 8 // grants whose hand-offs a waiter looks for
)

// A FetchResult is what follows for a key after a Fetch.
type FetchResult uint8

// The verdicts.
const (
	Found      FetchResult = iota // there is an Entry to serve
	Expired                       // there is an Entry, too stale for this Fetch: Reject it
	Acquired                      // the Attempt has the load lock, until Finish
	Held                          // another has it: wait for a wake-up, and fetch again
	Missing                       // there is nothing to serve, and the lock was not asked for
	Refetch                       // fetch again at once
	Contested                     // others' loads leave nothing to serve: load without the lock, and cache nothing
	Failing                       // others' loads keep failing
	BackingOff                    // a load has just failed, and the Attempt Defers
	Skipped                       // L2 has no say. Err is why, unless there is no Redis or SkipL2 was set
)

// An Attempt is one key's dealings with L2, over as many fetches as it takes.
type Attempt struct {
	Key           store.Key
	SkipL2        bool           // Redis has failed this key already, or it must not wait for a lock
	HonorsBackoff bool           // it can do without a load, so it respects the backoff after a failure
	Unwanted      store.Revision // an entry that counts as missing
	Err           error

	op    redisx.Op
	reply store.Reply
	grant grant
	wait  *wait // nil until a fetch has failed to settle it

	refetched bool // after a write overtook its first hit
}

// A grant is a load lock that this instance holds.
type grant struct {
	token          string // "" if there is none
	hold           *watchdog.Lease
	at             store.RedisTime // Redis's time when it was made
	sent, received monotime.Time
	failures       int64 // of the loads before it
}

// A wait is what an Attempt has seen of others' loads.
type wait struct {
	holder       string        // the token of the last; "" before the first
	until        monotime.Time // when that expires if it is not renewed
	failures     int64         // the lock's count, as last seen
	failureLimit int64

	awaited    []sighting    // the oldest first
	handed     monotime.Time // if the reply's entry is a hand-off, when its grant was last seen
	horizon    horizon
	setbacks   uint8
	rejections uint8
	replaced   uint8         // holders that gave way to another, with no failure
	replacedAt monotime.Time // the first
}

// A sighting is a grant that stood after some time. No Delete or Set had come since its load
// began, so what it loads is right for every read that began by then.
type sighting struct {
	token string
	sent  monotime.Time
}

// A horizon does the same for Clear and DeleteTags, which revoke no lock: a load that began at or
// past at is right for every read that began before sent.
type horizon struct {
	at   invalidation.Position
	now  store.RedisTime
	sent monotime.Time // 0 if there is none

	ignoresTags bool // Its fetch did not look for tag deletes, so it says nothing of them.
}

func (a *Attempt) waiting() *wait {
	if a.wait == nil {
		a.wait = new(wait)
	}
	return a.wait
}

// Waited reports whether a has ever been Held.
func (a *Attempt) Waited() bool { return a.wait != nil && a.wait.holder != "" }

// HeldUntil returns when the lock that a waits for expires, if it is not renewed.
func (a *Attempt) HeldUntil() monotime.Time { return a.wait.until }

// BackoffLeft returns what is left of the backoff, after a verdict of BackingOff.
func (a *Attempt) BackoffLeft() time.Duration { return min(a.reply.Left, lastBackoff) }

// RoundTrip returns how long it took to get the load lock, or 0 if a has none.
func (a *Attempt) RoundTrip() time.Duration { return a.grant.received.Sub(a.grant.sent) }

// Unreachable reports whether Redis has left a without an answer.
func (a *Attempt) Unreachable() bool { return a.SkipL2 && (a.Err == nil || redisx.IsOutage(a.Err)) }

func (a *Attempt) terms() store.FetchOptions {
	t := store.FetchOptions{HonorsBackoff: a.HonorsBackoff, Unwanted: a.Unwanted}
	if a.wait != nil {
		t.FailureLimit = a.wait.failureLimit
	}
	return t
}

// held notes a reply, to a fetch that was sent at sent, that another has the lock.
func (a *Attempt) held(sent monotime.Time) {
	w, reply := a.waiting(), &a.reply
	// A grant that neither failed nor ran out, and yet left no entry, was revoked or had nothing to
	// store.
	if a.Waited() && reply.Token != w.holder && reply.Failures <= w.failures && sent < w.until {
		if w.replaced == 0 {
			w.replacedAt = sent
		}
		w.replaced = min(w.replaced+1, maxSetbacks)
	}
	if !a.Waited() || reply.Failures < w.failures { // the count restarts with the lock's key
		w.failureLimit = reply.Failures + maxFailures
	}
	w.holder = reply.Token
	w.failures = reply.Failures
	w.until = sent.Add(min(reply.Left, time.Hour))

	switch last := len(w.awaited) - 1; {
	case last >= 0 && w.awaited[last].token == reply.Token:
		w.awaited[last].sent = sent
	case last+1 < maxAwaited:
		w.awaited = append(w.awaited, sighting{reply.Token, sent})
	}
}

// contested reports whether to stop waiting for others. Revoked loads get until limit to hand
// something over: their instances may have died.
func (w *wait) contested(now monotime.Time, limit time.Duration) bool {
	return w.setbacks >= maxSetbacks || w.replaced >= maxSetbacks && now.Sub(w.replacedAt) >= limit
}

// Reject takes back a verdict of Found or Expired, for an entry that is of no use.
func (a *Attempt) Reject(f *Fetch) FetchResult {
	if a.wait == nil || a.wait.handed == 0 {
		a.Unwanted = store.RevisionOf(a.reply.Entry)
	}
	if f.mode == store.ReadOnly {
		return Missing
	}
	w := a.waiting()
	w.rejections++
	if w.rejections >= maxRejections {
		return Contested
	}
	return Refetch
}
