package lock

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

const (
	// retryPause is the time between attempts while Redis is unavailable.
	retryPause = 100 * time.Millisecond
	// unsubscribedPollInterval is how often a waiter tries while no message can reach it.
	unsubscribedPollInterval = 100 * time.Millisecond
	// minTryTimeout is the time that a try gets even if the wait ends sooner. A try that has had no
	// reply for this long when it is abandoned counts as an outage.
	minTryTimeout = 100 * time.Millisecond
	// maxGiveWay limits how long a reader gives way to a waiting writer, because the writer may be
	// waiting for another read hold of the same caller.
	maxGiveWay = 3 * time.Second
	// waitingWriterTTL is how long a writer's failed try keeps new readers out.
	waitingWriterTTL = defaultPollInterval + time.Second
)

// A waiter acquires one lock for one Lock call. It sends a try, which is one run of the acquire
// script, and if the lock is taken it sleeps until a release or a timer wakes it to try again.
type waiter struct {
	acquisition
	*lockCall
	queue    *localQueue // The queue is nil if the call makes a single try.
	relay    *localQueue // A fair waiter is also woken through its Client's relay queue.
	handover handover

	lastErr   error         // lastErr is ErrNotAcquired, or else why the last try failed.
	needsUndo bool          // Redis may have this owner as the holder, or as a waiter.
	freeAt    monotime.Time // freeAt is when the lock expires, as of the last try.
	fair      fairStatus
}

// A fairStatus is what a fair waiter's last answered try reported about the queue in Redis.
type fairStatus struct {
	ticket  int64 // The ticket orders Go waiters. A waiter that is dropped rejoins with it.
	goAhead int64 // goAhead is the number of Go waiters ahead.
	// onlyGoAhead means that no Java release can make it this waiter's turn, so the waiter does not
	// yet need a subscription to its own channel.
	onlyGoAhead bool
}

// acquire acquires l in Redis, and attaches the hold to ref. The caller has entered l.client.tasks.
func (l *namedLock) acquire(call *lockCall, ref *holdRef) error {
	if call.ctx.Err() != nil {
		return call.withContextErr(ErrNotAcquired)
	}
	w := &waiter{acquisition: l.newAcquisition(), lockCall: call, lastErr: ErrNotAcquired}
	w.ttl = max(w.leaseLength(), w.holdAtLeast)
	if w.run(ref) {
		return nil
	}

	if w.needsUndo {
		w.undo()
	}
	if l.client.tasks.Stopped() {
		return ErrClosed
	}
	return call.withContextErr(w.lastErr)
}

func (w *waiter) leaseLength() time.Duration { return cmp.Or(w.fixedLease, w.client.opts.Lease) }

// run queues behind the Client's other waiters, and reports whether it then acquired the lock.
func (w *waiter) run(ref *holdRef) bool {
	if w.waitLeft() <= 0 {
		return w.try(ref)
	}
	key := w.queueKey()
	if w.kind == fairKind {
		key.channel += ":" + w.owner // A release wakes only the head of a fair queue.
	}
	queue, turn := w.client.queues.join(key, w.kind.queuesLocally)
	defer queue.leave(turn)
	w.queue = queue
	if !w.awaitTurn(turn) {
		return false
	}

	if w.kind == fairKind {
		w.relay = queue.joinRelay(queueKey{w.name, w.channel + ":" + w.client.id}, w.owner)
		defer w.relay.leaveRelay(w.owner)
	}
	defer w.withdrawFromHandover()
	if w.contended {
		w.enableHandover()
	}
	return w.tryUntilAcquired(ref)
}

// awaitTurn waits until w is first in its local queue. It returns false if the wait ends first.
func (w *waiter) awaitTurn(turn chan struct{}) bool {
	if turn == nil || syncx.Closed(turn) {
		return true
	}
	ahead := w.queue.ahead(turn)
	for !w.sleep(turn, monotime.Longest) {
		// If only a Multi's timeout ended the sleep, keep waiting while the queue is moving.
		aheadBefore := ahead
		ahead = w.queue.ahead(turn)
		if ahead == aheadBefore || w.waitLeft() <= 0 || w.interrupted() {
			if _, err := w.queue.outage(); err != nil {
				w.lastErr = err
			}
			return false
		}
		w.restartLockTimeout()
	}
	w.restartLockTimeout()
	return true
}

