package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/hooks"
	"github.com/corral/corral/internal/base/monotime"
)

// A Mutex is a named lock, or several joined by [Multi]. It has no state of its own, so it is cheap
// to make for each use. It is safe for concurrent use.
type Mutex struct {
	locks []*namedLock
	err   error // Every method returns this error if a name, or the list of locks, is invalid.
}

// Lock waits until it has acquired the lock. ctx limits the wait, but not the hold. A Lock that
// fails holds nothing.
//
// The error matches ErrNotAcquired if somebody else still holds the lock when the wait ends. It
// matches ErrUnavailable if Redis does not answer for one Options.Lease, or until the wait ends. If
// ctx has ended, the error also matches ctx.Err().
func (m *Mutex) Lock(ctx context.Context, opts ...Option) (*Lease, error) {
	options, err := applyOptions(opts)
	if err = cmp.Or(m.err, err); err != nil {
		return nil, err
	}
	c := m.locks[0].client
	call := &lockCall{callOptions: options, began: monotime.Now()}
	var done func(error)
	call.ctx, done = hooks.Begin(ctx, &c.hooks, "OnWait", m.info(), func(h *Hooks) hooks.Span[Info] { return h.OnWait })
	c.count(func(s *Stats) { s.Waiting++ })

	lease, err := m.acquireAll(ctx, call)

	c.count(func(s *Stats) {
		s.Waiting--
		s.WaitTime += monotime.Now().Sub(call.began)
		if call.contended {
			s.Waits++
		}
		if err == nil {
			s.Acquired++
		} else if errors.Is(err, ErrNotAcquired) {
			s.NotAcquired++
		}
	})
	done(err)
	return lease, err
}

// acquireAll makes attempts (multi.go) until one of them has added all of m's locks to a Lease.
func (m *Mutex) acquireAll(ctx context.Context, call *lockCall) (*Lease, error) {
	// Close waits for these tasks, which leaves time to release the locks of a partial attempt.
	for _, lock := range m.locks {
		if !lock.client.tasks.Enter() {
			return nil, ErrClosed
		}
		defer lock.client.tasks.Leave()
	}

	current := attempt{lockTimeout: firstLockTimeout}
	for {
		lease := newLease(ctx, m)
		failedAt, err := current.run(lease, call)
		// A Multi can lose one lock while it waits for another, and must then start again.
		lostOne := len(m.locks) > 1 && lease.ctx.Err() != nil
		if err == nil && !lostOne {
			lease.acquiredAt = monotime.Now()
			lease.keepUntil = lease.acquiredAt.Add(call.holdAtLeast)
			return lease, nil
		}

		failed := err != nil && !call.lockTimedOut(err)
		lease.abandon()
		switch {
		case failed:
			return nil, err
		case call.waitLeft() <= 0 || ctx.Err() != nil:
			return nil, call.withContextErr(ErrNotAcquired)
		case err != nil:
			current = current.next(failedAt)
		}
	}
}

// TryLock is like Lock, but does not wait. It returns ErrNotAcquired if somebody holds the lock.
func (m *Mutex) TryLock(ctx context.Context, opts ...Option) (*Lease, error) {
	return m.Lock(ctx, append(slices.Clip(opts), Wait(0))...)
}

// A Result is the outcome of LockAsync.
type Result struct {
	Lease *Lease
	Err   error
}

// LockAsync runs Lock on another goroutine, and sends one Result on the channel. If nobody has
// received an acquired lease when ctx ends, or after one Options.Lease, the lock is released and
// the Result is replaced by one with an error.
func (m *Mutex) LockAsync(ctx context.Context, opts ...Option) <-chan Result {
	results := make(chan Result, 1)
	go func() {
		lease, err := m.Lock(ctx, opts...)
		results <- Result{lease, err}
		if err != nil {
			return
		}
		select {
		case <-ctx.Done():
		case <-lease.ctx.Done():
		case <-time.After(m.locks[0].client.opts.Lease):
		}
		select {
		case <-results: // Nobody has received the lease, and taking it back ensures nobody will.
			cause := cmp.Or(ctx.Err(), context.Cause(lease.ctx), ErrLost)
			lease.abandon()
			results <- Result{Err: errors.Join(ErrNotAcquired, cause)}
		default:
		}
	}()
	return results
}

