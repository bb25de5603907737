package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// queryGrace lets a query end after its caller's context has. pgx would close the connection,
	// which a handover still needs.
	queryGrace = 500 * time.Millisecond
)

// SQLSTATEs.
const (
	invalidCharacter        = "22021"
	untranslatableCharacter = "22P05"
	insufficientPrivilege   = "42501"
	undefinedObject         = "42704"
	duplicateObject         = "42710"
	tooManyConnections      = "53300"
	limitExceeded           = "53400"
	objectInUse             = "55006"
)

func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == code
}

// A control is the leader's ordinary connection. It is safe for concurrent use.
type control struct {
	*database
	session

	// alive ends when the connection fails or is closed.
	alive   context.Context
	die     context.CancelCauseFunc
	pinging sync.WaitGroup

	mu   sync.Mutex
	conn *pgx.Conn
}

// ping keeps the lock, and notices a server that shuts down, which waits for the stream to close.
func (c *control) ping() {
	for {
		select {
		case <-c.alive.Done():
			return
		case <-time.After(c.BarrierInterval):
		}
		if err := c.scan(c.alive, "SELECT 1", nil, nil); err != nil {
			c.die(err)
		}
	}
}

// scan reads the one row of a query.
func (c *control) scan(ctx context.Context, sql string, args []any, into ...any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.alive.Err() != nil {
		return context.Cause(c.alive)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	query, cancel := context.WithTimeout(context.Background(), c.IdleTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(queryGrace, cancel) })()
	err := c.conn.QueryRow(query, sql, args...).Scan(into...)
	if err != nil && c.conn.IsClosed() {
		c.die(fmt.Errorf("the connection to the database is lost: %w", err))
		return context.Cause(c.alive)
	}
	return err
}

func (c *control) close() {
	c.die(errors.New("the connection is closed"))
	c.pinging.Wait()
	closeQuickly(c.conn.PgConn())
}

// closeQuickly also waits for the cancel request that pgx sends after an interrupted command. The
// server would go on with the command if the process ended before that was sent.
func closeQuickly(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), queryGrace)
	defer cancel()
	_ = conn.Close(ctx) // The socket is closed in any case.
	select {
	case <-conn.CleanupDone():
	case <-ctx.Done():
	}
}
