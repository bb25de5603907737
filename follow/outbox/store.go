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

// A store is the two tables that a follower keeps in the database, NAME_outbox and NAME_leader,
// together with that database's dialect.
type store struct {
	dialect
	schema, name string
	queryTimeout time.Duration // queryTimeout is how long the server may work on a catalogue query.
	settingUp    bool          // settingUp means that the caller is SetupSQL, and not a follower.
	warn         func(message string, args ...any)
}

// A dialect is everything that differs between PostgreSQL and MySQL or MariaDB.
type dialect interface {
	// syntax returns how the database quotes names and changes a column's type.
	syntax() source.Dialect
	// grantee quotes a value of current_user for use in a GRANT.
	grantee(user string) string
	// nowMillis returns an expression for the database's clock, in Unix milliseconds.
	nowMillis() string
	// guardWrite adapts one of the leader's writes, so that it neither changes a read-only server
	// nor disturbs the application's transactions. The statement must end in a WHERE clause.
	guardWrite(statement string) string
	// deleteRows returns a DELETE of outbox rows that waits for the lock of no other row. It ends
	// in a WHERE clause, which the caller extends.
	deleteRows(ids []string) string
	// serverQuery returns a query for two values: text that differs between servers and after every
	// restart, and whether the server is a primary that takes writes.
	serverQuery() string

	// describe returns a table for each name, or nil where none exists. It batches its queries.
	describe(context.Context, querier, []source.TableName) ([]*table, error)
	// permittedPlans adapts plans to the current user's privileges, or says why the user cannot
	// carry them out.
	permittedPlans(context.Context, querier, []tablePlan) ([]tablePlan, error)
	// script returns the SQL that creates the store's tables and carries out plans.
	script(plans []tablePlan) string

	idSource
}

// A querier is a *sql.DB or a *sql.Conn.
type querier interface {
	rowsQuerier
	QueryRowContext(context.Context, string, ...any) *sql.Row
	BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
}

// A rowsQuerier is a querier or a *sql.Tx.
type rowsQuerier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// openStore finds out the database's dialect and default schema.
func openStore(ctx context.Context, q querier, name string, queryTimeout time.Duration) (s *store, err error) {
	var version string
	if err := q.QueryRowContext(ctx, "SELECT version()").Scan(&version); err != nil {
		return nil, err
	}
	s = &store{name: name, queryTimeout: queryTimeout, warn: func(string, ...any) {}}
	switch {
	case strings.HasPrefix(version, "PostgreSQL"):
		const query = "SELECT coalesce(current_schema(), ''), current_setting('server_version_num')::int"
		p := postgres{store: s}
		err = q.QueryRowContext(ctx, query).Scan(&s.schema, &p.version)
		s.dialect = p
	case strings.IndexAny(version, "123456789") == 0: // MySQL and MariaDB give no product name first.
		const query = "SELECT coalesce(database(), ''), @@lower_case_table_names <> 0"
		m := &mysql{store: s, maria: strings.Contains(version, "MariaDB")}
		err = q.QueryRowContext(ctx, query).Scan(&s.schema, &m.ignoresCase)
		s.dialect = m
	default:
		err = source.NewSetupError("", "the database is %q, and not PostgreSQL, MySQL or MariaDB", version)
	}
	if err == nil && s.schema == "" {
		err = source.NewSetupError("", "the connection has no default schema or database, which is where the outbox is")
	}
	return s, err
}

// identify returns an ID for the server, or fails if the server is read-only. The ID changes with a
// restart, because a crash, like a failover, can undo commits that a loader has read.
func (s *store) identify(ctx context.Context, c *sql.Conn) (serverID string, err error) {
	var writable bool
	err = inTransaction(ctx, c, sql.LevelReadCommitted, func(tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, s.serverQuery()).Scan(&serverID, &writable)
	})
	if err == nil && !writable {
		err = errors.New("the database is read-only, as an old primary is after a switch-over: " +
			"the pool must lead to the present primary")
	}
	return digest(serverID), err
}

func (s *store) outboxName() source.TableName {
	return source.TableName{Schema: s.schema, Name: s.name + "_outbox"}
}

func (s *store) leaderName() source.TableName {
	return source.TableName{Schema: s.schema, Name: s.name + "_leader"}
}

// owns reports whether t is one of the store's two tables.
func (s *store) owns(t source.TableName) bool { return t == s.outboxName() || t == s.leaderName() }

// outbox and leader return the tables' names, qualified and quoted for SQL.
func (s *store) outbox() string { return s.outboxName().Quoted(s.syntax().Quote) }
func (s *store) leader() string { return s.leaderName().Quoted(s.syntax().Quote) }

// createLeader returns the statement that creates the leader table, whose one row is the lease.
func (s *store) createLeader() string {
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (id int PRIMARY KEY, term varchar(32) NOT NULL, "+
		"round bigint NOT NULL, settled bigint NOT NULL, expires bigint NOT NULL)", s.leader())
}

// firstLease is the row of a leader table that no follower has used yet.
const firstLease = "VALUES (1, '', 0, 0, 0)"

func joinStatements(statements ...string) string { return strings.Join(statements, ";\n") + ";" }

// inTransaction runs read in a transaction, which a load-balancing proxy sends to the primary.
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

// collect runs a query and returns a T for each row. fields returns the pointers into a T that the
// row is scanned into.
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

func collectInTransaction[T any](
	ctx context.Context, q querier, level sql.IsolationLevel, fields func(*T) []any, query string, args ...any,
) (all []T, err error) {
	err = inTransaction(ctx, q, level, func(tx *sql.Tx) error {
		all, err = collect(ctx, tx, fields, query, args...)
		return err
	})
	return all, err
}

// oneColumn is the fields argument of collect for a query that has one column.
func oneColumn[T any](v *T) []any { return []any{v} }
