package syncx

import (
	"context"
	"sync"
	"time"
)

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
