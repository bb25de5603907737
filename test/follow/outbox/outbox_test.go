package outbox

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/outbox"
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
)

// A fixture is a Fleet on one kind of database, with the user and the options that its followers
// use.
type fixture struct {
	*Fleet
	kind     *kind
	server   *server
	database string
	user     string
	opts     outbox.Options
}

// newFixture returns a fixture whose database has the tables of Schema, and no outbox yet.
func newFixture(t *testing.T, k *kind, ownServer bool, settings ...string) *fixture {
	server := k.server(t, ownServer, settings...)
	f := &fixture{kind: k, server: server, database: uniqueName()}
	_, err := server.connect(t, "", "", "").Exec("CREATE DATABASE " + f.database)
	Must(t, err)
	db := Database{
		DB: server.connect(t, "", f.database, ""), Addr: server.addr, Replays: true, AwaitForgotten: func() {},
		Source: func(addr string) follow.Source {
			return outbox.Source(server.connect(t, addr, f.database, f.user), f.opts)
		},
		Restart: func(meanwhile func()) {
			server.crash()
			meanwhile()
			Must(t, server.restart())
		},
	}
	db.SetUp = func(names ...string) error {
		tables := make([]outbox.Table, len(names))
		for i, name := range names {
			tables[i].Name = name
		}
		return setUp(t, db.DB, tables...)
	}
	if ownServer {
		db.SetMaxIdleConns(0) // A restart would break idle connections.
	}
	f.Fleet = &Fleet{T: t, Database: db}
	f.Run(Schema...)
	return f
}

func setUp(t *testing.T, db *sql.DB, tables ...outbox.Table) error {
	text, err := outbox.SetupSQL(t.Context(), db, Name, tables...)
	if err == nil {
		_, err = db.Exec(text)
	}
	return err
}

func (f *fixture) setUp(tables ...outbox.Table) {
	f.T.Helper()
	Must(f.T, setUp(f.T, f.DB, tables...))
}

var (
	users = outbox.Table{Name: "users", Columns: []string{"id", "email", "name"}}
	items = outbox.Table{Name: "items"}
)

// on returns a fixture on the kind's shared server, and makes the test parallel.
func on(t *testing.T, k *kind) *fixture {
	t.Parallel()
	f := newFixture(t, k, false)
	f.Fleet = NewFleet(t, f.Database)
	return f
}

// onOwn is like on, with a server of its own for a test that changes or restarts the server.
func onOwn(t *testing.T, k *kind, settings ...string) *fixture {
	t.Parallel()
	f := newFixture(t, k, true, settings...)
	f.Fleet = NewFleet(t, f.Database)
	return f
}

// eachKind runs test once for each kind of database.
func eachKind(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) { test(t, on(t, k)) })
	}
}

// either returns its first argument on PostgreSQL, and its second on MySQL or MariaDB.
func (f *fixture) either(postgres, mysql string) string {
	if f.kind == onPostgres {
		return postgres
	}
	return mysql
}

func (f *fixture) onMariaDB() bool { return strings.Contains(f.text("SELECT version()"), "MariaDB") }

func TestPromises(t *testing.T) {
	t.Parallel()
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			t.Parallel()
			Promises(t, func(t *testing.T, ownServer bool) Database {
				f := newFixture(t, k, ownServer)
				f.setUp(users, items)
				return f.Database
			})
		})
	}
}

func TestIDsThatCommitOutOfOrder(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.setUp(users)
		a := f.Start()
		a.Want(1, "Ada")
		a.Want(2, "Bob")
		lower := f.Open("UPDATE users SET name = 'Ada 2' WHERE id = 1")
		f.Run("UPDATE users SET name = 'Bob 2' WHERE id = 2")
		a.Synced().Want(2, "Bob 2")
		a.Want(1, "Ada")
		Must(t, lower.Commit())
		a.Synced().Want(1, "Ada 2")
		Equal(t, "rows left", f.Count("SELECT count(*) FROM shop_outbox"), 0)
	})
}

