package lock

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
)

// A Mutex is a named lock, or several. It holds no state, costs nothing to make,
// and is safe for concurrent use.
type Mutex struct {
	members []*member
	err     error // what is wrong with its name or its members
}

// Lock waits for the lock. ctx bounds the wait, not the hold; if it ends, the error
// matches its error too. The error matches ErrNotAcquired if somebody has the lock,
// and ErrUnavailable if Redis does not answer for one Lease, or until the wait ends.
// A Lock that fails holds nothing.
func (m *Mutex) Lock(ctx context.Context, opts ...Option) (*Lease, error) {
	t, err := termsOf(opts)
	if err = cmp.Or(m.err, err); err != nil {
		return nil, err
	}
	c := m.members[0].client
	w := &wait{terms: t, began: monotime.Now()}
	var done func(error)
	w.ctx, done = c.onWait(ctx, m.info())
	c.counts.waiting.Add(1)
	lease, err := m.takeAll(ctx, w)
	c.counts.waiting.Add(-1)
	c.counts.waitEnded(w, err)
	done(err)
	return lease, err
}

func (m *Mutex) takeAll(ctx context.Context, w *wait) (*Lease, error) {
	for _, member := range m.members { // so that Close leaves the time to give members back
		if !member.client.tasks.Enter() {
			return nil, ErrClosed
		}
		defer member.client.tasks.Leave()
	}
	for next := (round{patience: firstPatience}); ; {
		lease := newLease(ctx, m)
		stoppedAt, err := next.take(lease, w)
		if err == nil && (len(m.members) == 1 || lease.ctx.Err() == nil) {
			lease.granted = monotime.Now()
			lease.atLeast = w.holdAtLeast
			return lease, nil
		}
		if err != nil && !w.mustLetGo(err) {
			lease.abandon()
			return nil, err
		}
		// The wait for a member was too long, or another ran out meanwhile.
		lease.abandon()
		if w.left() <= 0 || ctx.Err() != nil {
			return nil, w.gaveUp(ErrNotAcquired)
		}
		if err != nil {
			next = next.after(stoppedAt)
		}
	}
}

// TryLock is Lock without waiting: it returns ErrNotAcquired if somebody has the lock.
func (m *Mutex) TryLock(ctx context.Context, opts ...Option) (*Lease, error) {
	return m.Lock(ctx, append(opts[:len(opts):len(opts)], Wait(0))...)
}

// A Result is the outcome of LockAsync.
type Result struct {
	Lease *Lease
	Err   error
}

// LockAsync is Lock on another goroutine. The channel gives one Result. A grant
// that nobody receives is released when ctx ends, or after one Lease, and the Result
// then has an error.
func (m *Mutex) LockAsync(ctx context.Context, opts ...Option) <-chan Result {
	results := make(chan Result, 1)
	go func() {
		lease, err := m.Lock(ctx, opts...)
		results <- (Result{lease, err})
		if err != nil {
			return
		}
		select {
		case <-ctx.Done():
		case <-lease.ctx.Done():
		case <-time.After(m.members[0].client.opts.Lease):
		}
		select {
		case <-results: // still there: nobody has taken it, and now nobody can
			cause := cmp.Or(ctx.Err(), context.Cause(lease.ctx), ErrLost)
			lease.abandon()
			results <- Result{Err: errors.Join(ErrNotAcquired, cause)}
		default:
		}
	}()
	return results
}

// Do runs fn under the lock, and unlocks, on a panic too. fn's context ends when
// ctx does or the lease is lost. If it was lost, the error matches ErrLost, even if
// fn returned nil.
func (m *Mutex) Do(ctx context.Context, fn func(context.Context) error, opts ...Option) error {
	lease, err := m.Lock(ctx, opts...)
	if err != nil {
		return err
	}
	return lease.do(ctx, fn)
}

// TryDo is Do without waiting. If somebody has the lock it returns (false, nil).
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

// ForceUnlock frees the lock whoever has it, and reports whether anybody did. The
// holder learns of it at its next renewal.
//
// Held or not, a Fair lock's queue also loses the Java waiters that seem dead. A live one
// that is taken for dead, as when it listens on a replica, is woken and joins at the back.
func (m *Mutex) ForceUnlock(ctx context.Context) (bool, error) {
	held, _, err := m.each(ctx, func(c *calls) *redisx.Call { return &c.force })
	return held, err
}

// Held reports whether anybody has the lock, and when it expires unless it is
// renewed; left is negative if it has no expiry. A Multi is held if any member is.
func (m *Mutex) Held(ctx context.Context) (held bool, left time.Duration, err error) {
	held, ms, err := m.each(ctx, func(c *calls) *redisx.Call { return &c.peek })
	return held, time.Duration(ms) * time.Millisecond, err
}

// each runs an operation on every member. It returns whether any said yes, and the
// largest number of those that did.
func (m *Mutex) each(ctx context.Context, pick func(*calls) *redisx.Call) (some bool, most int64, err error) {
	if err := cmp.Or(m.err, ctx.Err()); err != nil {
		return false, 0, err
	}
	for _, member := range m.members {
		a := member.newAcquisition()
		op := a.op(pick(a.kind.calls), 0)
		if ended, _ := a.client.send(ctx, op); !ended {
			return some, most, ctx.Err()
		}
		if op.Err != nil {
			return some, most, explain(a.name, op.Err)
		}
		if yes, n := heldOf(op); yes && (!some || most >= 0 && (n > most || n < 0)) {
			some, most = true, n
		}
	}
	return some, most, nil
}

func (m *Mutex) info() Info {
	if len(m.members) > 1 {
		return Info{Kind: "multi"}
	}
	return Info{Kind: m.members[0].kind.name}
}
