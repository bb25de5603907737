package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/outbox"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
)

// sharePool makes the fixture's followers share one pool of the given size, and returns the pool.
func (f *fixture) sharePool(size int) *sql.DB {
	pool := f.server.connect(f.T, "", f.database, "")
	pool.SetMaxOpenConns(size)
	f.Source = func(string) follow.Source { return outbox.Source(pool, f.opts) }
	return pool
}

func TestLeaderDoesNotQueueForASharedPool(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.setUp(users)
		pool := f.sharePool(4)
		a := f.Start()
		a.Want(1, "Ada")
		waits := pool.Stats().WaitCount
		ctx, unblock := context.WithCancel(t.Context())
		defer unblock()
		for range 8 {
			go func() { _, _ = pool.BeginTx(ctx, nil) }() // Each transaction keeps its connection until ctx ends.
		}
		Eventually(t, "the pool is blocked", func() bool { return pool.Stats().WaitCount >= waits+4 })
		f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
		a.Synced().Want(1, "Ada 2")

		unblock()
		Must(t, a.Close())
		Eventually(t, "it has given its connection back", func() bool { return pool.Stats().InUse == 0 })
	})
}

func TestLeaderLeavesASmallPoolToTheApplication(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.setUp(users)
		pool := f.sharePool(1)
		a := f.Start()
		a.Want(1, "Ada")
		Must(t, Receive(t, Go(func() error {
			_, err := pool.Exec("UPDATE users SET name = 'Ada 2' WHERE id = 1")
			return err
		})))
		a.Synced().Want(1, "Ada 2")
	})
}

func TestSeveralLeadersLeaveThePoolToTheApplication(t *testing.T) {
	f := on(t, onPostgres)
	pool := f.sharePool(3)
	for _, name := range []string{"one", "two", "three"} {
		text, err := outbox.SetupSQL(t.Context(), f.DB, name, users)
		Must(t, err)
		f.Run(text)
		f.Launch().FollowWith(follow.Options{Name: name}).Synced()
	}
	Must(t, Receive(t, Go(pool.Ping)))
}

// If the leader's DELETE were serializable, it would complete a chain of conflicts with both
// writers' outbox rows.
func TestLeaderFailsNoSerializableTransaction(t *testing.T) {
	f := on(t, onPostgres)
	f.setUp(users)
	f.Run("ALTER DATABASE " + f.database + " SET default_transaction_isolation = 'serializable'")
	f.SetMaxIdleConns(0)
	a := f.Start()
	reader := f.Open("SELECT name FROM users WHERE id = 1")
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	a.Synced()
	_, err := reader.Exec("UPDATE users SET name = 'Bob 2' WHERE id = 2")
	Must(t, err)
	Must(t, reader.Commit())
}

func TestMySQLSettingsThatDoNotStopTheLeader(t *testing.T) {
	f := on(t, onMySQL)
	f.setUp(users)
	f.user, _ = f.newOwner()
	f.Source = func(string) follow.Source {
		pool, err := sql.Open("mysql", f.server.dsn("", f.database, f.user)+"&sql_safe_updates=1&lc_messages=de_DE")
		Must(t, err)
		t.Cleanup(func() { _ = pool.Close() })
		return outbox.Source(pool, f.opts)
	}
	a := f.Start()
	a.Want(1, "Ada")
	f.Run("UPDATE users SET name = 'changed' WHERE id < 3")
	a.Synced().Want(1, "changed")
}

// The follower never sees the commit, so only the server's restart shows that one may be lost.
func TestCommitThatACrashUndoes(t *testing.T) {
	f := onOwn(t, onPostgres, "wal_writer_delay=10s")
	f.setUp(users)
	a := f.Start()
	Must(t, a.Close())
	Must(t, f.Open("SET LOCAL synchronous_commit = off", "UPDATE users SET name = 'lost' WHERE id = 1").Commit())
	a.Want(1, "lost")
	a.SetSentinel()
	f.Restart(func() {})
	b := f.Start()
	b.Want(1, f.text("SELECT name FROM users WHERE id = 1"))
	b.WantCleared(true)
}

func TestFailoverThatLosesACommit(t *testing.T) {
	t.Parallel()
	primary := pgtest.Server(t)
	open := func(url string) *sql.DB {
		db, err := sql.Open("pgx", url)
		Must(t, err)
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	f := NewFleet(t, Database{DB: open(primary.URL), Addr: primary.Addr, Source: func(addr string) follow.Source {
		return outbox.Source(open(ChangeURL(t, primary.URL, addr, "", nil)), outbox.Options{})
	}})
	f.Run(Schema...)
	Must(t, setUp(t, f.DB, users))
	standby, err := primary.Standby()
	Must(t, err)
	t.Cleanup(standby.Stop)
	a := f.Start()

	// The follower has its lease and its checkpoint on both servers, and never sees the commit.
	a.Relay.Hold("")
	Must(t, standby.CatchUp(t.Context(), primary))
	Must(t, standby.Promote(t.Context()))
	f.Run("UPDATE users SET name = 'lost' WHERE id = 1")
	a.Want(1, "lost")
	primary.Crash()
	f.DB = open(standby.URL)
	a.Relay.Redirect(standby.Addr)
	a.Relay.HangUp()
	a.Relay.Release()
	a.Synced().Want(1, "Ada")
}

func TestOutboxOfPostgresStaysBoundedWhileNobodyFollows(t *testing.T) {
	f := on(t, onPostgres)
	f.setUp(users, items)
	a := f.Start()
	a.Want(1, "Ada")
	Must(t, a.Close())
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	f.insertItems(0, 500)
	f.Run("SELECT setval('shop_outbox_id_seq', 1000999)") // A million changes have come since.
	f.insertItems(500, 1)
	Equal(t, "rows left: the newest, and one for each table", f.Count("SELECT count(*) FROM shop_outbox"), 3)
	f.Start().Want(1, "Ada 2")
}

func TestMySQLRestartClears(t *testing.T) {
	f := onOwn(t, onMySQL)
	f.setUp(users)
	a := f.Start()
	a.SetSentinel()
	Eventually(t, "the server's first second is over", func() bool {
		var name string
		var uptime int
		Must(t, f.QueryRow("SHOW GLOBAL STATUS LIKE 'Uptime'").Scan(&name, &uptime))
		return uptime > 0
	})
	f.Restart(func() {})
	a.Synced().WantCleared(true)
}

// The server stays the same, and loses only what came after the leader's last barrier.
func TestDeliveredCommitThatIsLost(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.setUp(users)
		a := f.Start()
		a.Want(1, "Ada")
		round := f.Count("SELECT round FROM shop_leader")
		f.Run("UPDATE users SET name = 'lost' WHERE id = 1")
		a.Await(1, "lost")
		Eventually(t, "the round is over", func() bool { return f.Count("SELECT round FROM shop_leader") > round })
		Must(t, f.Open("UPDATE users SET name = 'Ada' WHERE id = 1", "DELETE FROM shop_outbox",
			fmt.Sprint("UPDATE shop_leader SET round = ", round)).Commit())
		a.Synced().Want(1, "Ada")
	})
}

