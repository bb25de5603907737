package redisx

import (
	"context"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
)

// LongestSetup is the time allowed for connecting or for finding a server when no hook sees the
// steps that go-redis takes, so that their replies cannot renew a timeout.
const LongestSetup = 5 * time.Second

const (
	maxRenewals       = 16
	minBytesPerSecond = 512 << 10 // A slower transfer counts as stuck.
)

// An idleTimeout is the context of one round trip or health probe. It expires after the node has
// been silent for Options.Timeout. Each reply renews it, and so does a pause of this process, up to
// maxRenewals times in all.
//
// Two things enforce it. The queue's monitor closes done at the expiry, which frees the callers.
// The socket deadline (see Deadline in goredis.go) frees the goroutine that waits in go-redis. A
// renewal does not reach a read that has already begun, so such a read can fail with a timeout
// while the context lives on.
type idleTimeout struct {
	queue        *nodeQueue
	trip         *roundTrip // It is nil for a health probe.
	began        monotime.Time
	beganWall    time.Time
	transferTime time.Duration // Large values get this extra time, while the node serves other calls.
	hardLimit    time.Duration // If it is not zero, it replaces Timeout and forbids renewals.
	done         chan struct{}

	mu                   sync.Mutex
	silentSince          monotime.Time
	socketDeadline       monotime.Time
	renewals             int
	pausedFor            time.Duration // The process was paused for so long since the last renewal.
	renewedForPause      bool
	renewedForLargeReply bool
}

// idleTimeoutKey is the context key under which an idleTimeout returns itself.
type idleTimeoutKey struct{}

func (t *idleTimeout) maxSilence() time.Duration { return t.queue.exec.opts.Timeout }

func (t *idleTimeout) socketTimeout() time.Duration {
	switch e := t.queue.exec; {
	case t.hardLimit > 0:
		return t.hardLimit
	case !e.standalone && e.cluster == nil: // A client of an unknown type hides its handshakes.
		return max(t.maxSilence(), LongestSetup) + t.transferTime
	}
	return t.maxSilence() + t.transferTime
}

func (t *idleTimeout) expired() bool { return syncx.Closed(t.done) }

func (t *idleTimeout) Done() <-chan struct{} { return t.done }

func (t *idleTimeout) Err() error {
	if t.expired() {
		return context.DeadlineExceeded
	}
	return nil
}

func (t *idleTimeout) Value(key any) any {
	if key == (idleTimeoutKey{}) {
		return t
	}
	return nil
}

// expiresAt returns when t will expire unless it is renewed.
func (t *idleTimeout) expiresAt() monotime.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	since := t.silentSince
	if t.transferTime > 0 { // go-redis shows no progress within a reply, so other replies count.
		since = max(since, t.queue.lastReplyAt.Load())
	}
	return min(since.Add(t.maxSilence()), t.socketDeadline)
}

func (t *idleTimeout) renewableLocked(now monotime.Time) bool {
	sendWithin := t.queue.exec.opts.SendWithin
	mayStillSend := sendWithin == 0 || now.Sub(t.began)+t.maxSilence() <= sendWithin
	return t.hardLimit == 0 && t.renewals < maxRenewals && mayStillSend
}

func (t *idleTimeout) renewLocked(now monotime.Time) bool {
	if !t.renewableLocked(now) {
		return false
	}
	t.renewals++
	t.silentSince = now
	t.socketDeadline = now.Add(t.socketTimeout())
	t.pausedFor = 0
	return true
}

// noteReply renews t after a reply, to a command or to a step of a handshake. A handshake goes on
// even if t has expired, or else a distant Redis might never get a connection.
func (t *idleTimeout) noteReply() {
	now := monotime.Now()
	t.queue.lastReplyAt.Store(now)
	if t.trip != nil && t.expired() {
		disarm(t.trip.toSend)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.renewLocked(now)
}

// noteHandshake gives the first step of a handshake a full socket timeout, except in an inline
// round trip, whose caller would have to wait it out. A frozen server accepts connections too, so
// connecting does not end a round trip's silence.
func (t *idleTimeout) noteHandshake() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := monotime.Now()
	switch {
	case t.trip == nil:
		t.renewLocked(now)
	case !t.trip.inline && !t.expired() && t.renewableLocked(now):
		t.silentSince = max(t.silentSince, t.queue.lastReplyAt.Load())
		t.socketDeadline = now.Add(t.socketTimeout())
	}
}

// notePause records that this process did not run for a while. It renews t once pauses have taken
// half of its time.
func (t *idleTimeout) notePause(pause time.Duration, now monotime.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pausedFor += min(pause, now.Sub(t.silentSince))
	if t.pausedFor >= t.maxSilence()/2 && t.renewLocked(now) {
		t.renewedForPause = true
	}
}

// consumePause reports, once for each pause of this process, that a socket's timeout was caused by
// the pause and not by Redis.
func (t *idleTimeout) consumePause() bool {
	// After a pause, this goroutine may run before the monitor's timer does.
	t.queue.mu.Lock()
	t.queue.detectPauseLocked(monotime.Now())
	t.queue.mu.Unlock()

	t.mu.Lock()
	defer t.mu.Unlock()
	paused := t.renewedForPause
	t.renewedForPause = false
	return paused
}

// lostToPause reports whether pauses took half of t's time when t could not be renewed.
func (t *idleTimeout) lostToPause() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pausedFor >= t.maxSilence()/2
}

// checkForLargeReply handles a plain read that has waited for half its time. Redis and some proxies
// send nothing of a large reply until they have all of it, so the node may be healthy. If the node
// has served another call since then, t is renewed once, so that it outlasts the socket's timeout.
// If not, the result requests a health probe.
func (t *idleTimeout) checkForLargeReply(now, lastServedAt monotime.Time) (needsProbe bool) {
	if t.trip == nil || !t.trip.hasPlainReads {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	halfway := t.silentSince.Add(t.maxSilence() / 2)
	if !t.renewedForLargeReply && lastServedAt >= halfway {
		t.renewedForLargeReply = t.renewLocked(now)
	}
	return !t.renewedForLargeReply && now >= halfway
}

// renewAfterLargeReply reports whether checkForLargeReply has explained a socket's timeout. If so,
// it renews t for resending the pipeline's other commands.
func (t *idleTimeout) renewAfterLargeReply() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.renewedForLargeReply && t.renewLocked(monotime.Now())
}
