package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/corral/corral/follow/internal/source"
)

var errReadOnly = errors.New("the database is read-only, as an old primary is after a switch-over: the pool must lead to the present primary")

// A box is the outbox table and the leader table of one follower's name, in one database.
type box struct {
	dialect
	schema, name string
	queryLimit   time.Duration // The server should give up on a query after this long.
	settingUp    bool          // SetupSQL is reading the catalogue, and not a follower.
	warn         func(message string, args ...any)
}

// A dialect is what differs between databases.
type dialect interface {
	spelling() source.Dialect
	// grantee quotes what current_user is, for a GRANT.
	grantee(user string) string
	// nowMillis is an expression for the database's clock.
	nowMillis() string
	// safely adapts one of the leader's writes, which ends in a WHERE clause, so that it neither
	// changes a read-only server nor disturbs the application's transactions.
	safely(statement string) string
	// deleteRows returns a DELETE from the outbox that waits for no other row. It ends in a WHERE
	// clause, which the caller extends.
	deleteRows(ids []string) string
	// serverQuery selects some text that differs for every server and after every restart, and
	// whether the server is a primary that takes writes.
	serverQuery() string

	// describe returns a table for each name, or nil where there is none. Its number of queries
	// does not grow with the number of names.
	describe(context.Context, querier, []source.TableName) ([]*table, error)
	// approve returns plans as this user can carry them out, or says why it cannot.
	approve(context.Context, querier, []tablePlan) ([]tablePlan, error)
	// script returns the SQL that makes the outbox and carries out plans.
	script(plans []tablePlan) string

	idSource
}

// A querier is a pool or a connection.
type querier interface {
	rowsQuerier
	QueryRowContext(context.Context, string, ...any) *sql.Row
	BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
}

// A rowsQuerier may also be a transaction.
type rowsQuerier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

func openBox(ctx context.Context, q querier, name string, queryLimit time.Duration) (b *box, err error) {
	var version string
	if err := q.QueryRowContext(ctx, "SELECT version()").Scan(&version); err != nil {
		return nil, err
	}
	b = &box{name: name, queryLimit: queryLimit, warn: func(string, ...any) {}}
	switch {
	case strings.HasPrefix(version, "PostgreSQL"):
		b.dialect, err = openPostgres(ctx, q, b)
	case strings.IndexAny(version, "123456789") == 0:
		b.dialect, err = openMySQL(ctx, q, b, strings.Contains(version, "MariaDB"))
	default:
		err = source.NewSetupError("", "the database is %q, and not PostgreSQL, MySQL or MariaDB", version)
	}
	if err == nil && b.schema == "" {
		err = source.NewSetupError("", "the connection has no default schema or database, which is where the outbox is")
	}
	return b, err
}

// identify returns an id for the server, which also changes when it restarts. A failover or a crash
// can undo the latest commits, even after they were read.
func (b *box) identify(ctx context.Context, c *sql.Conn) (serverID string, err error) {
	var writable bool
	err = inTransaction(ctx, c, sql.LevelReadCommitted, func(tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, b.serverQuery()).Scan(&serverID, &writable)
	})
	if err == nil && !writable {
		err = errReadOnly
	}
	return digest(serverID), err
}

func (b *box) outboxName() source.TableName {
	return source.TableName{Schema: b.schema, Name: b.name + "_outbox"}
}

func (b *box) leaderName() source.TableName {
	return source.TableName{Schema: b.schema, Name: b.name + "_leader"}
}

func (b *box) owns(t source.TableName) bool { return t == b.outboxName() || t == b.leaderName() }

func (b *box) outbox() string { return b.outboxName().Quoted(b.spelling().Quote) }
func (b *box) leader() string { return b.leaderName().Quoted(b.spelling().Quote) }

// createLeader is the same everywhere. The table's one row is the leader's lease.
func (b *box) createLeader() string {
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (id int PRIMARY KEY, term varchar(32) NOT NULL, "+
		"round bigint NOT NULL, settled bigint NOT NULL, expires bigint NOT NULL)", b.leader())
}

// firstLease is the row of a leader table that no follower has used yet.
const firstLease = "VALUES (1, '', 0, 0, 0)"

func script(statements ...string) string { return strings.Join(statements, ";\n") + ";" }

// inTransaction runs read in a transaction, which a proxy sends to the primary.
func inTransaction(ctx context.Context, q querier, level sql.IsolationLevel, read func(*sql.Tx) error) error {
	tx, err := q.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	if err != nil {
		return err
	}
	if err := read(tx); err != nil {
		_ = tx.Rollback() // The first error is the one that matters.
		return err
	}
	return tx.Commit()
}

// collect returns a T for each row, which is scanned into what fields returns.
func collect[T any](ctx context.Context, q rowsQuerier, fields func(*T) []any, query string, args ...any) (all []T, _ error) {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var one T
		if err := rows.Scan(fields(&one)...); err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}

func itself[T any](v *T) []any { return []any{v} }
