// Package outbox lets package follow read a table of changes, through database/sql, on PostgreSQL,
// MySQL or MariaDB. It needs no replication rights, works through a pooler, and links no driver.
//
// The triggers that [SetupSQL] makes fill the table NAME_outbox. Any program may also insert into it, in
// the transaction that makes the change:
//
//	INSERT INTO shop_outbox (table_name, old_row, new_row) VALUES ('users', '{"id": 42}', '{"id": 42}')
//
// old_row is NULL for an insert and new_row for a delete. With neither, any row may have changed.
// The leader deletes what it has delivered, so the table grows while nobody follows.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/internal/feed"
)

// Options configure a Source. The zero value of each is its default.
type Options struct {
	// Poll is the leader's pause after it finds the outbox empty. Default 50ms.
	Poll time.Duration
	// WithoutTriggers names the tables, as the rules do, whose writers fill the outbox themselves.
	// For any other, a missing trigger is an error.
	WithoutTriggers []string
}

// Source returns the changes in db's outbox. db must reach the primary, and stays open at Close.
func Source(db *sql.DB, opts Options) follow.Source { return source{db, opts} }

type source struct {
	db   *sql.DB
	opts Options
}

// A database is a source, for one follower.
type database struct {
	feed.Plan
	source

	warned   sync.Map // the texts that have been logged
	lastTerm string   // of this instance, whose lease it need not wait out; Lead's alone
}

func (s source) Open(plan feed.Plan) (feed.Database, error) {
	switch {
	case s.db == nil:
		return nil, errors.New("the outbox's *sql.DB is nil")
	case s.opts.Poll < 0:
		return nil, fmt.Errorf("option Poll is %v, and must not be negative", s.opts.Poll)
	}
	s.opts.Poll = cmp.Or(s.opts.Poll, 50*time.Millisecond)
	return &database{Plan: plan, source: s}, nil
}

func (db *database) needsTriggers(t feed.TableName) bool {
	return !slices.ContainsFunc(db.opts.WithoutTriggers, func(name string) bool { return feed.ParseTable(name) == t })
}

// warnOnce logs a message once, whatever its arguments.
func (db *database) warnOnce(message string, args ...any) {
	if _, logged := db.warned.LoadOrStore(message, true); !logged {
		db.Logger.Warn(message, args...)
	}
}

func (db *database) Place() (name, server string) { return "", fmt.Sprintf("%p", db.db) }

func (db *database) Probe(ctx context.Context) error {
	_, err := db.connect(ctx)
	return err
}

// connect returns the outbox, if it is there.
func (db *database) connect(ctx context.Context) (*box, error) {
	b, err := openBox(ctx, db.db, db.Name)
	if err != nil {
		return nil, err
	}
	b.warn = db.warnOnce
	for _, name := range []string{b.outboxName(), b.leaderName()} {
		if t, err := b.describe(ctx, feed.TableName{Schema: b.schema, Name: name}); err != nil {
			return nil, err
		} else if t == nil {
			return nil, db.noOutbox(ctx, b, name)
		}
	}
	return b, nil
}

func (db *database) noOutbox(ctx context.Context, b *box, name string) error {
	statements := b.create()
	for _, want := range db.Tables {
		if t, _ := b.describe(ctx, want.TableName); t != nil && db.needsTriggers(want.TableName) {
			statements = append(statements, b.createTriggers(t, nil)...)
		}
	}
	return feed.Wrong(script(statements), "table %s does not exist, or this user has no rights on it", b.qualified(name))
}

func script(statements []string) string { return strings.Join(statements, ";\n") + ";" }

// A Table is one to put triggers on.
type Table struct {
	// Name is as a follow.Rule takes it.
	Name string
	// Columns are those that rules read. Default: all, but on MySQL the unindexed TEXT, BLOB, JSON and
	// spatial ones. There, a table cannot be written once a column that its triggers name is dropped
	// or renamed, so list as few as will do.
	Columns []string
}

// SetupSQL returns the statements that make the outbox of the follower called name, in db's default
// schema, and the triggers of tables. It reads db's catalogue, and changes nothing. The tables' owner
// runs them, and may run them again; MySQL's driver needs multiStatements=true for that.
func SetupSQL(ctx context.Context, db *sql.DB, name string, tables ...Table) (string, error) {
	text, err := setupSQL(ctx, db, name, tables)
	if err != nil {
		return "", fmt.Errorf("corral/follow/outbox: %w", err)
	}
	return text, nil
}

func setupSQL(ctx context.Context, db *sql.DB, name string, tables []Table) (string, error) {
	if err := feed.CheckName(name); err != nil {
		return "", err
	}
	b, err := openBox(ctx, db, name)
	if err != nil {
		return "", err
	}
	statements := b.create()
	for _, want := range tables {
		t, err := b.describe(ctx, feed.ParseTable(want.Name))
		if err != nil {
			return "", err
		} else if t == nil {
			return "", fmt.Errorf("table %q does not exist", want.Name)
		}
		for _, column := range want.Columns {
			if !t.has(column) {
				return "", fmt.Errorf("table %q has no column %q", want.Name, column)
			}
		}
		statements = append(statements, b.createTriggers(t, want.Columns)...)
	}
	return script(statements), nil
}