// Do acquires the lock, runs fn, and unlocks, even if fn panics. The context passed to fn ends when
// ctx does, or when the lease is lost. If the lease was lost, the error matches ErrLost, even if fn
// returned nil.
func (m *Mutex) Do(ctx context.Context, fn func(context.Context) error, opts ...Option) error {
	lease, err := m.Lock(ctx, opts...)
	if err != nil {
		return err
	}
	return lease.do(ctx, fn)
}

// TryDo is like Do, but does not wait. It returns (false, nil) if somebody holds the lock.
func (m *Mutex) TryDo(ctx context.Context, fn func(context.Context) error, opts ...Option) (ran bool, err error) {
	lease, err := m.TryLock(ctx, opts...)
	switch {
	case err == nil:
		return true, lease.do(ctx, fn)
	case errors.Is(err, ErrNotAcquired) && ctx.Err() == nil:
		return false, nil
	}
	return false, err
}

// ForceUnlock frees the lock no matter who holds it, and reports whether anybody did. The holder
// finds out at its next renewal.
//
// For a Fair lock, held or not, it also drops the Java waiters that seem dead from the queue. A
// live waiter can seem dead, for example if it subscribes on a replica. Such a waiter is woken, and
// joins again at the back.
func (m *Mutex) ForceUnlock(ctx context.Context) (bool, error) {
	held, _, err := m.runOnEach(ctx, opForce)
	return held, err
}

// Held reports whether anybody holds the lock, and how long it will last unless it is renewed. left
// is negative if the lock has no expiry. A Multi is held if any of its locks is.
func (m *Mutex) Held(ctx context.Context) (held bool, left time.Duration, err error) {
	held, ms, err := m.runOnEach(ctx, opPeek)
	return held, time.Duration(ms) * time.Millisecond, err
}

// runOnEach runs a force or a peek on each of m's locks, and reports whether any was held. After a
// peek, longestMs is the longest TTL among them, or negative if one has no expiry.
func (m *Mutex) runOnEach(ctx context.Context, operation string) (anyHeld bool, longestMs int64, err error) {
	if err := cmp.Or(m.err, ctx.Err()); err != nil {
		return false, 0, err
	}
	for _, lock := range m.locks {
		op := lock.newAcquisition().newOp(operation, 0)
		if finished, _ := lock.client.send(ctx, op); !finished {
			return anyHeld, longestMs, ctx.Err()
		}
		if op.Err != nil {
			return anyHeld, longestMs, lockError(lock.name, op.Err)
		}
		ms := parseReply(op).number
		held := ms != notHeld
		anyHeld = anyHeld || held
		if held && longestMs >= 0 && (ms > longestMs || ms < 0) {
			longestMs = ms
		}
	}
	return anyHeld, longestMs, nil
}

func (m *Mutex) info() Info {
	if len(m.locks) > 1 {
		return Info{Kind: "multi"}
	}
	return Info{Kind: m.locks[0].kind.name}
}

// A lockCall is the state of one call of Lock.
type lockCall struct {
	callOptions
	ctx       context.Context
	began     monotime.Time
	contended bool // The call has had to wait.

	// At lockDeadline a Multi stops waiting for its current lock, and releases those that it holds.
	// The deadline is lockTimeout after that wait began, or after it last made progress.
	lockDeadline monotime.Time
	lockTimeout  time.Duration
}

// waitLeft returns how much of the time allowed by the Wait option remains.
func (c *lockCall) waitLeft() time.Duration { return c.began.Add(c.maxWait).Sub(monotime.Now()) }

// sleepLeft returns how much longer the call may sleep for its current lock.
func (c *lockCall) sleepLeft() time.Duration {
	return min(c.began.Add(c.maxWait), c.lockDeadline).Sub(monotime.Now())
}

// canYield reports whether the call would still have time for a try after pausing for other
// waiters. Such a pause is longer than a round trip, so twice the pause is enough for both.
func (c *lockCall) canYield(pause time.Duration) bool {
	if deadline, ok := c.ctx.Deadline(); ok && time.Until(deadline) < 2*pause {
		return false
	}
	return pause < c.sleepLeft()
}

// withContextErr returns err, joined with the context's error if the context has ended.
func (c *lockCall) withContextErr(err error) error {
	if ctxErr := c.ctx.Err(); ctxErr != nil {
		return fmt.Errorf("%w: %w", err, ctxErr)
	}
	return err
}
