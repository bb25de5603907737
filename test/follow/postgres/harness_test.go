package postgres_test

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgproc"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
)

func TestMain(m *testing.M) {
	defer func() {
		if shared.server != nil {
			shared.server.Stop()
		}
	}()
	Main(m)
}

var shared struct {
	once   sync.Once
	server *pgproc.Server
	err    error
}

// sharedServer is for tests that change no server setting and leave no writing transaction open,
// because such a transaction would block every new slot on the server.
func sharedServer(t *testing.T) *pgproc.Server {
	shared.once.Do(func() { shared.server, shared.err = pgproc.Start("max_replication_slots=100", "max_wal_senders=100") })
	pgtest.Must(t, shared.err)
	return shared.server
}

func connect(t *testing.T, url string) *sql.DB {
	db, err := sql.Open("pgx", url)
	Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxIdleConns(0) // A restart would break idle connections.
	return db
}

// newDatabase returns a new database that has the tables of Schema, which are not published yet.
func newDatabase(t *testing.T, server *pgproc.Server, source func(dsn string) follow.Source, options ...string) (_ Database, url string) {
	name := "d" + strings.ToLower(rand.Text()[:8])
	_, err := connect(t, server.URL).Exec("CREATE DATABASE " + name + " " + strings.Join(options, " "))
	Must(t, err)
	url = ChangeURL(t, server.URL, "", name, nil)
	db := Database{
		DB: connect(t, url), Addr: server.Addr,
		Source: func(addr string) follow.Source { return source(ChangeURL(t, url, addr, "", nil)) },
		Restart: func(meanwhile func()) {
			server.Crash()
			meanwhile()
			Must(t, server.Restart())
		},
	}
	db.SetUp = func(tables ...string) error {
		_, err := db.Exec(postgres.SetupSQL(Name, tables...))
		return err
	}
	db.AwaitForgotten = func() {
		var now string
		Must(t, db.QueryRow("SELECT pg_current_wal_lsn()::text").Scan(&now))
		const query = `SELECT bool_and(confirmed_flush_lsn > $1::text::pg_lsn) FROM pg_replication_slots
			WHERE database = current_database()`
		Eventually(t, "every slot has moved on", func() (moved bool) {
			Must(t, db.QueryRow(query, now).Scan(&moved))
			return moved
		})
	}
	_, err = db.Exec(strings.Join(Schema, ";"))
	Must(t, err)
	return db, url
}

// setUp returns a new database whose tables are published.
func setUp(t *testing.T, server *pgproc.Server, source func(dsn string) follow.Source) Database {
	db, _ := newDatabase(t, server, source)
	publish(t, db)
	return db
}

// publish sets up db's tables with whole old rows, which SetupSQL leaves to the user from version
// 18 on.
func publish(t *testing.T, db Database) {
	_, err := db.Exec(postgres.SetupSQL(Name, "users", "public.items") + wholeRows("users", "items"))
	Must(t, err)
}

func wholeRows(tables ...string) (sql string) {
	for _, table := range tables {
		sql += "ALTER TABLE " + table + " REPLICA IDENTITY FULL;"
	}
	return sql
}

func version(f *Fleet) int { return f.Count("SHOW server_version_num") / 10000 }

func needVersion(f *Fleet, minVersion int) {
	if version(f) < minVersion {
		f.T.Skipf("it takes PostgreSQL %d", minVersion)
	}
}

// text returns the one value that a query selects.
func text(f *Fleet, query string) (value string) {
	f.T.Helper()
	Must(f.T, f.QueryRow(query).Scan(&value))
	return value
}

func wantText(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Fatalf("got %q, want %q in it", fmt.Sprint(got), part)
		}
	}
}

// newRole returns a role that may log in and replicate. Its password is its name.
func newRole(f *Fleet) string {
	role := "r" + strings.ToLower(rand.Text()[:8])
	f.Run("CREATE ROLE " + role + " LOGIN REPLICATION PASSWORD '" + role + "'")
	return role
}

// followAs makes f's instances connect as a role from newRole, with params appended to their DSN.
func followAs(f *Fleet, dsn, role, params string) {
	f.Source = func(addr string) follow.Source {
		return postgres.Source(ChangeURL(f.T, dsn, addr, "", url.UserPassword(role, role)) + params)
	}
}

// withDSN is like onSharedServer, and also returns the database's URL.
func withDSN(t *testing.T) (f *Fleet, dsn string) {
	t.Parallel()
	db, dsn := newDatabase(t, sharedServer(t), postgres.Source)
	publish(t, db)
	return NewFleet(t, db), dsn
}

// waitsFor reports whether the creation of a slot is waiting for tx.
func waitsFor(f *Fleet, tx *sql.Tx) bool {
	var xid string
	Must(f.T, tx.QueryRow(takeXID).Scan(&xid))
	return f.Count("SELECT count(*) FROM pg_locks WHERE NOT granted AND transactionid::text = '"+xid+"'") > 0
}

// takeXID gives a transaction an ID, which makes it count as a writer.
const takeXID = "SELECT pg_current_xact_id()::xid::text"

// blockNewSlot returns an instance whose WAL sender is creating a slot, and waiting for writer. A
// leader waits for the open writers before it starts a WAL sender, so writer begins during that
// first wait.
func blockNewSlot(f *Fleet) (_ *Instance, writer *sql.Tx) {
	earlier := f.Open(takeXID)
	in := f.Launch().Follow()
	in.AwaitErr("transactions that are writing")
	writer = f.Open(takeXID)
	Must(f.T, earlier.Commit())
	Eventually(f.T, "the slot waits", func() bool { return waitsFor(f, writer) })
	return in, writer
}

func onSharedServer(t *testing.T) *Fleet {
	t.Parallel()
	return NewFleet(t, setUp(t, sharedServer(t), postgres.Source))
}

func onOwnServer(t *testing.T, settings ...string) (*Fleet, *pgproc.Server) {
	t.Parallel()
	server := pgtest.Server(t, settings...)
	return NewFleet(t, setUp(t, server, postgres.Source)), server
}

// set changes a setting of f's server, and waits until new connections have it.
func set(f *Fleet, setting, value string) {
	f.Run("ALTER SYSTEM SET "+setting+" = '"+value+"'", "SELECT pg_reload_conf()")
	Eventually(f.T, "the setting is loaded", func() bool {
		return f.Count("SELECT count(*) WHERE current_setting('"+setting+"') = '"+value+"'") == 1
	})
}

func slots(f *Fleet) int {
	return f.Count("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()")
}