func TestDatabaseThatIsReadOnlyForNewConnections(t *testing.T) {
	f := on(t, onPostgres)
	f.setUp(users)
	a := f.Start()
	f.Run("ALTER DATABASE " + f.database + " SET default_transaction_read_only = on")
	a.AwaitErr("read-only")
	Must(t, f.Open("SET TRANSACTION READ WRITE", "ALTER DATABASE "+f.database+" RESET ALL").Commit())
	a.Synced()
}

func TestBytesThatAreNotUTF8(t *testing.T) {
	t.Parallel()
	for _, encoding := range []string{"UTF8", "SQL_ASCII"} {
		t.Run("read as "+encoding, func(t *testing.T) {
			f := on(t, onPostgres)
			f.database = uniqueName()
			f.Run("CREATE DATABASE "+f.database+" ENCODING 'SQL_ASCII' TEMPLATE template0",
				"ALTER DATABASE "+f.database+" SET client_encoding = "+encoding)
			f.DB = f.server.connect(t, "", f.database, "")
			f.Run(Schema...)
			f.setUp(users)
			a := f.Launch()
			c := NewCache(a, "emails", cache.Options[string, string]{})
			Fill(a.Follow(follow.Keys(c, "users", "email")).Synced(), c, "caf\xe9")
			f.Run(`INSERT INTO users VALUES (3, E'caf\351', 'Cy')`)
			WantLeft(a.Synced(), c, "[]", "caf\xe9")
		})
	}
}

func TestQueriesDoNotGrowWithTheTables(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		const count = 20
		tables := []outbox.Table{users}
		for i := range count {
			tables = append(tables, outbox.Table{Name: fmt.Sprint("t", i)})
			f.Run(fmt.Sprintf("CREATE TABLE t%d (id int PRIMARY KEY)", i))
		}
		f.setUp(tables...)
		queries := f.logQueries()
		a := f.Launch()
		c := NewCache(a, "all", cache.Options[int, string]{})
		var rules []follow.Rule
		for _, table := range tables {
			rules = append(rules, follow.All(c, table.Name))
		}
		a.Follow(rules...).Synced().Synced()
		Must(t, a.Close())
		catalogue := queries.count("pg_class") + queries.count("information_schema")
		rounds := queries.count("SET term")
		if catalogue == 0 || catalogue > rounds*count/2 {
			t.Errorf("%d rounds made %d catalogue queries", rounds, catalogue)
		}
	})
}

// insertItems inserts n items of owner 1, with IDs that start at from. Each adds a row to the
// outbox.
func (f *fixture) insertItems(from, n int) {
	rows := make([]string, n)
	for i := range rows {
		rows[i] = fmt.Sprintf("(%d, 1)", from+i)
	}
	f.Run("INSERT INTO items VALUES " + strings.Join(rows, ", "))
}

func TestPollsSkipWhatAnOldSnapshotKeeps(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.setUp(users, items)
		queries := f.logQueries()
		a := f.Launch()
		_, rule := Lists(a)
		a.Follow(rule).Synced().Want(1, "Ada")
		snapshot, err := f.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
		Must(t, err)
		defer func() { _ = snapshot.Rollback() }()
		var n int
		Must(t, snapshot.QueryRow("SELECT count(*) FROM users").Scan(&n))

		// The open writer has a lower id than most of the rows that are skipped.
		f.insertItems(0, 10)
		early := f.Open("UPDATE users SET name = 'Ada 2' WHERE id = 1")
		Must(t, f.Open("INSERT INTO items VALUES (-1, 1)").Rollback())
		f.insertItems(10, 1500)
		a.Synced()
		// The leader examines the gaps in the IDs after 5 s.
		for began := time.Now(); time.Since(began) < 7*time.Second; time.Sleep(time.Second) {
			a.Synced()
		}
		Equal(t, "polls skip ids", queries.count("BETWEEN") > 0, true)
		Must(t, early.Commit())
		a.Synced().Want(1, "Ada 2")

		if f.kind == onPostgres {
			f.Run("SELECT setval('shop_outbox_id_seq', 100)", "UPDATE users SET name = 'Ada 3' WHERE id = 1")
			a.Synced().Want(1, "Ada 3")
		}
	})
}
