package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/internal/feed"
)

// A box is the outbox of one name, in one database.
type box struct {
	dialect
	db           *sql.DB
	schema, name string
	warn         func(message string, args ...any)
}

// A dialect is what differs between databases.
type dialect interface {
	spelling() feed.Spelling
	// nowMillis is an expression for the database's clock.
	nowMillis() string
	// deleteFrom starts a DELETE by id, that waits for no row but those.
	deleteFrom(table string) string

	// grantee quotes what current_user is, for a GRANT.
	grantee(user string) string

	create() []string
	// createTriggers has t's triggers record some columns, or the default ones.
	createTriggers(t *table, columns []string) []string
	// describe returns nil for a table that does not exist.
	describe(context.Context, feed.TableName) (*table, error)
	// checkTriggers returns what is wrong with t's, or "".
	checkTriggers(t *table) string
	// records reports whether t's triggers record a column.
	records(t *table, column string) bool
}

// A table is what the catalogue says of one. Its JSON is its signature.
type table struct {
	feed.TableName // with its schema
	Columns        []feed.Column
	Storage        []string // it differs once the rows are truncated or rewritten
	Triggers       []trigger

	Members  []member  `json:",omitempty"` // on PostgreSQL
	Cascades []cascade `json:",omitempty"` // on MySQL
	large    []string  // on MySQL: the columns that are left out by default
}

// A trigger is one of an outbox's, and is enabled.
type trigger struct {
	Name, Table string
	Version     string
	Body        string
}

func (t *table) has(column string) bool {
	return slices.ContainsFunc(t.Columns, func(c feed.Column) bool { return c.Name == column })
}

func openBox(ctx context.Context, db *sql.DB, name string) (*box, error) {
	if db == nil {
		return nil, errors.New("the *sql.DB is nil")
	}
	var version string
	if err := db.QueryRowContext(ctx, "SELECT version()").Scan(&version); err != nil {
		return nil, err
	}
	b, schemaQuery := &box{db: db, name: name, warn: func(string, ...any) {}}, "SELECT database()"
	switch {
	case strings.HasPrefix(version, "PostgreSQL"):
		b.dialect, schemaQuery = postgres{b}, "SELECT current_schema()"
	case strings.IndexAny(version, "123456789") == 0:
		b.dialect = mysql{b, strings.Contains(version, "MariaDB")}
	default:
		return nil, feed.Wrong("", "the database is %q, and not PostgreSQL, MySQL or MariaDB", version)
	}
	var schema sql.NullString
	if err := db.QueryRowContext(ctx, schemaQuery).Scan(&schema); err != nil {
		return nil, err
	}
	if b.schema = schema.String; b.schema == "" {
		return nil, feed.Wrong("", "the connection has no default schema or database, which is where the outbox is")
	}
	return b, nil
}

func (b *box) outboxName() string { return b.name + "_outbox" }
func (b *box) leaderName() string { return b.name + "_leader" }
func (b *box) outbox() string     { return b.qualified(b.outboxName()) }
func (b *box) leader() string     { return b.qualified(b.leaderName()) }

func (b *box) qualified(name string) string {
	return feed.TableName{Schema: b.schema, Name: name}.Quoted(b.spelling().Quote)
}

// createLeader is the same everywhere. Its one row is the leader's lease.
func (b *box) createLeader(tableOptions string) []string {
	return []string{
		fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (id int PRIMARY KEY, term varchar(32) NOT NULL, round bigint NOT NULL, settled bigint NOT NULL, expires bigint NOT NULL)%s", b.leader(), tableOptions),
		b.insertLeader(),
	}
}

func (b *box) insertLeader() string {
	return fmt.Sprintf("INSERT INTO %s SELECT 1, '', 0, 0, 0 FROM (SELECT count(*) AS n FROM %[1]s) present WHERE n = 0", b.leader())
}

type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// collect returns a T for each row, which is scanned into what fields returns.
func collect[T any](ctx context.Context, q querier, fields func(*T) []any, query string, args ...any) (all []T, _ error) {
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
