package lock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
)

// A Lease is one caller's time-limited right to a Mutex. It lasts from Lock until Unlock, unless it
// is lost first. It is safe for concurrent use.
type Lease struct {
	mutex      *Mutex
	ctx        context.Context
	cancel     context.CancelCauseFunc
	refs       []*holdRef // refs has one item for each lock, and is fixed once Lock returns.
	acquiredAt monotime.Time
	keepUntil  monotime.Time // keepUntil is when HoldAtLeast ends.
	unlocked   atomic.Bool
}

// A holdRef is one Lease's reference to one hold.
type holdRef struct {
	lease *Lease
	hold  *hold
	outer *holdRef // outer is the reference that was re-entered, if any.
	// reentry is a semaphore of size one. It is full while another Lease has re-entered this one.
	reentry chan struct{}
}

// A refKey is the context key of a holdRef.
type refKey struct {
	callctx.Scoped
	client             *Client
	name, reentryGroup string
}

// A tokenKey is the context key of a Fenced lock's token.
type tokenKey struct {
	callctx.Scoped
	name string
}

// Token returns the fencing token of the Fenced lock name, if ctx derives from a lease of that
// lock. A data store that remembers the highest token it has seen can then refuse a write from a
// holder that has not noticed the end of its lease.
func Token(ctx context.Context, name string) (int64, bool) {
	token, ok := ctx.Value(tokenKey{name: name}).(int64)
	return token, ok
}

// A leaseContext is the context of a Lease. Its values include the lease's holdRefs and tokens.
type leaseContext struct {
	context.Context
	lease *Lease
}

func (c leaseContext) Value(key any) any {
	switch key := key.(type) {
	case refKey:
		for _, ref := range c.lease.refs {
			if key == ref.hold.refKey(ref.hold.kind) {
				return ref
			}
		}
	case tokenKey:
		for _, ref := range c.lease.refs {
			if h := ref.hold; h.kind == fencedKind && h.name == key.name {
				return h.token
			}
		}
	}
	return c.Context.Value(key)
}

func (l *namedLock) refKey(k *kind) refKey {
	return refKey{client: l.client, name: l.name, reentryGroup: k.reentryGroup}
}

// refIn returns the live reference in ctx that kind k could re-enter under l's name, or nil.
func (l *namedLock) refIn(ctx context.Context, k *kind) *holdRef {
	ref, ok := ctx.Value(l.refKey(k)).(*holdRef)
	if !ok || k.reentryGroup == "" || ref.lease.ctx.Err() != nil {
		return nil
	}
	return ref
}

func newLease(ctx context.Context, m *Mutex) *Lease {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	l := &Lease{mutex: m, cancel: cancel}
	l.ctx = leaseContext{ctx, l}
	return l
}

// add adds lock to l. It re-enters the lock if the call's context holds it, and else acquires it.
func (l *Lease) add(lock *namedLock, call *lockCall) error {
	ref := &holdRef{lease: l, reentry: make(chan struct{}, 1)}
	if outer := lock.refIn(call.ctx, lock.kind); outer != nil {
		if err := ref.reenter(outer, lock.kind, call); err != nil {
			return err
		}
	}
	if ref.hold == nil {
		if err := lock.acquire(call, ref); err != nil {
			return err
		}
	}
	l.refs = append(l.refs, ref)
	return nil
}

// reenter waits until outer has no other re-entry, and then attaches ref to outer's hold. If outer
// ends first, reenter returns nil and leaves ref without a hold.
func (ref *holdRef) reenter(outer *holdRef, as *kind, call *lockCall) error {
	h := outer.hold
	if as == fencedKind && h.kind != fencedKind {
		return fmt.Errorf("corral/lock: %q is held without a token, so it cannot be re-entered as Fenced", h.name)
	}
	if as == fencedKind && call.tokenAbove > 0 && h.token <= call.tokenAbove {
		return fmt.Errorf("corral/lock: %q is held with token %d, which a re-entry cannot raise: unlock it first", h.name, h.token)
	}

	if !syncx.TrySend(outer.reentry) {
		call.contended = true
		select {
		case outer.reentry <- struct{}{}:
		case <-outer.lease.ctx.Done():
			return nil
		case <-call.ctx.Done():
			return call.withContextErr(ErrNotAcquired)
		case <-time.After(call.sleepLeft()):
			return ErrNotAcquired
		}
	}
	if !h.addRef(ref, outer) {
		<-outer.reentry
	}
	return nil
}

// Context returns a context that has the values of the one passed to Lock, and that ends at Unlock.
// If the lease is lost, it ends with the cause ErrLost, before Redis can let the lock expire. The
// lease is counted from when the last acknowledged renewal was sent.
func (l *Lease) Context() context.Context { return l.ctx }

// Unlock releases the lock, even if ctx has ended. It waits at most one Timeout for a Redis that
// does not answer. It then returns ErrUnavailable, and the release is retried in the background. If
// the lease was lost, or Unlock has been called before, the error matches ErrNotHeld.
func (l *Lease) Unlock(ctx context.Context) error {
	if l.unlocked.Swap(true) {
		return ErrNotHeld
	}
	err := l.end(true)
	c := l.mutex.locks[0].client
	held := monotime.Now().Sub(l.acquiredAt)
	c.count(func(s *Stats) { s.HoldTime += held })
	c.onUnlock(ctx, l.mutex.info(), held, err)
	return err
}

// abandon releases a lease that was never returned to the caller of Lock.
func (l *Lease) abandon() { _ = l.end(false) }

// end releases l's locks in reverse order. HoldAtLeast applies only if the lease was used.
func (l *Lease) end(wasUsed bool) (err error) {
	l.cancel(nil) // The context must end before anybody else can acquire the lock.
	var keepUntil monotime.Time
	if wasUsed {
		keepUntil = l.keepUntil
	}
	for _, ref := range slices.Backward(l.refs) {
		refErr := ref.hold.removeRef(ref, wasUsed, keepUntil)
		if err == nil || errors.Is(refErr, ErrNotHeld) { // A loss outranks any other error.
			err = refErr
		}
		if ref.outer != nil {
			<-ref.outer.reentry
		}
	}
	return err
}

// do runs fn with a context that ends when ctx or the lease does, and then unlocks.
func (l *Lease) do(ctx context.Context, fn func(context.Context) error) (err error) {
	fnCtx, cancel := context.WithCancelCause(l.ctx)
	defer cancel(nil)
	stop := context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })
	defer stop()
	defer func() {
		// ErrUnavailable is not reported: fn did run under the lock, and the release is retried.
		if unlockErr := l.Unlock(ctx); unlockErr != nil && !errors.Is(unlockErr, ErrUnavailable) {
			err = errors.Join(err, unlockErr)
		}
	}()
	return fn(doContext{fnCtx, ctx})
}

// A doContext is the context of the function passed to Do. It is canceled when the caller's context
// ends, so it reports the caller's deadline, and DeadlineExceeded once that has passed.
type doContext struct {
	context.Context
	caller context.Context
}

func (c doContext) Deadline() (time.Time, bool) { return c.caller.Deadline() }

func (c doContext) Err() error {
	err := c.Context.Err()
	if err != nil && errors.Is(context.Cause(c.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}
