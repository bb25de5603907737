// Package crew keeps track of a client's work, so that Close can stop it and wait for it.
package crew

import (
	"context"
	"sync"
	"time"
)

// A Crew is work that ends together. It is safe for concurrent use.
type Crew struct {
	// Ctx ends at Stop.
	Ctx context.Context

	cancel context.CancelCauseFunc
	mu     sync.RWMutex // orders Enter before Wait
	work   sync.WaitGroup
}

// New returns a Crew with no work.
func New() *Crew {
	c := new(Crew)
	c.Ctx, c.cancel = context.WithCancelCause(context.Background())
	return c
}

// Stopped reports whether Stop has been called.
func (c *Crew) Stopped() bool { return c.Ctx.Err() != nil }

// Enter counts work until Leave, unless the Crew has stopped.
func (c *Crew) Enter() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.Stopped() {
		return false
	}
	c.work.Add(1)
	return true
}

// Leave ends what Enter began.
func (c *Crew) Leave() { c.work.Done() }

// Go runs fn on a goroutine, unless the Crew has stopped.
func (c *Crew) Go(fn func()) bool {
	if !c.Enter() {
		return false
	}
	defer c.Leave()
	c.Fork(fn)
	return true
}

// Fork runs fn on a goroutine even after Stop. Its caller must have entered.
func (c *Crew) Fork(fn func()) { c.work.Go(fn) }

// Stop ends Ctx with cause, and lets no more work enter.
func (c *Crew) Stop(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancel(cause)
}

// Wait waits for the work of a stopped Crew.
func (c *Crew) Wait() { c.work.Wait() }

// WaitUpTo is Wait for work that may be stuck in go-redis.
func (c *Crew) WaitUpTo(limit time.Duration) {
	ctx, done := context.WithTimeout(context.Background(), limit)
	go func() {
		c.Wait()
		done()
	}()
	<-ctx.Done()
}
