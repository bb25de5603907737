// Package outbox lets package follow read a table of changes, through database/sql, on PostgreSQL,
// MySQL or MariaDB. It needs no replication rights, works through a pooler, and links no driver.
//
// The triggers that [SetupSQL] creates fill the table NAME_outbox, where NAME is the follower's
// name. Any program may also insert into it, in the transaction that makes the change:
//
//	INSERT INTO shop_outbox (table_name, old_row, new_row)
//	VALUES ('users', '{"id": 42}', '{"id": 42}')
//
// old_row is NULL for an insert, and new_row is NULL for a delete. If both are NULL, any row may
// have changed. The leader deletes what it has delivered, so the table grows while nobody follows.
// On PostgreSQL the triggers keep it to about a million rows.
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

// For maintainers: package follow drives this package through the interfaces in
// follow/internal/source. To trace a commit, read these files in order:
//
//  1. postgres_trigger.go or mysql_trigger.go: a trigger adds an outbox row in the writer's
//     transaction, so the row becomes visible exactly when the change does.
//  2. connection.go, store.go: the follower takes a connection from the pool, and finds its two
//     tables and the database's dialect.
//  3. term.go: Lead takes the lease in NAME_leader and starts a term, which is one period of
//     leadership. Each renewal of the lease starts a numbered round.
//  4. stream.go: Stream polls the outbox, delivers each batch, and then deletes it. ids.go chooses
//     which IDs a poll reads.
//  5. row.go: each outbox row is decoded and passed to the rules.
//  6. term.go again: Barrier returns the term and round as a position once the outbox is drained,
//     and Confirm saves that round in the lease.
//
// Each Barrier also reads the catalogue (catalog.go), and reports any table that cannot be
// followed, with the SQL that fixes it. setup.go plans the triggers. The files named postgres* and
// mysql* implement the dialect interface.

// Options configure a Source. A field's zero value selects its default.
type Options struct {
	// Poll is the leader's pause after it finds the outbox empty. Default 50ms.
	Poll time.Duration
	// WithoutTriggers lists the tables whose writers fill the outbox themselves, named as in the
	// rules. For any other table, a missing trigger is an error.
	WithoutTriggers []string
}

// Source returns a source that reads the changes in db's outbox. db must reach the primary, and
// closing the follower does not close it. The leader keeps one of db's connections, so that it does
// not queue behind the application's queries, unless that would leave the application fewer than
// two.
func Source(db *sql.DB, opts Options) follow.Source { return sqlSource{db, opts} }

type sqlSource struct {
	db   *sql.DB
	opts Options
}

// A database is a source that one follower has opened. It implements source.Database, and holds the
// state that outlives a term.
type database struct {
	source.Plan
	sqlSource

	warned   sync.Map // warned has the messages that warnOnce has logged.
	lastTerm string   // lastTerm is this instance's last term, whose lease Lead need not wait out.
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

// warnOnce logs each message only the first time, whatever its arguments are.
func (db *database) warnOnce(message string, args ...any) {
	if _, logged := db.warned.LoadOrStore(message, true); !logged {
		db.Logger.Warn(message, args...)
	}
}

// Identity identifies the database by its pool, because a *sql.DB reveals no name or address.
func (db *database) Identity() (name, server string) { return "", fmt.Sprintf("%p", db.db) }

// Probe checks that the server takes writes and has the follower's tables.
func (db *database) Probe(ctx context.Context) error {
	conn := &connection{pool: db.db, plan: db.Plan}
	defer conn.release()
	_, _, err := db.connect(ctx, conn)
	return err
}

// connect returns the follower's store and the server's ID. It fails if the server is read-only, or
// if one of the store's tables is missing.
func (db *database) connect(ctx context.Context, conn *connection) (s *store, serverID string, err error) {
	var own []*table
	err = conn.use(ctx, func(ctx context.Context, c *sql.Conn) error {
		if s, err = openStore(ctx, c, db.Name, db.IdleTimeout); err != nil {
			return err
		}
		s.warn = db.warnOnce
		if serverID, err = s.identify(ctx, c); err != nil {
			return err
		}
		own, err = s.describe(ctx, c, []source.TableName{s.outboxName(), s.leaderName()})
		return err
	})
	switch {
	case err != nil:
		return nil, "", err
	case own[0] == nil:
		return nil, "", db.missingTableError(ctx, conn, s, s.outbox())
	case own[1] == nil:
		return nil, "", db.missingTableError(ctx, conn, s, s.leader())
	}
	return s, serverID, nil
}

// missingTableError returns the error for a missing outbox or leader table. Its SQL is the set-up
// for the followed tables.
func (db *database) missingTableError(ctx context.Context, conn *connection, s *store, name string) error {
	// The limit keeps the error readable. Each further table gets an error of its own afterwards.
	const maxTables = 10
	wanted := db.Tables[:min(len(db.Tables), maxTables)]
	found, err := conn.describe(ctx, s, source.Names(wanted))
	if err != nil {
		return err
	}

	var plans []tablePlan
	for i, t := range found {
		if t != nil && t.unsupported == "" && db.needsTriggers(wanted[i].TableName) {
			plans = append(plans, fixPlan(t, wanted[i]))
		}
	}
	return source.NewSetupError(s.script(plans), "table %s does not exist, or this user has no rights on it", name)
}
