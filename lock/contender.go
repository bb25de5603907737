package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

const (
	// pollUnsubscribed is how often a waiter looks while no message can reach it.
	pollUnsubscribed = 100 * time.Millisecond
	// A try that has no answer after shortestTry counts as an outage when the wait ends.
	shortestTry = 100 * time.Millisecond
)

// A wait is one call of Lock.
type wait struct {
	terms
	ctx       context.Context
	began     monotime.Time
	contended bool // it did not get the lock at once
	// letGoAt is when a Multi stops waiting for a member, so as to release those that it holds.
	letGoAt  monotime.Time
	patience time.Duration // how far letGoAt is from the start of that wait, or from its last progress
}

func (w *wait) left() time.Duration { return w.began.Add(w.maxWait).Sub(monotime.Now()) }

// sleepLeft returns how long the caller may still sleep for the member that it is taking.
func (w *wait) sleepLeft() time.Duration {
	return min(w.began.Add(w.maxWait), w.letGoAt).Sub(monotime.Now())
}

// canYield reports whether the caller would still have time for a try after pause, which is itself
// longer than a round trip.
func (w *wait) canYield(pause time.Duration) bool {
	if deadline, has := w.ctx.Deadline(); has && time.Until(deadline) < 2*pause {
		return false
	}
	return pause < w.sleepLeft()
}

// gaveUp returns err, joined with the context's error if that is what ended the wait.
func (w *wait) gaveUp(err error) error {
	if ctxErr := w.ctx.Err(); ctxErr != nil {
		return fmt.Errorf("%w: %w", err, ctxErr)
	}
	return err
}

// A contender tries for one member until it has it.
type contender struct {
	acquisition
	*wait
	queue *localQueue // nil for a single try

	lastErr error         // ErrNotAcquired, or why the last try has no answer
	mayOwn  bool          // Redis may have the lock, or a place in its queue, under this owner
	place   place         // in a fair lock's queue
	heir    *heir         // once it stands for that
	freeAt  monotime.Time // when the lock expires, as last seen
}

// acquire gets m from Redis, and gives it to s. The caller has entered the Client.
func (m *member) acquire(w *wait, s *share) error {
	if err := w.ctx.Err(); err != nil {
		return w.gaveUp(ErrNotAcquired)
	}
	ct := &contender{acquisition: m.newAcquisition(), wait: w, lastErr: ErrNotAcquired}
	ct.life = max(ct.leaseLength(), ct.holdAtLeast)
	if ct.contend(s) {
		return nil
	}
	if ct.mayOwn {
		ct.undo()
	}
	if m.client.tasks.Stopped() {
		return ErrClosed
	}
	return w.gaveUp(ct.lastErr)
}

func (ct *contender) leaseLength() time.Duration { return cmp.Or(ct.lease, ct.client.opts.Lease) }

// contend tries until the lock is granted or the wait is over.
func (ct *contender) contend(s *share) bool {
	if ct.left() <= 0 {
		return ct.try(s)
	}
	queue, turn := ct.client.queues.join(queueKey{ct.name, ct.kind.waitsOn(ct.channel, ct.owner)}, ct.kind.inTurns)
	defer queue.leave(turn)
	ct.queue = queue
	if !ct.awaitTurn(turn) {
		return false
	}
	if ct.kind.relayed {
		defer queue.relayFrom(queueKey{ct.name, ct.kind.waitsOn(ct.channel, ct.client.id)}, ct.owner)()
	}
	defer ct.standDown()
	if ct.contended {
		ct.stand()
	}

	for timedOut := false; ; {
		woken, yield := ct.queue.next(ct.kind.inTurns) // before the try, so that no message falls in between
		if g := ct.inheritance(); g != nil && ct.canUse(g) {
			return newHold(ct.acquisition, *g, ct.terms, s)
		} else if g == nil && yield > 0 && ct.canYield(yield) {
			if ct.mayHaveUnseenWaiters() {
				ct.listen() // A short turn of Java's shows only in its release.
			}
			if !ct.sleep(woken, yield) {
				return false
			}
			if syncx.Closed(woken) {
				continue
			}
		}
		freeAt := ct.freeAt
		if ct.try(s) {
			if timedOut && monotime.Now() < freeAt && !ct.kind.mayBeSilent && !syncx.Closed(woken) {
				ct.client.hub.Reconnect() // it was released, and no message said so
			}
			return true
		}
		if ct.interrupted() {
			return false
		}
		ct.stand()
		pause, goOn := ct.nextPause()
		if !goOn || !ct.sleep(woken, pause) {
			return false
		}
		timedOut = !syncx.Closed(woken) && pause >= ct.kind.poll
	}
}

