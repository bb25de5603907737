package syncx

import (
	"context"
	"sync"
	"time"
)

// A Group is work that ends together. It is safe for concurrent use.
type Group struct {
	// Ctx ends at Stop.
	Ctx context.Context

	cancel context.CancelCauseFunc
	mu     sync.RWMutex // orders Enter before Wait
	work   sync.WaitGroup
}

// NewGroup returns a Group with no work.
func NewGroup() *Group { return NewGroupUnder(context.Background()) }

// NewGroupUnder returns a Group that also stops when parent ends. Its own Stop must still come
// before Wait.
func NewGroupUnder(parent context.Context) *Group {
	g := new(Group)
	g.Ctx, g.cancel = context.WithCancelCause(parent)
	return g
}

// Stopped reports whether Stop has been called.
func (g *Group) Stopped() bool { return g.Ctx.Err() != nil }

// Enter counts work until Leave, unless the Group has stopped.
func (g *Group) Enter() bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.Stopped() {
		return false
	}
	g.work.Add(1)
	return true
}

// Leave ends what Enter began.
func (g *Group) Leave() { g.work.Done() }

// Go runs fn on a goroutine, unless the Group has stopped.
func (g *Group) Go(fn func()) bool {
	if !g.Enter() {
		return false
	}
	defer g.Leave()
	g.Fork(fn)
	return true
}

// Fork runs fn on a goroutine even after Stop. Its caller must have entered.
func (g *Group) Fork(fn func()) { g.work.Go(fn) }

// Stop ends Ctx with cause, and lets no more work enter.
func (g *Group) Stop(cause error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel(cause)
}

// Wait waits for the work of a stopped Group.
func (g *Group) Wait() { g.work.Wait() }

// WaitUpTo is Wait for work that may be stuck in go-redis.
func (g *Group) WaitUpTo(limit time.Duration) {
	ctx, done := context.WithTimeout(context.Background(), limit)
	go func() {
		g.Wait()
		done()
	}()
	<-ctx.Done()
}
