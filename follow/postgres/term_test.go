package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// A rowSink is a source.Sink that receives the old and the new row of each change.
type rowSink chan [2]*source.Row

func (s rowSink) Begin() source.Changes                    { return s }
func (s rowSink) Deliver(...source.Changes) error          { return nil }
func (s rowSink) Row(_ int, before, after *source.Row)     { s <- [2]*source.Row{before, after} }
func (s rowSink) Positions([]source.TableState) [][]string { return nil }
func (s rowSink) Table(int)                                {}
func (s rowSink) Len() int                                 { return 0 }

// lead returns a term that streams into sink and has passed one Barrier. No follower drives it, so
// the test calls each further Barrier itself.
func lead(db *testDB, sink source.Sink, tables ...string) source.Term {
	plan := source.Plan{Name: followerName, BarrierInterval: time.Minute, IdleTimeout: time.Hour, Logger: slog.New(slog.DiscardHandler)}
	for _, table := range tables {
		plan.Tables = append(plan.Tables, source.Table{TableName: source.ParseTable(table)})
	}
	opened, err := postgres.Source(db.url).Open(plan)
	Must(db.t, err)
	term, err := opened.Lead(db.t.Context(), sink)
	Must(db.t, err)
	ended := Go(func() error { return term.Stream(db.t.Context()) })
	db.t.Cleanup(func() {
		<-ended
		term.Close(context.Background())
	})
	barrier(db, term)
	return term
}

// barrier calls Barrier, and checks that every table can be followed.
func barrier(db *testDB, term source.Term) {
	snapshot, err := term.Barrier(db.t.Context())
	Must(db.t, err)
	for _, table := range snapshot.Tables {
		Must(db.t, table.Err)
	}
}

func TestChangedAndInexactColumns(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgtest.Server(t)).publish()
	db.run(`CREATE TABLE t (id int PRIMARY KEY, name text, views int, large text,
			shout text GENERATED ALWAYS AS (upper(name)) STORED);
		ALTER TABLE t ALTER large SET STORAGE EXTERNAL;
		INSERT INTO t VALUES (1, NULL, 0, repeat('x', 9000));
		ALTER TABLE items REPLICA IDENTITY DEFAULT; INSERT INTO items VALUES (1, 1);`+full, postgres.SetupSQL(followerName, "t"))
	rows := make(rowSink, 10)
	lead(db, rows, "t", "items")
	for _, c := range []struct{ set, want string }{
		{"views = 1", "[views]"},
		{"views = 1", "[]"},
		{"name = ''", "[name shout]"},
		{"large = large || 'y', id = 2", "[id large]"},
	} {
		db.run("UPDATE t SET " + c.set)
		row := Receive(t, rows)
		changed, err := row[1].Changed()
		Must(t, err)
		Equal(t, "changed by "+c.set, fmt.Sprint(changed), c.want)
		Equal(t, "inexact", fmt.Sprint(row[0].Inexact, row[1].Inexact), "[id views] [id views]")
	}
	db.run("INSERT INTO t (id) VALUES (5)")
	Equal(t, "an insert has Changed", Receive(t, rows)[1].Changed != nil, false)

	db.run("UPDATE items SET owner_id = 2")
	_, err := Receive(t, rows)[1].Changed()
	wrong, ok := errors.AsType[*source.SetupError](err)
	Equal(t, "it is a fault of the set-up", ok, true)
	wantText(t, wrong.SQL, "lock_timeout", "ALTER TABLE public.items REPLICA IDENTITY FULL")
}

func TestStatementsDoNotGrowWithTheTables(t *testing.T) {
	t.Parallel()
	server := pgtest.Server(t)
	db := newDatabase(t, server).publish()
	var tables []string
	var create strings.Builder
	for i := range 200 {
		tables = append(tables, fmt.Sprint("t", i))
		fmt.Fprintf(&create, "CREATE TABLE t%d (id int PRIMARY KEY, v int);", i)
	}
	db.run(create.String(), postgres.SetupSQL(followerName, tables...))
	term := lead(db, make(rowSink), tables...)
	calls := func() int64 {
		all, err := server.Calls(t.Context(), "")
		Must(t, err)
		own, err := server.Calls(t.Context(), "pg_stat_statements")
		Must(t, err)
		return all - own
	}
	before := calls()
	barrier(db, term)
	if n := calls() - before; n < 3 || n > 7 {
		t.Errorf("a Barrier took %d statements, want about 5", n)
	}
}

// The docs say what other readers of the WAL see of a marker.
func TestMarkersInOtherSlots(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgtest.Server(t)).publish()
	term := lead(db, make(rowSink), "users")
	db.run("CREATE PUBLICATION other FOR TABLE items",
		"SELECT pg_create_logical_replication_slot('plain', 'test_decoding')",
		"SELECT pg_create_logical_replication_slot('binary', 'pgoutput')")
	barrier(db, term)
	kinds := func(messages string) string {
		return value[string](db, `SELECT coalesce(string_agg(chr(get_byte(data, 0)), ''), '') FROM pg_logical_slot_peek_binary_changes(
			'binary', NULL, NULL, 'proto_version', '1', 'publication_names', 'other', 'messages', '`+messages+`')`)
	}
	wantText(t, kinds("true"), "BMC")
	if db.version() == 14 {
		wantText(t, kinds("false"), "BC")
	} else {
		Equal(t, "what pgoutput sends unasked", kinds("false"), "")
	}
	wantText(t, value[string](db, "SELECT string_agg(data, ' ') FROM pg_logical_slot_peek_changes('plain', NULL, NULL)"),
		"message: transactional: 1 prefix: corral:shop, sz: 26")
}

// A read-only role can be writable for a moment while it is being set up, which is no switch-over.
func TestNewRoleThatIsMadeReadOnly(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgtest.Server(t)).publish()
	term := lead(db, make(rowSink), "users")
	reports, app := db.newRole(), db.newRole()
	db.run("GRANT ALL ON users TO " + reports + ", " + app)
	conn := db.connectAs(app)
	barrier(db, term)
	Must(t, conn.Close(t.Context()))

	db.run("ALTER ROLE " + reports + " SET default_transaction_read_only = on")
	barrier(db, term)

	// A new role that has been in use may be the application's.
	db.run("ALTER ROLE " + app + " SET default_transaction_read_only = on")
	_, err := term.Barrier(t.Context())
	wantText(t, err, app, "the database is read-only")
}

func TestBadDSNIsRefusedWithoutItsPassword(t *testing.T) {
	const password = "very-secret"
	for _, dsn := range []string{"postgres://app:" + password + "@host:port/db", "password=" + password + " port=none", password} {
		bad := postgres.Source(dsn)
		_, err := bad.Open(source.Plan{Name: followerName}) // Open never dials.
		Equal(t, "the DSN is refused", err != nil, true)
		Equal(t, "mentions of the password", strings.Count(fmt.Sprintf("%v %v %#v", err, bad, bad), password), 0)
	}
}
