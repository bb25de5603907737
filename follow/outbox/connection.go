package outbox

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"sync"
	"time"

	"github.com/corral/corral/follow/internal/source"
)

const (
	// leftToService is how many of a pool's connections the leaders never keep.
	leftToService = 2
	// swapEvery is how often the leader trades its connection for another. The pool can then
	// retire the old one, as it must for a changed address or password to take effect.
	swapEvery = 30 * time.Second
)

// A connection is the leader's own, out of a pool that it may share with the service. If the leader
// queued for the pool instead, one delay would make entries go stale, their loads would fill the
// pool, and the leader would never catch up. It is for one goroutine at a time.
type connection struct {
	pool *sql.DB
	plan source.Plan

	held      *sql.Conn
	heldSince time.Time
	keepUntil time.Time // A small pool does not get the connection back before then.
}

// use runs do, with a time limit. After an error the connection is closed, so that the next one
// can reach another server.
func (c *connection) use(ctx context.Context, do func(context.Context, *sql.Conn) error) error {
	if err := c.acquire(ctx); err != nil {
		return fmt.Errorf("the pool gave the follower no connection: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, c.plan.IdleTimeout)
	defer cancel()
	err := do(ctx, c.held)
	switch {
	case err != nil && ctx.Err() != nil: // The driver closes a connection whose query was abandoned.
		c.release()
	case err != nil:
		c.discard()
	case c.poolIsSmall() && time.Now().After(c.keepUntil):
		c.release()
	}
	return err
}

// heldFrom counts the connections that this process's leaders have out of each pool.
var heldFrom = struct {
	sync.Mutex
	pools map[*sql.DB]int
}{pools: make(map[*sql.DB]int)}

// countHeld adds change to the pool's count, and returns the sum.
func (c *connection) countHeld(change int) int {
	heldFrom.Lock()
	defer heldFrom.Unlock()
	count := heldFrom.pools[c.pool] + change
	heldFrom.pools[c.pool] = count
	if count == 0 {
		delete(heldFrom.pools, c.pool)
	}
	return count
}

// poolIsSmall reports whether keeping the connection would leave the service too few.
func (c *connection) poolIsSmall() bool {
	size := c.pool.Stats().MaxOpenConnections
	return size > 0 && size-c.countHeld(0) < leftToService
}

func (c *connection) acquire(ctx context.Context) error {
	began := time.Now()
	limit := c.plan.IdleTimeout
	if c.held != nil {
		if began.Sub(c.heldSince) < swapEvery {
			return nil
		}
		limit = c.plan.BarrierInterval / 2
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	next, err := c.pool.Conn(ctx)
	c.heldSince = time.Now()
	switch {
	case err == nil:
		c.release()
		c.held = next
		c.countHeld(1)
	case c.held == nil:
		return err
	}
	// After a long wait, even a small pool has to let the leader finish a few rounds.
	if c.heldSince.Sub(began) > c.plan.BarrierInterval/4 {
		c.keepUntil = c.heldSince.Add(min(4*c.plan.BarrierInterval, time.Second))
	}
	return nil
}

// release gives the connection back to the pool.
func (c *connection) release() {
	if c.held != nil {
		_ = c.held.Close() // It fails only if the connection is closed already.
		c.held = nil
		c.countHeld(-1)
	}
}

// discard has the pool close the connection, which is how it answers ErrBadConn.
func (c *connection) discard() {
	if c.held != nil {
		_ = c.held.Raw(func(any) error { return driver.ErrBadConn })
		c.release()
	}
}
