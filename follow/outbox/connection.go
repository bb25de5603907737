package outbox

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"time"

	"github.com/corral/corral/internal/feed"
)

const (
	// smallPool is the size of a pool that cannot spare a connection for good.
	smallPool = 2
	// swapEvery is how often the leader trades its connection for another. The pool can then
	// retire the old one, as it must for a changed address or password to take effect.
	swapEvery = 30 * time.Second
)

// A connection is the leader's own, out of a pool that it may share with the service. If the leader
// queued for the pool instead, one delay would make entries go stale, their loads would fill the
// pool, and the leader would never catch up. It is for one goroutine at a time.
type connection struct {
	pool *sql.DB
	plan feed.Plan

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
	ctx, cancel := context.WithTimeout(ctx, c.plan.Patience)
	defer cancel()
	err := do(ctx, c.held)
	if err != nil {
		c.discard()
	} else if c.poolIsSmall() && time.Now().After(c.keepUntil) {
		c.release()
	}
	return err
}

func (c *connection) poolIsSmall() bool {
	size := c.pool.Stats().MaxOpenConnections
	return size > 0 && size <= smallPool
}

func (c *connection) acquire(ctx context.Context) error {
	began := time.Now()
	limit := c.plan.Patience
	if c.held != nil {
		if began.Sub(c.heldSince) < swapEvery {
			return nil
		}
		limit = c.plan.Tick / 2
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	next, err := c.pool.Conn(ctx)
	c.heldSince = time.Now()
	switch {
	case err == nil:
		c.release()
		c.held = next
	case c.held == nil:
		return err
	}
	// After a long wait, even a small pool has to let the leader finish a few rounds.
	if c.heldSince.Sub(began) > c.plan.Tick/4 {
		c.keepUntil = c.heldSince.Add(min(4*c.plan.Tick, time.Second))
	}
	return nil
}

// release gives the connection back to the pool.
func (c *connection) release() {
	if c.held != nil {
		_ = c.held.Close() // It fails only if the connection is closed already.
		c.held = nil
	}
}

// discard has the pool close the connection, which is how it answers ErrBadConn.
func (c *connection) discard() {
	if c.held != nil {
		_ = c.held.Raw(func(any) error { return driver.ErrBadConn })
		c.release()
	}
}