// tryUntilAcquired alternates tries and sleeps. It returns false if the wait ends first.
func (w *waiter) tryUntilAcquired(ref *holdRef) bool {
	sleptUntilPoll := false
	for {
		// The wake-up channel is taken before the try, so that no message is missed in between.
		woken, yield := w.queue.nextWakeup(w.kind.queuesLocally)
		start, handed := w.takeHandover()
		if handed && w.canSkipTry(start) {
			return w.startHold(start, ref)
		}
		if !handed && yield > 0 && w.canYield(yield) {
			if w.mayHaveUncountedWaiters() {
				w.listen() // If Java holds the lock only briefly, its release is the only sign.
			}
			if !w.sleep(woken, yield) {
				return false
			}
			if syncx.Closed(woken) {
				continue
			}
		}

		expectedFreeAt := w.freeAt
		if w.try(ref) {
			// A lock that came free before its expiry, with no message, suggests a dead subscriber
			// connection. A Simple lock is exempt, because other libraries release it silently.
			missedMessage := sleptUntilPoll && monotime.Now() < expectedFreeAt && !syncx.Closed(woken)
			if missedMessage && w.kind != simpleKind {
				w.client.hub.Reconnect()
			}
			return true
		}
		if w.interrupted() {
			return false
		}

		w.enableHandover()
		pause, retry := w.nextPause()
		if !retry || !w.sleep(woken, pause) {
			return false
		}
		sleptUntilPoll = !syncx.Closed(woken) && pause >= w.kind.pollInterval
	}
}

// sleep waits until woken is closed or pause has passed. It returns false if the wait is over.
func (w *waiter) sleep(woken <-chan struct{}, pause time.Duration) bool {
	w.contended = true
	left := w.sleepLeft()
	timer := time.NewTimer(min(pause, left))
	defer timer.Stop()
	select {
	case <-woken:
		return !w.interrupted()
	case <-timer.C:
		return pause < left && !w.interrupted()
	case <-w.ctx.Done():
	case <-w.client.tasks.Ctx.Done():
	}
	return false
}

func (w *waiter) interrupted() bool { return w.ctx.Err() != nil || w.client.tasks.Stopped() }

// nextPause subscribes after a failed try, and returns how long to wait for a message before the
// next one. retry is false if Redis refused the try, or has been unavailable for a whole Lease.
func (w *waiter) nextPause() (pause time.Duration, retry bool) {
	if errors.Is(w.lastErr, ErrUnavailable) {
		since, _ := w.queue.outage()
		return retryPause, monotime.Now().Sub(max(since, w.began)) < w.client.opts.Lease
	}
	if !errors.Is(w.lastErr, ErrNotAcquired) {
		return 0, false
	}

	pause = w.kind.pollInterval
	if !w.listen() {
		pause = unsubscribedPollInterval
	} else if w.kind.handsOver && !w.client.executor.MayBeCluster() {
		w.queue.subscribeAsCorral(w.tag)
	}

	now := monotime.Now()
	// A reader must try again when it stops giving way to writers, since no message marks that.
	if givesWayFor := w.began.Add(maxGiveWay).Sub(now); w.kind == readKind && givesWayFor > -retryPause {
		pause = min(pause, max(givesWayFor, retryPause))
	}
	return min(pause, w.freeAt.Sub(now)+time.Millisecond), true
}

// listen subscribes to the channels that can wake w, and reports whether they are all live.
func (w *waiter) listen() bool {
	if w.mayHaveUncountedWaiters() {
		w.queue.listenForSignatures()
	}
	if w.relay == nil {
		return w.queue.listen()
	}
	ownChannelReady := w.fair.onlyGoAhead || w.queue.listen()
	return w.relay.listen() && ownChannelReady
}

