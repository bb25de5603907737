// Package outbox lets package follow read a table of changes, through database/sql, on PostgreSQL,
// MySQL or MariaDB. It needs no replication rights, works through a pooler, and links no driver.
//
// The triggers that [SetupSQL] makes fill the table NAME_outbox. Any program may also insert into
// it, in the transaction that makes the change:
//
//	INSERT INTO shop_outbox (table_name, old_row, new_row) VALUES ('users', '{"id": 42}', '{"id": 42}')
//
// old_row is NULL for an insert and new_row for a delete. With neither, any row may have changed.
// The leader deletes what it has delivered, so the table grows while nobody follows. On PostgreSQL
// the triggers keep it to about a million rows.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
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
// The leader keeps one of db's connections, so that it does not queue behind the service's
// queries, unless that would leave the service fewer than two.
func Source(db *sql.DB, opts Options) follow.Source { return sqlSource{db, opts} }

type sqlSource struct {
	db   *sql.DB
	opts Options
}

// A database is a source, for one follower.
type database struct {
	source.Plan
	sqlSource

	warned   sync.Map // Its keys are the messages that have been logged.
	lastTerm string   // This instance need not wait out the lease of its own last term. Only Lead uses it.
}

func (s sqlSource) Open(plan source.Plan) (source.Database, error) {
	switch {
	case s.db == nil:
		return nil, errors.New("the outbox's *sql.DB is nil")
	case s.opts.Poll < 0:
		return nil, fmt.Errorf("option Poll is %v, and must not be negative", s.opts.Poll)
	}
	s.opts.Poll = cmp.Or(s.opts.Poll, 50*time.Millisecond)
	return &database{Plan: plan, sqlSource: s}, nil
}

func (db *database) needsTriggers(t source.TableName) bool {
	return !slices.ContainsFunc(db.opts.WithoutTriggers, func(name string) bool { return source.ParseTable(name) == t })
}

// warnOnce logs a message once, whatever its arguments.
func (db *database) warnOnce(message string, args ...any) {
	if _, logged := db.warned.LoadOrStore(message, true); !logged {
		db.Logger.Warn(message, args...)
	}
}

func (db *database) Identity() (name, server string) { return "", fmt.Sprintf("%p", db.db) }

func (db *database) Probe(ctx context.Context) error {
	conn := &connection{pool: db.db, plan: db.Plan}
	defer conn.release()
	_, _, err := db.connect(ctx, conn)
	return err
}

// connect returns the outbox and the server's id, if the outbox is there and can be written.
func (db *database) connect(ctx context.Context, conn *connection) (b *box, serverID string, err error) {
	var own []*table
	err = conn.use(ctx, func(ctx context.Context, c *sql.Conn) error {
		if b, err = openBox(ctx, c, db.Name, db.IdleTimeout); err != nil {
			return err
		}
		b.warn = db.warnOnce
		if serverID, err = b.identify(ctx, c); err != nil {
			return err
		}
		own, err = b.describe(ctx, c, []source.TableName{b.outboxName(), b.leaderName()})
		return err
	})
	switch {
	case err != nil:
		return nil, "", err
	case own[0] == nil:
		return nil, "", db.missing(ctx, conn, b, b.outbox())
	case own[1] == nil:
		return nil, "", db.missing(ctx, conn, b, b.leader())
	}
	return b, serverID, nil
}

// missing returns the error for a table of the outbox's own that does not exist.
func (db *database) missing(ctx context.Context, conn *connection, b *box, name string) error {
	// An error has to stay readable. Any further table gets an error of its own afterwards.
	const maxTables = 10
	wanted := db.Tables[:min(len(db.Tables), maxTables)]
	var plans []tablePlan
	err := conn.use(ctx, func(ctx context.Context, c *sql.Conn) error {
		found, err := b.describe(ctx, c, source.Names(wanted))
		for i, t := range found {
			if t != nil && t.unfit == "" && db.needsTriggers(wanted[i].TableName) {
				plans = append(plans, repairPlan(t, wanted[i]))
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return source.NewSetupError(b.script(plans), "table %s does not exist, or this user has no rights on it", name)
}
