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
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
)

// A rowSink passes on the rows that a source gives it, before and after.
type rowSink chan [2]*source.Row

func (s rowSink) Begin() source.Changes                { return s }
func (s rowSink) Deliver(...source.Changes) error      { return nil }
func (s rowSink) Row(_ int, before, after *source.Row) { s <- [2]*source.Row{before, after} }
func (s rowSink) Table(int)                            {}
func (s rowSink) Len() int                             { return 0 }

// lead returns a term that streams into sink, and has passed a Barrier. It has no rounds of its
// own.
func lead(f *Fleet, sink source.Sink, tables ...string) source.Term {
	plan := source.Plan{Name: Name, BarrierInterval: time.Minute, IdleTimeout: time.Hour, Logger: slog.New(slog.DiscardHandler)}
	for _, table := range tables {
		plan.Tables = append(plan.Tables, source.Table{TableName: source.ParseTable(table)})
	}
	db, err := f.Source(f.Addr).Open(plan)
	Must(f.T, err)
	term, err := db.Lead(f.T.Context(), sink)
	Must(f.T, err)
	ended := Go(func() error { return term.Stream(f.T.Context()) })
	f.T.Cleanup(func() {
		<-ended
		term.Close(context.Background())
	})
	barrier(f, term)
	return term
}

func barrier(f *Fleet, term source.Term) {
	point, err := term.Barrier(f.T.Context())
	Must(f.T, err)
	for _, table := range point.Tables {
		Must(f.T, table.Err)
	}
}

func TestChangedAndInexactColumns(t *testing.T) {
	f := onSharedServer(t)
	f.Run(`CREATE TABLE t (id int PRIMARY KEY, name text, views int, large text,
			shout text GENERATED ALWAYS AS (upper(name)) STORED);
		ALTER TABLE t ALTER large SET STORAGE EXTERNAL;
		INSERT INTO t VALUES (1, NULL, 0, repeat('x', 9000));
		ALTER TABLE items REPLICA IDENTITY DEFAULT; INSERT INTO items VALUES (1, 1);`+full, postgres.SetupSQL(Name, "t"))
	rows := make(rowSink, 10)
	lead(f, rows, "t", "items")
	for _, c := range []struct{ set, want string }{
		{"views = 1", "[views]"},
		{"views = 1", "[]"},
		{"name = ''", "[name shout]"},
		{"large = large || 'y', id = 2", "[id large]"},
	} {
		f.Run("UPDATE t SET " + c.set)
		row := Receive(t, rows)
		changed, err := row[1].Changed()
		Must(t, err)
		Equal(t, "changed by "+c.set, fmt.Sprint(changed), c.want)
		Equal(t, "inexact", fmt.Sprint(row[0].Inexact, row[1].Inexact), "[id views] [id views]")
	}
	f.Run("INSERT INTO t (id) VALUES (5)")
	Equal(t, "an insert has Changed", Receive(t, rows)[1].Changed != nil, false)

	f.Run("UPDATE items SET owner_id = 2")
	_, err := Receive(t, rows)[1].Changed()
	wrong, ok := errors.AsType[*source.SetupError](err)
	Equal(t, "it is a fault of the set-up", ok, true)
	wantText(t, wrong.SQL, "lock_timeout", "ALTER TABLE public.items REPLICA IDENTITY FULL")
}

func TestStatementsDoNotGrowWithTheTables(t *testing.T) {
	f, server := onOwnServer(t)
	var tables []string
	var create strings.Builder
	for i := range 200 {
		tables = append(tables, fmt.Sprint("t", i))
		fmt.Fprintf(&create, "CREATE TABLE t%d (id int PRIMARY KEY, v int);", i)
	}
	f.Run(create.String(), postgres.SetupSQL(Name, tables...))
	term := lead(f, make(rowSink), tables...)
	calls := func() int64 {
		all, err := server.Calls(t.Context(), "")
		Must(t, err)
		own, err := server.Calls(t.Context(), "pg_stat_statements")
		Must(t, err)
		return all - own
	}
	before := calls()
	barrier(f, term)
	if n := calls() - before; n < 3 || n > 7 {
		t.Errorf("a round took %d statements, want about 5", n)
	}
}

// The docs say what other readers of the WAL see of a marker.
func TestMarkersInOtherSlots(t *testing.T) {
	f, _ := onOwnServer(t)
	term := lead(f, make(rowSink), "users")
	f.Run("CREATE PUBLICATION other FOR TABLE items",
		"SELECT pg_create_logical_replication_slot('plain', 'test_decoding')",
		"SELECT pg_create_logical_replication_slot('binary', 'pgoutput')")
	barrier(f, term)
	kinds := func(messages string) string {
		return text(f, `SELECT coalesce(string_agg(chr(get_byte(data, 0)), ''), '') FROM pg_logical_slot_peek_binary_changes(
			'binary', NULL, NULL, 'proto_version', '1', 'publication_names', 'other', 'messages', '`+messages+`')`)
	}
	wantText(t, kinds("true"), "BMC")
	if version(f) == 14 {
		wantText(t, kinds("false"), "BC")
	} else {
		Equal(t, "what pgoutput sends unasked", kinds("false"), "")
	}
	wantText(t, text(f, "SELECT string_agg(data, ' ') FROM pg_logical_slot_peek_changes('plain', NULL, NULL)"),
		"message: transactional: 1 prefix: corral:shop, sz: 26")
}