func TestAProgramsOwnRows(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.setUp()
		f.opts.WithoutTriggers = []string{"users"}
		a := f.Start()
		insert := func(table, before, after string) {
			a.SetSentinel()
			a.Read(1)
			f.Run(fmt.Sprintf("INSERT INTO shop_outbox (table_name, old_row, new_row) VALUES ('%s', %s, %s)", table, before, after))
			a.Synced()
		}
		insert("users", `'{"id": 1}'`, `'{"id": "1"}'`)
		Equal(t, "the key is left", Has(a, a.Users, 1), false)
		a.WantCleared(false)
		insert("userz", "NULL", "NULL")
		a.WantCleared(false)
		Equal(t, "it says so", a.Log.Count("no rule names"), 1)
		for _, row := range []string{"NULL", `'[1]'`, `'{"name": "x"}'`, `'{"id": 1.5}'`} {
			insert("users", "NULL", row)
			a.WantCleared(true)
		}
	})
}

func TestWrongSetupNamesItsFix(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		a := f.Launch().Follow()
		f.Run(a.WantWrongSetup("does not exist"))
		for i, fault := range []struct {
			cause string
			make  func()
		}{
			{"is missing", func() { f.Run("ALTER TABLE users RENAME TO old", "CREATE TABLE users AS SELECT * FROM old") }},
			{"leave out column", func() { f.setUp(outbox.Table{Name: "users", Columns: []string{"email"}}) }},
			{"has lost its row", func() { f.Run("DELETE FROM shop_leader") }},
		} {
			a.Synced().Read(1)
			fault.make()
			f.Run(fmt.Sprintf("UPDATE users SET name = '%d' WHERE id = 1", i))
			f.Run(a.WantWrongSetup(fault.cause))
			a.Synced().Want(1, fmt.Sprint(i))
		}
		for _, table := range []outbox.Table{{Name: "nobody"}, {Name: "users", Columns: []string{"colour"}}} {
			_, err := outbox.SetupSQL(t.Context(), f.DB, Name, table)
			Equal(t, "SetupSQL refuses what is not there", err != nil, true)
		}
	})
}

func TestLeastRights(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.setUp(users)
		f.user, _ = f.newUser(f.either("", "GRANT SELECT, TRIGGER ON "+f.database+".* TO %[1]s"))
		a := f.Launch().Follow()
		f.Run(a.WantWrongSetup("lacks a right"))
		a.Synced().Want(1, "Ada")

		_, writer := f.newUser("GRANT SELECT, UPDATE ON users TO %[1]s") // The writer has no privilege on the outbox.
		_, err := writer.Exec("UPDATE users SET name = 'Ada 2' WHERE id = 1")
		Must(t, err)
		a.Synced().Want(1, "Ada 2")
		f.Run("TRUNCATE users")
		a.Synced().Want(1, Absent)
		Equal(t, "warnings", a.Log.Count("GRANT PROCESS") == 1, f.onMariaDB())
	})
}

func TestOddNamesAndTypes(t *testing.T) {
	type key struct {
		ID     [16]byte
		Code   string
		Active bool
	}
	eachKind(t, func(t *testing.T, f *fixture) {
		const name = "x\"`; DROP TABLE users; --'\\ $ é"
		table := f.either(`"`+strings.ReplaceAll(name, `"`, `""`)+`"`, "`"+strings.ReplaceAll(name, "`", "``")+"`")
		f.Run("CREATE TABLE " + table + f.either(` (id uuid, "it's" varchar(5), active bool, notes text)`,
			" (id binary(16), `it's` varchar(5) CHARSET latin1, active bit(1), notes text)"))
		f.setUp(users, outbox.Table{Name: name})
		f.setUp(outbox.Table{Name: name, Columns: []string{"id", "it's", "active"}})
		a := f.Launch()
		c := NewCache(a, "odd", cache.Options[key, string]{KeyFunc: func(k key) string { return fmt.Sprint(k) }})
		changed := key{[16]byte{0: 0xff, 15: 1}, `é"`, true}
		other := key{}
		Fill(a.Follow(follow.Keys(c, name, "id", "it's", "active")).Synced(), c, changed, other)
		f.Run("INSERT INTO " + table + " VALUES (" + f.either("'", "X'") + `ff000000000000000000000000000001', 'é"', true, NULL)`)
		WantLeft(a.Synced(), c, fmt.Sprint([]key{other}), changed, other)
		f.Run("TRUNCATE "+table, "INSERT INTO "+table+" (active) VALUES (true)")
		WantLeft(a.Synced(), c, "[]", other)
		a.Want(1, "Ada")
	})
}

