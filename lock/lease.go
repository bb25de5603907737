package lock

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
)

// A Lease is one holder's hold on a Mutex. It is safe for concurrent use.
type Lease struct {
	mutex    *Mutex
	ctx      context.Context
	cancel   context.CancelCauseFunc
	shares   []*share // fixed once Lock has returned
	granted  monotime.Time
	atLeast  time.Duration // HoldAtLeast
	unlocked atomic.Bool
}

// A share is a lease's part in one hold.
type share struct {
	lease   *Lease
	hold    *hold
	outer   *share        // the share that this one re-entered, if any
	reentry chan struct{} // full while another has re-entered this one
}

type shareKey struct {
	callctx.Scoped
	client       *Client
	name, family string
}

// leaseContext is a lease's context: it knows the lease's locks.
type leaseContext struct {
	context.Context
	lease *Lease
}

func (c leaseContext) Value(key any) any {
	switch key := key.(type) {
	case shareKey:
		for _, s := range c.lease.shares {
			if h := s.hold; key == (shareKey{client: h.client, name: h.name, family: h.kind.family}) {
				return s
			}
		}
	case tokenKey:
		for _, s := range c.lease.shares {
			if h := s.hold; h.kind.hasToken && h.name == key.name {
				return h.token
			}
		}
	}
	return c.Context.Value(key)
}

func newLease(ctx context.Context, m *Mutex) *Lease {
	l := &Lease{mutex: m}
	ctx, l.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	l.ctx = leaseContext{ctx, l}
	return l
}

// liveShare returns the share in m's name and that family that ctx has, unless it has ended.
func liveShare(ctx context.Context, m *member, family string) *share {
	if s, ok := ctx.Value(shareKey{client: m.client, name: m.name, family: family}).(*share); ok && family != "" && s.lease.ctx.Err() == nil {
		return s
	}
	return nil
}

// take adds m to the lease: by re-entry if the wait's context holds it, else from Redis.
func (l *Lease) take(m *member, w *wait) error {
	s := &share{lease: l, reentry: make(chan struct{}, 1)}
	if outer := liveShare(w.ctx, m, m.kind.family); outer != nil {
		if err := m.kind.checkReentry(outer.hold, w.terms); err != nil {
			return err
		}
		if err := s.reenter(outer, w); err != nil {
			return err
		}
	}
	if s.hold == nil {
		if err := m.acquire(w, s); err != nil {
			return err
		}
	}
	l.shares = append(l.shares, s)
	return nil
}

// reenter waits to be outer's one re-entry. If outer ends first, s stays without a hold.
func (s *share) reenter(outer *share, w *wait) error {
	select {
	case outer.reentry <- struct{}{}:
	default:
		w.contended = true
		select {
		case outer.reentry <- struct{}{}:
		case <-outer.lease.ctx.Done():
			return nil
		case <-w.ctx.Done():
			return w.gaveUp(ErrNotAcquired)
		case <-time.After(w.sleepLeft()):
			return ErrNotAcquired
		}
	}
	if outer.hold.join(s, outer) {
		s.outer = outer
	} else {
		<-outer.reentry
	}
	return nil
}

// Context returns a context with the values of Lock's. It ends at Unlock, or with
// cause ErrLost before expiry can give the lock to anyone else. The lease is counted
// from when the last acknowledged renewal was sent.
func (l *Lease) Context() context.Context { return l.ctx }

// Unlock releases the lock, even if ctx has ended, and waits for a silent Redis for
// one Timeout at most. After ErrUnavailable the release is retried in the background.
// The error of a second call, or of a lease that was lost, matches ErrNotHeld.
func (l *Lease) Unlock(ctx context.Context) error {
	if l.unlocked.Swap(true) {
		return ErrNotHeld
	}
	err := l.end(true)
	c := l.mutex.members[0].client
	held := monotime.Now().Sub(l.granted)
	c.counts.holdTime.Add(int64(held))
	c.onUnlock(ctx, l.mutex.info(), held, err)
	return err
}

// abandon gives back a lease that its caller never got.
func (l *Lease) abandon() { _ = l.end(false) }

func (l *Lease) end(wasUsed bool) (err error) {
	l.cancel(nil) // before anybody else can have the lock
	var keepUntil monotime.Time
	if wasUsed {
		keepUntil = l.granted.Add(l.atLeast)
	}
	for _, s := range slices.Backward(l.shares) {
		if failed := s.hold.leave(s, wasUsed, keepUntil); err == nil || errors.Is(failed, ErrNotHeld) {
			err = failed // a loss matters most
		}
		if s.outer != nil {
			<-s.outer.reentry
		}
	}
	return err
}

func (l *Lease) do(ctx context.Context, fn func(context.Context) error) (err error) {
	fnCtx, cancel := context.WithCancelCause(l.ctx)
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })()
	defer func() {
		// If only the release failed, fn ran under the lock, and the release is retried.
		if unlockErr := l.Unlock(ctx); unlockErr != nil && !errors.Is(unlockErr, ErrUnavailable) {
			err = errors.Join(err, unlockErr)
		}
	}()
	return fn(withDeadlineOf{fnCtx, ctx})
}

// withDeadlineOf is a context that ends when another does, and so has its deadline.
type withDeadlineOf struct {
	context.Context
	other context.Context
}

func (c withDeadlineOf) Deadline() (time.Time, bool) { return c.other.Deadline() }

func (c withDeadlineOf) Err() error {
	err := c.Context.Err()
	if err != nil && errors.Is(context.Cause(c.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}
