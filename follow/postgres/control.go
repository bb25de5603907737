package postgres

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/corral/corral/internal/feed"
	"github.com/corral/corral/internal/pgsql"
)

const (
	oldestVersion = 140000
	// queryGrace lets a query end after its caller's context has. pgx would close the connection, which
	// a handover still needs.
	queryGrace = 500 * time.Millisecond
)

// SQLSTATEs.
const (
	insufficientPrivilege = "42501"
	undefinedObject       = "42704"
	duplicateObject       = "42710"
	tooManyConnections    = "53300"
	limitExceeded         = "53400"
	objectInUse           = "55006"
)

func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == code
}

// A control is the leader's ordinary connection. It is safe for concurrent use.
type control struct {
	*database
	version int

	// alive ends when the connection fails or is closed.
	alive   context.Context
	die     context.CancelCauseFunc
	pinging sync.WaitGroup

	mu   sync.Mutex
	conn *pgx.Conn
}

// connect returns a control, if the server and the publication are as they should be.
func (db *database) connect(ctx context.Context) (_ *control, err error) {
	dialling, cancel := context.WithTimeout(ctx, db.Patience)
	defer cancel()
	c := &control{database: db}
	if c.conn, err = pgx.ConnectConfig(dialling, db.config); err != nil {
		return nil, err
	}
	c.alive, c.die = context.WithCancelCause(context.Background())
	if err := c.prepare(ctx); err != nil {
		c.close()
		return nil, err
	}
	c.pinging.Go(c.ping)
	return c, nil
}

func (c *control) prepare(ctx context.Context) error {
	var level string
	var standby bool
	const server = "SELECT current_setting('server_version_num')::int, current_setting('wal_level'), pg_is_in_recovery()"
	switch err := c.scan(ctx, server, nil, &c.version, &level, &standby); {
	case err != nil:
		return err
	case c.version < oldestVersion:
		return feed.Wrong("", "PostgreSQL is older than version 14: upgrade it, or use follow/outbox")
	case standby:
		return errors.New("the DSN leads to a standby, and must lead to the primary")
	case level != "logical":
		return feed.Wrong("ALTER SYSTEM SET wal_level = logical;", "wal_level is %s, and must be logical, which takes a restart", level)
	}
	// A marker waits for no standby, and a leader that vanishes loses its lock.
	const settings = `SELECT set_config('synchronous_commit', 'local', false), set_config('idle_session_timeout', $1, false),
		set_config('default_transaction_isolation', 'read committed', false), set_config('jit', 'off', false)`
	if err := c.scan(ctx, settings, []any{c.patienceMillis()}, nil, nil, nil, nil); err != nil {
		return err
	}
	return c.checkServer(ctx)
}

func (db *database) patienceMillis() string { return strconv.FormatInt(db.Patience.Milliseconds(), 10) }

// ping keeps the lock, and notices a server that shuts down, which waits for the stream to close.
func (c *control) ping() {
	for {
		select {
		case <-c.alive.Done():
			return
		case <-time.After(c.Tick):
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
	query, cancel := context.WithTimeout(context.Background(), c.Patience)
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

func closeQuickly(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), queryGrace)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed in any case
}

func (db *database) connectForReplication(ctx context.Context) (*pgconn.PgConn, error) {
	config := db.config.Config.Copy()
	for name, value := range map[string]string{
		"replication": "database", "statement_timeout": "0", "lock_timeout": "0",
		"wal_sender_timeout": db.patienceMillis(), "idle_session_timeout": db.patienceMillis(), // before the stream starts
		"client_encoding": "UTF8", "DateStyle": "ISO", "TimeZone": "UTC", "bytea_output": "hex",
	} {
		config.RuntimeParams[name] = value
	}
	ctx, cancel := context.WithTimeout(ctx, db.Patience)
	defer cancel()
	conn, err := pgconn.ConnectConfig(ctx, config)
	switch role := pgsql.Name(config.User); {
	case hasCode(err, insufficientPrivilege):
		return nil, feed.Wrong("ALTER ROLE "+role+" WITH REPLICATION;", "role %s lacks the REPLICATION right, which on RDS is the role rds_replication", role)
	case hasCode(err, tooManyConnections):
		return nil, feed.Wrong("ALTER SYSTEM SET max_wal_senders = 20;", "max_wal_senders is used up, and raising it takes a restart")
	}
	return conn, err
}
