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
	// reservedForApp is how many of a pool's connections the leaders leave to the application.
	reservedForApp = 2
	// swapInterval is how often the leader trades its connection for another. The pool can then
	// retire the old one, which it must do for a changed address or password to take effect.
	swapInterval = 30 * time.Second
)

// A connection is the one that the leader holds, from a pool that it may share with the
// application. If the leader queued for the pool at each query, one delay would make entries stale,
// their loads would fill the pool, and the leader would never catch up. Only one goroutine may use
// a connection at a time.
type connection struct {
	pool *sql.DB
	plan source.Plan

	held      *sql.Conn // held is nil while the leader holds no connection.
	heldSince time.Time
	keepUntil time.Time // keepUntil is the earliest time to return held to a small pool.
}

// use runs do on the connection, with a timeout. After an error it closes the connection, so that
// the next one can reach another server.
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
		_ = c.held.Raw(func(any) error { return driver.ErrBadConn }) // This makes the pool close it.
		c.release()
	case c.poolIsSmall() && time.Now().After(c.keepUntil):
		c.release()
	}
	return err
}

func (c *connection) queryRow(ctx context.Context, query string, into ...any) error {
	return c.use(ctx, func(ctx context.Context, held *sql.Conn) error {
		return held.QueryRowContext(ctx, query).Scan(into...)
	})
}

func (c *connection) describe(ctx context.Context, d dialect, names []source.TableName) (tables []*table, err error) {
	err = c.use(ctx, func(ctx context.Context, held *sql.Conn) error {
		tables, err = d.describe(ctx, held, names)
		return err
	})
	return tables, err
}

// heldFrom counts the connections that this process's leaders hold from each pool.
var heldFrom = struct {
	sync.Mutex
	pools map[*sql.DB]int
}{pools: make(map[*sql.DB]int)}

// countHeld adds change to the pool's count in heldFrom, and returns the new count.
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

// poolIsSmall reports whether keeping the connection would leave the application too few.
func (c *connection) poolIsSmall() bool {
	size := c.pool.Stats().MaxOpenConnections
	return size > 0 && size-c.countHeld(0) < reservedForApp
}

// acquire makes sure that c holds a connection. When a swap is due, it waits only briefly for a new
// connection, and keeps the old one if none comes.
func (c *connection) acquire(ctx context.Context) error {
	began := time.Now()
	timeout := c.plan.IdleTimeout
	if c.held != nil {
		if began.Sub(c.heldSince) < swapInterval {
			return nil
		}
		timeout = c.plan.BarrierInterval / 2
	}

	ctx, cancel := context.WithTimeout(ctx, timeout)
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

	// After a long wait, keep the connection for a few rounds, even if the pool is small.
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
