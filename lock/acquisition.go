package lock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/keys/lockname"
	"github.com/corral/corral/internal/redisx"
)

const (
	// notHeld is the reply NOT_HELD of common.lua.
	notHeld = -2

	idempotencyKeyPrefix = "corral_lock_done"

	// undoWait is how long a failed Lock waits for its tries to be undone before it returns.
	undoWait = 100 * time.Millisecond
	// expiryMargin is how long after its expiry time a key is sure to be gone.
	expiryMargin = 10 * time.Millisecond
	// maxCleanupRuns limits a cleanup that keeps finding new readers. Those readers run cleanups
	// after their own releases.
	maxCleanupRuns = 3
)

// An acquisition is one owner's dealings with one lock in Redis, from its first try to its release.
type acquisition struct {
	*namedLock
	// owner identifies the acquisition in Redis. It is unique, and has the form of Redisson's.
	owner string
	// keys are the script's KEYS: the lock, the idempotency key, and then the kind's own.
	keys []string
	// ttl is the longest that the lock can last without a renewal.
	ttl time.Duration
}

func (l *namedLock) newAcquisition() acquisition {
	owner := l.client.id + ":" + strconv.FormatUint(l.client.lastOwner.Add(1), 10) + l.kind.ownerSuffix
	keys := []string{l.name, idempotencyKeyPrefix + ":" + l.tag + ":" + owner}
	name := lockname.Name{Key: l.name, Tag: l.tag}
	switch l.kind {
	case fencedKind:
		keys = append(keys, name.Counter())
	case fairKind:
		keys = append(keys, name.FairKeys()...)
	case writeKind:
		keys = append(keys, name.HoldEnds(), name.WaitingWriter())
	case readKind:
		keys = append(keys, name.HoldEnds(), name.WaitingWriter(), name.ReadMarker(owner, "1"))
	}
	return acquisition{namedLock: l, owner: owner, keys: keys}
}

func (a acquisition) idempotencyKey() string { return a.keys[1] }

// newOp prepares any operation except an acquire or a renewal. After a release, the lock stays
// taken for keep.
func (a acquisition) newOp(operation string, keep time.Duration) *redisx.Op {
	c := a.client
	args := []any{a.owner, millis(keep), millis(c.idempotencyTTL), a.channel, c.executor.MayBeCluster(), a.signsReleases()}
	return &redisx.Op{Call: a.kind.calls[operation], Keys: a.keys, Args: args}
}

// A reply is a script's reply, in any of the forms that common.lua describes.
type reply struct {
	acquired bool // The reply is a string, which holds the token.
	token    int64
	number   int64 // number is the reply itself, or the first item of a list.
	rest     []any // rest has the other items of a list. It is nil if the reply is not a list.
}

func parseReply(op *redisx.Op) (r reply) {
	switch value := op.Reply.(type) {
	case string:
		r.acquired = true
		r.token, _ = strconv.ParseInt(value, 10, 64)
	case int64:
		r.number = value
	case []any:
		r.number, _ = value[0].(int64)
		r.rest = value[1:]
	}
	return r
}

// release ends the acquisition in Redis, and reports whether it held the lock. The lock stays taken
// until keepUntil, and is offered to next if that is not nil. If Redis is unavailable, the release
// is retried in the background.
func (a acquisition) release(keepUntil monotime.Time, next *waiter) (held bool, err error) {
	c := a.client
	keep := keepUntil.Sub(monotime.Now())
	if held, err = a.tryRelease(keep, next); errors.Is(err, ErrUnavailable) {
		c.tasks.Go(func() { a.retryRelease(keepUntil) })
	}
	if keep <= 0 {
		return held, err
	}

	c.instanceKey.keepUntil(keepUntil)
	// A cleanup wakes the waiters when HoldAtLeast ends. They may not know that the lock expires
	// then, because a Java reader that unlocks moves the expiry without a message.
	time.AfterFunc(keep+expiryMargin, func() { c.tasks.Go(a.retryCleanup) })
	if a.kind == readKind {
		a.repairUntil(keepUntil)
	}
	return held, err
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

func (a acquisition) retryCleanup() {
	_ = a.retry(0, func() error {
		_, err := a.cleanup(nil)
		return err
	})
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
func (a acquisition) tryRelease(keep time.Duration, next *waiter) (held bool, err error) {
	c := a.client
	op := a.newOp(opRelease, keep)
	if next != nil {
		op.Keys = append(slices.Clip(op.Keys), next.idempotencyKey())
		op.Args = append(op.Args, next.owner, millis(next.ttl), listenersChannelPrefix+a.tag)
	}
	receivedBefore := c.queues.beforeRelease(a.queueKey())
	sent := monotime.Now()
	c.executor.Do(op)
	if next != nil && next.finishHandover(op, sent) {
		return true, nil
	}
	if op.Err != nil {
		return false, lockError(a.name, op.Err)
	}

	r := parseReply(op)
	held, notified := r.number != notHeld, r.number
	if r.rest != nil {
		if notified, err = a.cleanup(r.rest); err != nil {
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
// extraKeys, which hold the leases of Java's readers.
func (a acquisition) cleanup(extraKeys []any) (notified int64, err error) {
	a.keys = slices.Clone(a.keys)
	for range maxCleanupRuns {
		for _, key := range extraKeys {
			a.keys = append(a.keys, fmt.Sprint(key))
		}
		op := a.newOp(opCleanup, 0)
		a.client.executor.Do(op)
		if op.Err != nil {
			return 0, lockError(a.name, op.Err)
		}
		r := parseReply(op)
		if r.rest == nil {
			return r.number, nil
		}
		extraKeys = r.rest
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
	syncx.Await(context.Background(), undone, monotime.Now().Add(undoWait))
}
