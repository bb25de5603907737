package binlog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral/follow/internal/mysqlsql"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
)

// These are the server's error numbers.
const (
	databaseDenied   = 1044
	unknownDatabase  = 1049
	refusedByCluster = 1105
	tableDenied      = 1142
	unknownTable     = 1146
	lockTimeout      = 1205
	privilegeDenied  = 1227
	notSupported     = 1235
)

// isRefusal reports whether err is the server's answer, and not a failure of the connection.
func isRefusal(err error) bool {
	_, is := errors.AsType[*mysql.MySQLError](err)
	return is
}

// hasNumber reports whether the server has answered a query with one of the error numbers.
func hasNumber(err error, numbers ...uint16) bool {
	refusal, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && slices.Contains(numbers, refusal.Number)
}

// A controlConn is the leader's connection for ordinary queries, which also holds its lock. It
// never reconnects, so all its answers come from one server. It is safe for concurrent use.
type controlConn struct {
	*database
	server      serverInfo
	statusPacer pacer

	pool *sql.DB
	conn *sql.Conn
	busy chan struct{} // busy has an element while a query runs.
}

// connect opens a control connection, and identifies the server.
func (db *database) connect(ctx context.Context) (*controlConn, error) {
	ctx, cancel := context.WithTimeout(ctx, db.IdleTimeout)
	defer cancel()
	config, err := db.configure(ctx)
	if err != nil {
		return nil, err
	}
	// The DSN may be the application's. Only its way of reaching the server applies here.
	config.DBName = ""
	config.Params = nil
	config.Collation = ""
	config.ReadTimeout = 0
	config.ParseTime = false
	config.InterpolateParams = true
	config.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}

	c := &controlConn{database: db, pool: sql.OpenDB(connector), busy: make(chan struct{}, 1)}
	if c.conn, err = c.pool.Conn(ctx); err != nil {
		_ = c.pool.Close()
		return nil, fmt.Errorf("connecting to the database: %w", err)
	}
	if err := c.startSession(ctx); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// startSession sets the variables that the form of results depends on. With its timeouts a leader
// that vanishes loses its lock, and a locked table holds up other queries only briefly.
func (c *controlConn) startSession(ctx context.Context) error {
	const settings = "SET NAMES utf8mb4, autocommit = 1, sql_mode = '', sql_quote_show_create = 1, " +
		"sql_select_limit = 18446744073709551615, sql_big_selects = 1, wait_timeout = ?, lock_wait_timeout = 1" +
		"/*!80030 , show_gipk_in_create_table_and_information_schema = ON */" // This shows a generated primary key.
	if _, err := c.query(ctx, settings, int(math.Ceil(c.IdleTimeout.Seconds()))); err != nil {
		return err
	}
	return c.identifyServer(ctx)
}

// query runs a statement and returns its rows as text, with "" for NULL.
func (c *controlConn) query(ctx context.Context, statement string, args ...any) ([][]string, error) {
	select {
	case c.busy <- struct{}{}:
		defer func() { <-c.busy }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, c.IdleTimeout)
	defer cancel()

	rows, err := c.scanAll(ctx, statement, args)
	switch {
	case err == nil || isRefusal(err):
		return rows, err
	case errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("the database has not answered %.40q in time", statement)
	default:
		return nil, fmt.Errorf("the connection to the database is lost: %w", err)
	}
}

func (c *controlConn) scanAll(ctx context.Context, statement string, args []any) (all [][]string, _ error) {
	rows, err := c.conn.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		names, err := rows.Columns()
		if err != nil {
			return nil, err
		}
		fields := make([]any, len(names))
		values := make([]sql.NullString, len(names))
		for i := range fields {
			fields[i] = &values[i]
		}
		if err := rows.Scan(fields...); err != nil {
			return nil, err
		}
		texts := make([]string, len(values))
		for i, value := range values {
			texts[i] = value.String
		}
		all = append(all, texts)
	}
	return all, rows.Err()
}

// queryRow returns the first row of a result, which must have at least the given number of columns.
func (c *controlConn) queryRow(ctx context.Context, columns int, statement string, args ...any) ([]string, error) {
	rows, err := c.query(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 || len(rows[0]) < columns {
		return nil, fmt.Errorf("the server returned no row, or too few columns, for %.60q", statement)
	}
	return rows[0], nil
}

// queryValue returns the one value that a query selects.
func (c *controlConn) queryValue(ctx context.Context, statement string, args ...any) (string, error) {
	row, err := c.queryRow(ctx, 1, statement, args...)
	if err != nil {
		return "", err
	}
	return row[0], nil
}

// show runs SHOW VARIABLES or SHOW STATUS, and returns the values by their names.
func (c *controlConn) show(ctx context.Context, statement string) (map[string]string, error) {
	rows, err := c.query(ctx, statement)
	values := make(map[string]string)
	for _, row := range rows {
		values[row[0]] = row[1]
	}
	return values, err
}

// sleep waits for d, and fails if ctx has ended.
func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		syncx.Await(ctx, nil, monotime.Now().Add(d))
	}
	return context.Cause(ctx)
}

// missingPrivilege returns the error for a global privilege that the user lacks.
func (c *controlConn) missingPrivilege(privilege string) error {
	user := mysqlsql.Grantee(c.server.user)
	return source.NewSetupError(fmt.Sprintf("GRANT %s ON *.* TO %s;", privilege, user),
		"user %s lacks the privilege %s: grant it, or use follow/outbox", user, privilege)
}

// close ends the session, which releases its lock.
func (c *controlConn) close() {
	_ = c.conn.Close()
	_ = c.pool.Close()
}