// try runs the acquire script once, and reports whether ref has the lock. Every try of a waiter has
// the same owner, so repeating one is safe.
func (w *waiter) try(ref *holdRef) bool {
	c := w.client
	op := &redisx.Op{Call: w.kind.calls[opAcquire], Keys: w.keys, Args: w.acquireArgs()}
	ctx, sent := w.ctx, monotime.Now()
	c.instanceKey.keepUntil(sent.Add(w.ttl))
	if left := w.waitLeft(); w.queue != nil && left < c.opts.Timeout {
		// The end of the wait also ends a try, but only after enough time for a healthy one.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(left, minTryTimeout))
		defer cancel()
	}

	finished, sentTwice := c.send(ctx, op)
	if sentTwice || !finished {
		w.needsUndo = true
	}
	if !finished {
		neverAnswered := w.freeAt == 0 && errors.Is(ctx.Err(), context.DeadlineExceeded)
		if neverAnswered || monotime.Now().Sub(sent) >= minTryTimeout {
			w.lastErr = lockError(w.name, redisx.ErrTimeout)
		}
		return false
	}

	r := parseReply(op)
	usable := w.recordReply(op, r, sent)
	if w.queue == nil {
		return usable && w.startHold(holdStart{token: r.token, sent: sent}, ref)
	}
	w.queue.recordTry(w.lastErr, sent)
	if !usable {
		return false
	}
	offered, _ := w.takeHandover() // The try may have found a lock that was handed to w.
	return w.startHold(holdStart{token: r.token, sent: sent, chain: offered.chain}, ref)
}

// acquireArgs returns the arguments of a try. Each kind's Lua file describes the third.
func (w *waiter) acquireArgs() []any {
	args := []any{w.owner, millis(w.ttl)}
	sharded := w.client.executor.MayBeCluster()
	switch {
	case w.kind == fencedKind && w.tokenAbove > 0:
		return append(args, w.tokenAbove)
	case w.kind == fairKind && w.fair.ticket != 0:
		return append(args, w.fair.ticket, w.channel, sharded)
	case w.kind == fairKind && w.queue != nil:
		return append(args, "join", w.channel, sharded)
	case w.kind == fairKind:
		return append(args, "", w.channel, sharded)
	case w.kind == readKind:
		return append(args, w.readerOption(), w.channel, sharded, w.signsReleases())
	case w.kind == writeKind && w.queue != nil && w.refIn(w.ctx, readKind) == nil:
		// A waiting writer keeps new readers out, unless it is waiting for its caller's read hold.
		return append(args, millis(waitingWriterTTL))
	}
	return args
}

// readerOption returns the argument that tells read.lua whether the reader w gives way to writers.
// A caller that holds the write side names that hold's owner, in order to be let in.
func (w *waiter) readerOption() string {
	if writer := w.refIn(w.ctx, writeKind); writer != nil {
		return strings.TrimSuffix(writer.hold.owner, writeKind.ownerSuffix)
	}
	if monotime.Now() >= w.began.Add(maxGiveWay) {
		return "no-yield"
	}
	return ""
}

// recordReply updates w from a finished try, and reports whether it gave w a hold that is usable.
func (w *waiter) recordReply(op *redisx.Op, r reply, sent monotime.Time) bool {
	err := op.Err
	if r.acquired && op.Unreplicated {
		err = errUnreplicated
	} else if r.acquired && monotime.Now() >= sent.Add(watchdog.Usable(w.leaseLength())) {
		err = errLateReply
	}
	if err != nil {
		w.lastErr = lockError(w.name, err)
		mayHaveRun := errors.Is(w.lastErr, ErrUnavailable) && !errors.Is(err, redisx.ErrDown)
		w.needsUndo = w.needsUndo || mayHaveRun
		return false
	}

	w.lastErr = ErrNotAcquired
	if r.acquired || (w.kind.recordsWaiters && w.queue != nil) {
		w.needsUndo = true
	}
	if r.acquired {
		return true
	}

	freeIn := monotime.Longest
	if r.number >= 0 {
		freeIn = time.Duration(min(r.number, monotime.Longest.Milliseconds())) * time.Millisecond
	}
	w.freeAt = monotime.Now().Add(freeIn)

	var status fairStatus
	if len(r.rest) == 3 { // Only fair.lua replies to a try with a list.
		status.ticket, _ = r.rest[0].(int64)
		status.goAhead, _ = r.rest[1].(int64)
		status.onlyGoAhead = r.rest[2] == int64(1)
	}
	if status.goAhead < w.fair.goAhead {
		w.restartLockTimeout()
	}
	w.fair = status
	return false
}
