package lock

import (
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	// undoWait is how long a failed Lock waits for its tries to be undone before it returns.
	undoWait = 100 * time.Millisecond
	// expiryMargin is how long after its expiry time a key is sure to be gone.
	expiryMargin = 10 * time.Millisecond
	// maxCleanupRuns limits a cleanup that keeps finding new readers. Those readers run cleanups
	// after their own releases.
	maxCleanupRuns = 3
)

// release ends the acquisition in Redis, and reports whether it held the lock. The lock stays taken
// until keepUntil, and is offered to next if that is not nil. If Redis is unavailable, the release
// is retried in the background for as long as the lock could last.
func (a acquisition) release(keepUntil monotime.Time, next *nextWaiter) (held bool, err error) {
	keep := keepUntil.Sub(monotime.Now())
	if held, err = a.tryRelease(keep, next); errors.Is(err, ErrUnavailable) {
		a.client.tasks.Go(func() { a.retryRelease(keepUntil) })
	}
	if keep > 0 {
		a.client.instanceKey.keepUntil(keepUntil)
		a.cleanupAfter(keep + expiryMargin)
		if a.kind == readKind {
			a.repairUntil(keepUntil)
		}
	}
	return held, err
}

// cleanupAfter wakes the waiters after delay, when HoldAtLeast has ended. They may not know that
// the lock expires then, because a Java reader that unlocks moves the expiry without a message.
func (a acquisition) cleanupAfter(delay time.Duration) {
	cleanup := func() error {
		_, err := a.cleanup(nil)
		return err
	}
	time.AfterFunc(delay, func() {
		a.client.tasks.Go(func() { _ = a.retry(0, cleanup) })
	})
}

func (a acquisition) retryRelease(keepUntil monotime.Time) {
	err := a.retry(retryPause, func() error {
		_, err := a.tryRelease(keepUntil.Sub(monotime.Now()), nil)
		return err
	})
	if err != nil {
		a.client.onError(err)
	}
}

// retry calls fn after delay, and again for as long as Redis is unavailable and the lock could
// last. It returns nil if the Client is closed.
func (a acquisition) retry(delay time.Duration, fn func() error) error {
	deadline := monotime.Now().Add(a.ttl)
	for a.client.pause(delay) {
		if err := fn(); !errors.Is(err, ErrUnavailable) || monotime.Now() >= deadline {
			return err
		}
		delay = retryPause
	}
	return nil
}

// tryRelease runs the release script once, and then a cleanup if the script asks for one.
func (a acquisition) tryRelease(keep time.Duration, next *nextWaiter) (held bool, err error) {
	c := a.client
	op := a.newOp(&a.kind.calls.release, keep)
	if next != nil {
		next.addTo(op)
	}
	receivedBefore := c.queues.beforeRelease(a.queueKey())
	sent := monotime.Now()
	c.executor.Do(op)
	if next != nil && next.notify(op, sent) {
		return true, nil
	}
	if op.Err != nil {
		return false, lockError(a.name, op.Err)
	}

	held, notified := parseHeldReply(op)
	if reply, _ := op.Reply.([]any); len(reply) > 0 {
		held = reply[0] != int64(notHeld)
		if notified, err = a.cleanup(reply[1:]); err != nil {
			return false, err
		}
	}
	if held {
		c.queues.afterRelease(a.queueKey(), receivedBefore, notified, monotime.Now().Sub(sent))
	}
	return held, nil
}

// cleanup finishes a release, and returns how many subscribers it notified. A script may touch only
// the keys that it is given, so the release of a read-write lock can ask to be continued with
// extraKeys, which are the markers of Java's readers.
func (a acquisition) cleanup(extraKeys []any) (notified int64, err error) {
	keys := slices.Clone(a.keys)
	for range maxCleanupRuns {
		for _, key := range extraKeys {
			name, _ := key.(string)
			keys = append(keys, name)
		}
		op := a.newOp(&a.kind.calls.cleanup, 0)
		op.Keys = keys
		a.client.executor.Do(op)
		if op.Err != nil {
			return 0, lockError(a.name, op.Err)
		}
		reply, _ := op.Reply.([]any)
		if len(reply) == 0 {
			notified, _ = op.Reply.(int64)
			return notified, nil
		}
		extraKeys = reply[1:]
	}
	return 0, nil
}

// undo removes a failed acquisition from Redis, whether it is the holder there or a waiter. The
// release sets the idempotency key, which stops any try that is still in flight. The caller has
// entered a.client.tasks.
func (a acquisition) undo() {
	undone := make(chan struct{})
	a.client.tasks.Fork(func() {
		defer close(undone)
		_, _ = a.release(0, nil)
	})
	select {
	case <-undone:
	case <-time.After(undoWait):
	}
}
