// Package syncx adds to package sync what the library needs to coordinate its goroutines. Signals
// over channels wake them, a Group starts and stops them, and a Counter lets them count without
// contention.
package syncx

import (
	"context"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

// TrySend signals on c unless that would block, and reports whether it did.
func TrySend(c chan<- struct{}) bool {
	select {
	case c <- struct{}{}:
		return true
	default:
		return false
	}
}

// Closed reports whether c, on which nothing is ever sent, has been closed.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// A Broadcast is a signal that wakes all its waiters, and can be fired again. Its zero value is
// ready to use. It is not safe for concurrent use, so its owner must guard it with a mutex.
type Broadcast struct{ next chan struct{} }

// Next returns the channel that the next Fire closes.
func (b *Broadcast) Next() <-chan struct{} {
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// Fire wakes every goroutine that waits on a channel from Next.
func (b *Broadcast) Fire() {
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// Await waits until c is closed, ctx ends or the deadline passes, and reports whether c is closed.
// With a nil c it is a sleep that ctx can interrupt.
func Await(ctx context.Context, c <-chan struct{}, deadline monotime.Time) bool {
	var timer <-chan time.Time
	if deadline < monotime.Forever {
		timer = time.After(deadline.Sub(monotime.Now()))
	}
	select {
	case <-c:
		return true
	case <-ctx.Done():
	case <-timer:
	}
	return Closed(c)
}

// A Group tracks the goroutines and calls of one owner, so that the owner can stop them and wait
// for them when it closes. It is safe for concurrent use.
type Group struct {
	// Ctx ends when the Group stops.
	Ctx context.Context

	cancel context.CancelCauseFunc
	mu     sync.RWMutex // It keeps Enter from adding work after Stop, when Wait may be running.
	work   sync.WaitGroup
}

// NewGroup returns a Group with no work.
func NewGroup() *Group { return NewGroupUnder(context.Background()) }

// NewGroupUnder returns a Group that also stops when parent ends. The owner must still call
// Stop before Wait.
func NewGroupUnder(parent context.Context) *Group {
	g := new(Group)
	g.Ctx, g.cancel = context.WithCancelCause(parent)
	return g
}

// Stopped reports whether Stop has been called, or the parent context has ended.
func (g *Group) Stopped() bool { return g.Ctx.Err() != nil }

// Enter counts the caller as work until it calls Leave. If the Group has stopped, Enter reports
// false and counts nothing.
func (g *Group) Enter() bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.Stopped() {
		return false
	}
	g.work.Add(1)
	return true
}

// Leave ends the work that a successful Enter began.
func (g *Group) Leave() { g.work.Done() }

// Go runs fn on a new goroutine unless the Group has stopped, and reports whether it did.
func (g *Group) Go(fn func()) bool {
	if !g.Enter() {
		return false
	}
	defer g.Leave()
	g.Fork(fn)
	return true
}

// Fork runs fn on a new goroutine, even after Stop. Its caller must itself be work of the Group.
func (g *Group) Fork(fn func()) { g.work.Go(fn) }

// Stop ends Ctx with cause, and lets no more work enter.
func (g *Group) Stop(cause error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel(cause)
}

// Wait waits for all work to end. It must follow Stop.
func (g *Group) Wait() { g.work.Wait() }

// WaitUpTo is Wait with a time limit, for work that may be stuck in go-redis.
func (g *Group) WaitUpTo(limit time.Duration) {
	ctx, done := context.WithTimeout(context.Background(), limit)
	go func() {
		g.Wait()
		done()
	}()
	<-ctx.Done()
}
