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

// queryGrace is how long a query may go on after its caller's context has ended. Cancelling it at
// once would make pgx close the connection, which a handover still needs.
const queryGrace = 500 * time.Millisecond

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

// hasCode reports whether the server sent err with one of the SQLSTATE codes above.
func hasCode(err error, code string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == code
}

// A controlConn is the leader's connection for ordinary queries, which also holds its advisory
// lock. It is safe for concurrent use.
type controlConn struct {
	*database
	server serverInfo

	// alive ends when the connection fails or is closed. Calling kill ends it, with a cause.
	alive   context.Context
	kill    context.CancelCauseFunc
	pinging sync.WaitGroup

	mu   sync.Mutex // mu lets one query run at a time.
	conn *pgx.Conn
}

// ping queries the server regularly, so that idle_session_timeout does not end the session and
// release the lock. It also detects a server that is shutting down, which waits for the stream to
// close.
func (c *controlConn) ping() {
	for sleep(c.alive, c.BarrierInterval) {
		if err := c.queryRow(c.alive, "SELECT 1", nil, nil); err != nil {
			c.kill(err)
		}
	}
}

// sleep waits for d or until ctx ends, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// poll calls done, with growing pauses, until it reports true or fails. done must fail once ctx has
// ended.
func poll(ctx context.Context, done func() (bool, error)) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		sleep(ctx, pause)
	}
}

// queryRow runs a query and scans its one row. If the connection is lost, it ends c.alive.
func (c *controlConn) queryRow(ctx context.Context, sql string, args []any, into ...any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.alive.Err() != nil {
		return context.Cause(c.alive)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}

	queryCtx, cancel := context.WithTimeout(context.Background(), c.IdleTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(queryGrace, cancel) })
	defer stop()
	err := c.conn.QueryRow(queryCtx, sql, args...).Scan(into...)
	if err != nil && c.conn.IsClosed() {
		c.kill(fmt.Errorf("the connection to the database is lost: %w", err))
		return context.Cause(c.alive)
	}
	return err
}

func (c *controlConn) close() {
	c.kill(errors.New("the connection is closed"))
	c.pinging.Wait()
	closeQuickly(c.conn.PgConn())
}

// closeQuickly closes conn within queryGrace. It also waits for the cancel request that pgx sends
// after an interrupted command: if the process exited first, the server would go on with the
// command.
func closeQuickly(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), queryGrace)
	defer cancel()
	_ = conn.Close(ctx) // The socket is closed in any case.
	select {
	case <-conn.CleanupDone():
	case <-ctx.Done():
	}
}
