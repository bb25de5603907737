package lock

import (
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	// undoWait is how long a Lock that fails waits to see its tries undone.
	undoWait = 100 * time.Millisecond
	// expiryMargin is how long after its time a key is sure to be gone.
	expiryMargin = 10 * time.Millisecond
)

// release ends the acquisition in Redis, and reports whether it held the lock. If Redis does not
// answer, that goes on in the background, for as long as the lock could last. The lock stays taken
// until keepUntil, or else may go to heir.
func (a acquisition) release(keepUntil monotime.Time, heir *heir) (held bool, err error) {
	keep := keepUntil.Sub(monotime.Now())
	if held, err = a.tryRelease(keep, heir); errors.Is(err, ErrUnavailable) {
		a.client.tasks.Go(func() { a.keepReleasing(keepUntil) })
	}
	if keep > 0 {
		a.client.nameplate.keepUntil(keepUntil)
		a.tidyIn(keep + expiryMargin)
		if a.kind.shared {
			a.upholdUntil(keepUntil)
		}
	}
	return held, err
}

// tidyIn wakes those who wait for an expiry that they were never told of: a Java reader that leaves
// moves it and says nothing.
func (a acquisition) tidyIn(d time.Duration) {
	time.AfterFunc(d, func() {
		a.client.tasks.Go(func() { _ = a.retry(0, func() error { _, err := a.tidy(nil); return err }) })
	})
}

func (a acquisition) keepReleasing(keepUntil monotime.Time) {
	err := a.retry(retryPause, func() error {
		_, err := a.tryRelease(keepUntil.Sub(monotime.Now()), nil)
		return err
	})
	if err != nil {
		a.client.onError(err)
	}
}

// retry calls try after pause, and again while Redis is unavailable and the lock could last.
func (a acquisition) retry(pause time.Duration, try func() error) error {
	for giveUp := monotime.Now().Add(a.life); ; pause = retryPause {
		select {
		case <-a.client.tasks.Ctx.Done():
			return nil
		case <-time.After(pause):
		}
		if err := try(); !errors.Is(err, ErrUnavailable) || monotime.Now() >= giveUp {
			return err
		}
	}
}

func (a acquisition) tryRelease(keep time.Duration, heir *heir) (held bool, err error) {
	c := a.client
	op := a.op(&a.kind.calls.release, keep)
	if heir != nil {
		heir.addTo(op)
	}
	heard := c.queues.beforeRelease(a.queueKey())
	sent := monotime.Now()
	c.link.Do(op)
	if heir != nil && heir.hear(op, sent) {
		return true, nil
	}
	if reply, _ := op.Reply.([]any); len(reply) > 0 {
		op.Reply = reply[0]
		var told int64
		if told, err = a.tidy(reply[1:]); err != nil {
			return false, err
		} else if op.Reply != int64(notHeld) {
			op.Reply = told
		}
	}
	if op.Err != nil {
		return false, explain(a.name, op.Err)
	}
	held, told := heldOf(op)
	if held {
		c.queues.afterRelease(a.queueKey(), heard, told, monotime.Now().Sub(sent))
	}
	return held, nil
}

// tidy does what a release could not without more keys, and returns how many subscribers it told.
// Readers that keep coming tidy after their own releases.
func (a acquisition) tidy(needs []any) (told int64, err error) {
	const maxRounds = 3
	keys := slices.Clone(a.keys)
	for range maxRounds {
		for _, key := range needs {
			name, _ := key.(string)
			keys = append(keys, name)
		}
		op := a.op(&a.kind.calls.tidy, 0)
		op.Keys = keys
		a.client.link.Do(op)
		if op.Err != nil {
			return 0, explain(a.name, op.Err)
		}
		reply, _ := op.Reply.([]any)
		if len(reply) == 0 {
			told, _ = op.Reply.(int64)
			return told, nil
		}
		needs = reply[1:]
	}
	return 0, nil
}

// undo gives back whatever a failed acquisition may have got: the lock, or a place
// in its queue. The latch stops a try that is still on its way. The caller has
// entered the Client.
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
