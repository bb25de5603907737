package lock

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/internal/chans"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/watchdog"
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
	began     mono.Time
	contended bool // it did not get the lock at once
}

func (w *wait) left() time.Duration { return w.began.Add(w.patience).Sub(mono.Now()) }

// gaveUp returns err, joined with the context's error if that is what ended the wait.
func (w *wait) gaveUp(err error) error {
	if ctxErr := w.ctx.Err(); ctxErr != nil {
		return fmt.Errorf("%w: %w", err, ctxErr)
	}
	return err
}

// sleep waits for woken or for pause to pass. It returns false if the wait is over.
func (w *wait) sleep(c *Client, woken <-chan struct{}, pause time.Duration) bool {
	w.contended = true
	left := w.left()
	timer := time.NewTimer(min(pause, left))
	defer timer.Stop()
	select {
	case <-woken:
		return true
	case <-timer.C:
		return pause < left
	case <-w.ctx.Done():
	case <-c.crew.Ctx.Done():
	}
	return false
}

// A contender tries for one member until it has it.
type contender struct {
	claim
	*wait
	room *room

	lastErr error // ErrNotAcquired, or why the last try has no answer
	mayOwn  bool  // Redis may have the lock, or a place in its queue, under this claim
	queued  bool
	freeAt  mono.Time // when the lock expires, as last seen
}

// acquire gets m from Redis, and gives it to s. The caller has entered the Client.
func (m *member) acquire(w *wait, s *share) error {
	c := m.client
	if err := w.ctx.Err(); err != nil {
		return w.gaveUp(ErrNotAcquired)
	}

	ct := &contender{claim: m.newClaim(), wait: w, lastErr: ErrNotAcquired}
	var granted bool
	if w.left() <= 0 {
		granted = ct.try(s)
	} else {
		granted = ct.contend(s)
	}
	if granted {
		return nil
	}
	if ct.mayOwn {
		ct.undo()
	}
	if c.crew.Stopped() {
		return ErrClosed
	}
	return w.gaveUp(ct.lastErr)
}

// contend tries until the lock is granted or the wait is over.
func (ct *contender) contend(s *share) bool {
	c, channel := ct.client, ct.channel
	if ct.kind == fairKind {
		channel += ":" + ct.owner
	}
	var turn chan struct{}
	ct.room, turn = c.enterRoom(channel, ct.kind.inTurns)
	defer c.leaveRoom(ct.room, turn)
	if !ct.awaitTurn(turn) {
		return false
	}

	for timedOut := false; ; {
		woken, yield := c.listen(ct.room, ct.kind.inTurns) // before the try, so that no message falls in between
		if yield > 0 && yield < ct.left() {
			if !ct.sleep(c, woken, yield) {
				return false
			}
			if chans.Closed(woken) {
				continue
			}
		}
		freeAt := ct.freeAt
		if ct.try(s) {
			if timedOut && mono.Now() < freeAt && ct.kind != simpleKind && !chans.Closed(woken) {
				c.hub.Reconnect() // it was released, and no message said so
			}
			return true
		}
		pause, goOn := ct.nextPause()
		if !goOn || !ct.sleep(c, woken, pause) {
			return false
		}
		timedOut = !chans.Closed(woken) && pause >= ct.kind.poll
	}
}

func (ct *contender) awaitTurn(turn chan struct{}) bool {
	if turn == nil || chans.Closed(turn) || ct.sleep(ct.client, turn, mono.Longest) {
		return true
	}
	if _, err := ct.client.outage(ct.room); err != nil {
		ct.lastErr = err
	}
	return false
}

// nextPause returns how long to wait for a message before the next try.
func (ct *contender) nextPause() (pause time.Duration, goOn bool) {
	c := ct.client
	switch {
	case errors.Is(ct.lastErr, ErrUnavailable):
		since, _ := c.outage(ct.room)
		return retryPause, mono.Now().Sub(max(since, ct.began)) < c.opts.Lease
	case !errors.Is(ct.lastErr, ErrNotAcquired):
		return 0, false
	}
	pause = ct.kind.poll
	if !c.subscribe(ct.room) {
		pause = pollUnsubscribed
	}
	return min(pause, ct.freeAt.Sub(mono.Now())+time.Millisecond), true
}

// try asks Redis once. The owner stays the same, so a try may be repeated.
func (ct *contender) try(s *share) bool {
	c, lease := ct.client, ct.client.opts.Lease
	if ct.fixed {
		lease = ct.lease
	}
	ct.life = max(lease, ct.holdAtLeast)
	op := ct.acquireOp(ct.extra())
	ctx, sent := ct.ctx, mono.Now()
	if left := ct.left(); ct.room != nil && left < c.opts.Timeout {
		// The wait's end cuts a try short too, after enough time for a healthy one.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(left, shortestTry))
		defer cancel()
	}
	if !c.run(ctx, op) {
		if ct.mayOwn = true; mono.Now().Sub(sent) >= shortestTry || ct.freeAt == 0 && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			ct.lastErr = explain(ct.name, link.ErrTimeout)
		}
		return false
	}

	granted, n := grantOf(op)
	err := op.Err
	if granted && op.Unreplicated {
		err = errUnreplicated
	} else if granted && mono.Now() >= sent.Add(watchdog.Usable(lease)) {
		err = errLateGrant
	}
	switch {
	case err != nil:
		ct.lastErr = explain(ct.name, err)
		ct.mayOwn = ct.mayOwn || errors.Is(ct.lastErr, ErrUnavailable) && !errors.Is(err, link.ErrDown)
	case !granted:
		ct.lastErr, ct.freeAt = ErrNotAcquired, mono.Now().Add(mono.Longest)
		if n >= 0 {
			ct.freeAt = mono.Now().Add(time.Duration(min(n, mono.Longest.Milliseconds())) * time.Millisecond)
		}
		ct.queued = ct.kind == fairKind && ct.room != nil
		ct.mayOwn = ct.mayOwn || ct.queued
	default:
		ct.lastErr, ct.mayOwn = ErrNotAcquired, true
	}
	c.noteTry(ct.room, ct.lastErr, sent)
	return granted && err == nil && newHold(ct.claim, n, sent, ct.terms, s)
}

// extra returns the last argument of an acquire, if it has one.
func (ct *contender) extra() string {
	switch {
	case ct.kind == readKind:
		if s := liveShare(ct.ctx, ct.member, writeKind.family); s != nil {
			return strings.TrimSuffix(s.hold.owner, writeKind.suffix)
		}
	case ct.kind == fencedKind && ct.tokenAbove > 0:
		return strconv.FormatInt(ct.tokenAbove, 10)
	case ct.kind != fairKind || ct.room == nil:
	case ct.queued:
		return "stay"
	default:
		return "join"
	}
	return ""
}
