package postgres_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgproc"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// The tests in this directory need only PostgreSQL. The tests that also need caches and Redis are
// in test/follow/postgres.

const followerName = "shop"

// A testDB is one test's database.
type testDB struct {
	t   *testing.T
	url string
}

// newDatabase returns a new database with the tables users and items, which are not published.
func newDatabase(t *testing.T, server *pgproc.Server) *testDB {
	db := &testDB{t: t, url: server.URL}
	name := uniqueName()
	db.run("CREATE DATABASE " + name)

	address, err := url.Parse(server.URL)
	Must(t, err)
	address.Path = name
	db.url = address.String()
	db.run("CREATE TABLE users (id bigint PRIMARY KEY, name text)", "CREATE TABLE items (id bigint PRIMARY KEY, owner_id bigint)")
	return db
}

func uniqueName() string { return "n" + strings.ToLower(rand.Text()[:8]) }

// publish sets up users and items with whole old rows, and returns db.
func (db *testDB) publish() *testDB {
	db.run(postgres.SetupSQL(followerName, "users", "items"), wholeRows("users", "items"))
	return db
}

func wholeRows(tables ...string) (sql string) {
	for _, table := range tables {
		sql += "ALTER TABLE " + table + " REPLICA IDENTITY FULL;"
	}
	return sql
}

// exec runs SQL on a new connection, which therefore has the server's latest settings.
func (db *testDB) exec(sql string) error {
	ctx := db.t.Context()
	conn, err := pgx.Connect(ctx, db.url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}

// run executes each statement in a transaction of its own.
func (db *testDB) run(statements ...string) {
	db.t.Helper()
	for _, statement := range statements {
		Must(db.t, db.exec(statement))
	}
}

// connectAs connects as a role from newRole, or as the superuser if role is empty.
func (db *testDB) connectAs(role string) *pgx.Conn {
	config, err := pgx.ParseConfig(db.url)
	Must(db.t, err)
	if role != "" {
		config.User = role
		config.Password = role
	}
	conn, err := pgx.ConnectConfig(db.t.Context(), config)
	Must(db.t, err)
	db.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// begin runs a statement in a transaction, and leaves the transaction open.
func (db *testDB) begin(statement string) pgx.Tx {
	tx, err := db.connectAs("").Begin(db.t.Context())
	Must(db.t, err)
	_, err = tx.Exec(db.t.Context(), statement)
	Must(db.t, err)
	return tx
}

// value returns the one value that a query selects.
func value[T any](db *testDB, query string) (result T) {
	db.t.Helper()
	conn := db.connectAs("")
	defer conn.Close(db.t.Context())
	Must(db.t, conn.QueryRow(db.t.Context(), query).Scan(&result))
	return result
}

// version returns the server's major version.
func (db *testDB) version() int {
	return value[int](db, "SELECT current_setting('server_version_num')::int / 10000")
}

// newRole creates a role that may log in and replicate. Its password is its name.
func (db *testDB) newRole() string {
	role := uniqueName()
	db.run("CREATE ROLE " + role + " LOGIN REPLICATION PASSWORD '" + role + "'")
	return role
}

// set changes a setting of the server, and waits until new connections have it.
func (db *testDB) set(setting, to string) {
	db.run("ALTER SYSTEM SET "+setting+" = '"+to+"'", "SELECT pg_reload_conf()")
	Eventually(db.t, "the setting is loaded", func() bool { return value[string](db, "SHOW "+setting) == to })
}

// wantText checks that got, when printed, contains every part.
func wantText(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Fatalf("got %q, want %q in it", fmt.Sprint(got), part)
		}
	}
}