func (ct *contender) awaitTurn(turn chan struct{}) bool {
	if turn == nil || syncx.Closed(turn) {
		return true
	}
	for ahead := ct.queue.ahead(turn); ; ct.movedUp() {
		if ct.sleep(turn, monotime.Longest) {
			ct.movedUp()
			return true
		}
		before := ahead
		ahead = ct.queue.ahead(turn)
		if ahead == before || ct.left() <= 0 || ct.interrupted() {
			break
		}
	}
	if _, err := ct.queue.outage(); err != nil {
		ct.lastErr = err
	}
	return false
}

// sleep waits for woken or for pause to pass. It returns false if the wait is over.
func (ct *contender) sleep(woken <-chan struct{}, pause time.Duration) bool {
	ct.contended = true
	left := ct.sleepLeft()
	timer := time.NewTimer(min(pause, left))
	defer timer.Stop()
	select {
	case <-woken:
		return !ct.interrupted()
	case <-timer.C:
		return pause < left && !ct.interrupted()
	case <-ct.ctx.Done():
	case <-ct.client.tasks.Ctx.Done():
	}
	return false
}

func (ct *contender) interrupted() bool { return ct.ctx.Err() != nil || ct.client.tasks.Stopped() }

// nextPause returns how long to wait for a message before the next try.
func (ct *contender) nextPause() (pause time.Duration, goOn bool) {
	switch {
	case errors.Is(ct.lastErr, ErrUnavailable):
		since, _ := ct.queue.outage()
		return retryPause, monotime.Now().Sub(max(since, ct.began)) < ct.client.opts.Lease
	case !errors.Is(ct.lastErr, ErrNotAcquired):
		return 0, false
	}
	pause = ct.kind.poll
	if !ct.listen() {
		pause = pollUnsubscribed
	} else if ct.kind.passes && !ct.client.link.MayBeCluster() {
		ct.queue.beCounted(ct.tag)
	}
	if insistsIn := ct.began.Add(givingWay).Sub(monotime.Now()); ct.kind.shared && insistsIn > -retryPause {
		pause = min(pause, max(insistsIn, retryPause))
	}
	return min(pause, ct.freeAt.Sub(monotime.Now())+time.Millisecond), true
}

// listen subscribes to what ct must hear, and reports whether that reaches it.
func (ct *contender) listen() bool {
	if ct.mayHaveUnseenWaiters() {
		ct.queue.listenForSignatures()
	}
	relay := ct.queue.relay
	if relay == nil {
		return ct.queue.listen()
	}
	own := ct.place.amongOurs || ct.queue.listen()
	return relay.listen() && own
}

// try asks Redis once. The owner stays the same, so a try may be repeated.
func (ct *contender) try(s *share) bool {
	c := ct.client
	op := &redisx.Op{Call: &ct.kind.calls.acquire, Keys: ct.keys, Args: append([]any{ct.owner, millis(ct.life)}, ct.kind.acquireArgs(*ct)...)}
	ctx, sent := ct.ctx, monotime.Now()
	c.nameplate.keepUntil(sent.Add(ct.life))
	if left := ct.left(); ct.queue != nil && left < c.opts.Timeout {
		// The wait's end cuts a try short too, after enough time for a healthy one.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(left, shortestTry))
		defer cancel()
	}
	ended, twice := c.send(ctx, op)
	ct.mayOwn = ct.mayOwn || twice
	if !ended {
		ct.mayOwn = true
		if monotime.Now().Sub(sent) >= shortestTry || ct.freeAt == 0 && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			ct.lastErr = explain(ct.name, redisx.ErrTimeout)
		}
		return false
	}

	granted, n := grantOf(op)
	err := op.Err
	if granted && op.Unreplicated {
		err = errUnreplicated
	} else if granted && monotime.Now() >= sent.Add(watchdog.Usable(ct.leaseLength())) {
		err = errLateGrant
	}
	switch {
	case err != nil:
		ct.lastErr = explain(ct.name, err)
		ct.mayOwn = ct.mayOwn || errors.Is(ct.lastErr, ErrUnavailable) && !errors.Is(err, redisx.ErrDown)
	case !granted:
		ct.lastErr = ErrNotAcquired
		ct.freeAt = monotime.Now().Add(monotime.Longest)
		if n >= 0 {
			ct.freeAt = monotime.Now().Add(time.Duration(min(n, monotime.Longest.Milliseconds())) * time.Millisecond)
		}
		before := ct.place
		ct.place = placeOf(op, sent)
		if ct.place.ahead < before.ahead {
			ct.movedUp()
		}
		ct.mayOwn = ct.mayOwn || ct.kind.keepsPlaces && ct.queue != nil
	default:
		ct.lastErr = ErrNotAcquired
		ct.mayOwn = true
	}
	if ct.queue != nil {
		ct.queue.noteTry(ct.lastErr, sent)
	}
	return granted && err == nil && newHold(ct.acquisition, grant{token: n, sent: sent, streak: ct.streak()}, ct.terms, s)
}
