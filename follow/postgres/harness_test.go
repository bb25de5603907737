package postgres_test

import (
	"crypto/rand"
	"database/sql"
	"strings"
	"sync"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/postgres"
	. "github.com/corral/corral/internal/followtest"
	"github.com/corral/corral/internal/pgproc"
	"github.com/corral/corral/internal/pgproc/pgtest"
	. "github.com/corral/corral/internal/redistest"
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

// sharedServer is for tests that change no setting and leave no transaction open, which would hold up every new slot.
func sharedServer(t *testing.T) *pgproc.Server {
	shared.once.Do(func() { shared.server, shared.err = pgproc.Start("max_replication_slots=100", "max_wal_senders=100") })
	pgtest.Must(t, shared.err)
	return shared.server
}

func connect(t *testing.T, url string) *sql.DB {
	db, err := sql.Open("pgx", url)
	Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxIdleConns(0) // which a restart would break
	return db
}

// newDatabase returns one that has the tables, and is not set up.
func newDatabase(t *testing.T, server *pgproc.Server, source func(dsn string) follow.Source) (_ Database, url string) {
	name := "d" + strings.ToLower(rand.Text()[:8])
	_, err := connect(t, server.URL).Exec("CREATE DATABASE " + name)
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
	db.AwaitForgotten = func() {
		var now string
		Must(t, db.QueryRow("SELECT pg_current_wal_lsn()::text").Scan(&now))
		Eventually(t, "every slot has moved on", func() (moved bool) {
			Must(t, db.QueryRow("SELECT bool_and(confirmed_flush_lsn > $1::text::pg_lsn) FROM pg_replication_slots WHERE database = current_database()", now).Scan(&moved))
			return moved
		})
	}
	_, err = db.Exec(strings.Join(Schema, ";"))
	Must(t, err)
	return db, url
}

func setUp(t *testing.T, server *pgproc.Server, source func(dsn string) follow.Source) Database {
	db, _ := newDatabase(t, server, source)
	_, err := db.Exec(postgres.SetupSQL(Name, "users", "public.items"))
	Must(t, err)
	return db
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