// MySQL's cascades fire no trigger.
func TestCascades(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.setUp(users, items)
		f.Run("CREATE TABLE teams (id bigint PRIMARY KEY, name text)", "INSERT INTO teams VALUES (1, 'red'), (2, 'blue')",
			"ALTER TABLE users ADD team bigint, ADD FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE ON UPDATE CASCADE",
			"ALTER TABLE items ADD FOREIGN KEY (owner_id) REFERENCES users (id) ON DELETE CASCADE",
			"UPDATE users SET team = id WHERE id < 3", "INSERT INTO items VALUES (1, 1)")
		a := f.Launch()
		lists, rule := Lists(a)
		a.Follow(rule)
		if f.kind == onMySQL {
			a.WantWrongSetup("for the cascade of")
			f.setUp(users, items)
		}
		a.Synced().Want(1, "Ada")
		a.Want(2, "Bob")
		Fill(a, lists, 1)
		f.Run("UPDATE teams SET name = 'green'")
		WantLeft(a.Synced(), a.Users, "[1 2]", 1, 2)
		f.Run("UPDATE teams SET id = 3 WHERE id = 2")
		WantLeft(a.Synced(), a.Users, "[]", 2)
		a.Want(1, "Ada")
		Fill(a, lists, 1)
		f.Run("DELETE FROM teams WHERE id = 1")
		a.Synced().Want(1, Absent)
		WantLeft(a, lists, "[]", 1)
	})
}

func TestBacklogClearsOnlyItsOwnCaches(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.setUp(users, items)
		a := f.Launch()
		lists, rule := Lists(a)
		a.Follow(rule).Synced().SetSentinel()
		a.Want(1, "Ada")
		Fill(a, lists, 1)
		const numbers = "(WITH RECURSIVE r (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM r WHERE n < 229) SELECT n FROM r)"
		Must(t, f.Open("UPDATE users SET name = 'Ada 2' WHERE id = 1",
			"INSERT INTO items SELECT 1000 * a.n + b.n, 2 FROM "+numbers+" a, "+numbers+" b").Commit())
		WantLeft(a.Synced(), lists, "[]", 1)
		a.Want(1, "Ada 2")
		a.WantCleared(false)
		Equal(t, "rows left", f.Count("SELECT count(*) FROM shop_outbox"), 0)
	})
}

func TestDatabaseThatLostCommitsClears(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.setUp(users)
		a := f.Start()
		round := f.Count("SELECT round FROM shop_leader")
		a.Synced().Synced().SetSentinel()
		f.Run(fmt.Sprint("UPDATE shop_leader SET round = ", round)) // A failover does the same.
		a.Synced().WantCleared(true)
	})
}

func TestOutboxThatWasTruncatedClears(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.setUp(users)
		a := f.Start()
		a.Want(1, "Ada")
		Must(t, a.Close())
		f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1", "TRUNCATE shop_outbox")
		f.Start().Want(1, "Ada 2")
	})
}

func TestPartitionsOnPostgres(t *testing.T) {
	f := on(t, onPostgres)
	f.Run("CREATE TABLE parts (id int) PARTITION BY RANGE (id)", "CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10)")
	f.setUp(users, outbox.Table{Name: "parts"})
	a := f.Launch()
	c := NewCache(a, "parts", cache.Options[int, string]{})
	Fill(a.Follow(follow.Keys(c, "parts", "id")).Synced(), c, 1, 2)
	f.Run("SET session_replication_role = replica; INSERT INTO low VALUES (1); RESET session_replication_role")
	WantLeft(a.Synced(), c, "[2]", 1, 2)
	f.Run("TRUNCATE low")
	WantLeft(a.Synced(), c, "[]", 1, 2)
	f.Run("ALTER TABLE low DISABLE TRIGGER ALL")
	f.Run(a.WantWrongSetup("public.low is missing, is disabled"))
	a.Synced()
}
