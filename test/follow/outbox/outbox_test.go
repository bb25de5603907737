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

// A site is a Fleet, and how its followers connect.
type site struct {
	*Fleet
	kind     *kind
	server   *server
	database string
	user     string
	opts     outbox.Options
}

// newSite returns one whose database has the tables, and is not set up.
func newSite(t *testing.T, k *kind, ownServer bool, settings ...string) *site {
	server := k.server(t, ownServer, settings...)
	s := &site{kind: k, server: server, database: uniqueName()}
	_, err := server.connect(t, "", "", "").Exec("CREATE DATABASE " + s.database)
	Must(t, err)
	db := Database{
		DB: server.connect(t, "", s.database, ""), Addr: server.addr, Replays: true, AwaitForgotten: func() {},
		Source: func(addr string) follow.Source {
			return outbox.Source(server.connect(t, addr, s.database, s.user), s.opts)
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
		db.SetMaxIdleConns(0) // which a restart would break
	}
	s.Fleet = &Fleet{T: t, Database: db}
	s.Run(Schema...)
	return s
}

func setUp(t *testing.T, db *sql.DB, tables ...outbox.Table) error {
	text, err := outbox.SetupSQL(t.Context(), db, Name, tables...)
	if err == nil {
		_, err = db.Exec(text)
	}
	return err
}

func (s *site) setUp(tables ...outbox.Table) {
	s.T.Helper()
	Must(s.T, setUp(s.T, s.DB, tables...))
}

var (
	users = outbox.Table{Name: "users", Columns: []string{"id", "email", "name"}}
	items = outbox.Table{Name: "items"}
)

func on(t *testing.T, k *kind) *site {
	t.Parallel()
	s := newSite(t, k, false)
	s.Fleet = NewFleet(t, s.Database)
	return s
}

// onOwn is for a test that changes the server, or counts what it does.
func onOwn(t *testing.T, k *kind, settings ...string) *site {
	t.Parallel()
	s := newSite(t, k, true, settings...)
	s.Fleet = NewFleet(t, s.Database)
	return s
}

func eachKind(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) { test(t, on(t, k)) })
	}
}

// either picks by the kind of database.
func (s *site) either(postgres, mysql string) string {
	if s.kind == onPostgres {
		return postgres
	}
	return mysql
}

func (s *site) onMariaDB() bool { return strings.Contains(s.text("SELECT version()"), "MariaDB") }

func TestPromises(t *testing.T) {
	t.Parallel()
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			t.Parallel()
			Promises(t, func(t *testing.T, ownServer bool) Database {
				s := newSite(t, k, ownServer)
				s.setUp(users, items)
				return s.Database
			})
		})
	}
}

func TestIDsThatCommitOutOfOrder(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.setUp(users)
		a := s.Start()
		a.Want(1, "Ada")
		a.Want(2, "Bob")
		lower := s.Open("UPDATE users SET name = 'Ada 2' WHERE id = 1")
		s.Run("UPDATE users SET name = 'Bob 2' WHERE id = 2")
		a.Synced().Want(2, "Bob 2")
		a.Want(1, "Ada")
		Must(t, lower.Commit())
		a.Synced().Want(1, "Ada 2")
		Equal(t, "rows left", s.Count("SELECT count(*) FROM shop_outbox"), 0)
	})
}

func TestAProgramsOwnRows(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.setUp()
		s.opts.WithoutTriggers = []string{"users"}
		a := s.Start()
		insert := func(table, before, after string) {
			a.SetCanary()
			a.Read(1)
			s.Run(fmt.Sprintf("INSERT INTO shop_outbox (table_name, old_row, new_row) VALUES ('%s', %s, %s)", table, before, after))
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

func TestWrongSetupNamesItsMend(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		a := s.Launch().Follow()
		s.Run(a.WantWrongSetup("does not exist"))
		for i, fault := range []struct {
			cause string
			make  func()
		}{
			{"is missing", func() { s.Run("ALTER TABLE users RENAME TO old", "CREATE TABLE users AS SELECT * FROM old") }},
			{"leave out column", func() { s.setUp(outbox.Table{Name: "users", Columns: []string{"email"}}) }},
			{"has lost its row", func() { s.Run("DELETE FROM shop_leader") }},
		} {
			a.Synced().Read(1)
			fault.make()
			s.Run(fmt.Sprintf("UPDATE users SET name = '%d' WHERE id = 1", i))
			s.Run(a.WantWrongSetup(fault.cause))
			a.Synced().Want(1, fmt.Sprint(i))
		}
		for _, table := range []outbox.Table{{Name: "nobody"}, {Name: "users", Columns: []string{"colour"}}} {
			_, err := outbox.SetupSQL(t.Context(), s.DB, Name, table)
			Equal(t, "SetupSQL refuses what is not there", err != nil, true)
		}
	})
}

func TestLeastRights(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.setUp(users)
		s.user = uniqueName()
		s.Run(fmt.Sprintf(s.either("CREATE ROLE %s LOGIN PASSWORD '%[1]s'", "CREATE USER %s IDENTIFIED BY '%[1]s'; GRANT SELECT, TRIGGER ON "+s.database+".* TO %[1]s"), s.user))
		a := s.Launch().Follow()
		s.Run(a.WantWrongSetup("lacks a right"))
		a.Synced().Want(1, "Ada")

		writer := uniqueName() // has no right on the outbox
		s.Run(fmt.Sprintf(s.either("CREATE ROLE %s LOGIN PASSWORD '%[1]s'", "CREATE USER %s IDENTIFIED BY '%[1]s'")+"; GRANT SELECT, UPDATE ON users TO %[1]s", writer))
		_, err := s.kind.server(t, false).connect(t, "", s.database, writer).Exec("UPDATE users SET name = 'Ada 2' WHERE id = 1")
		Must(t, err)
		a.Synced().Want(1, "Ada 2")
		s.Run("TRUNCATE users")
		a.Synced().Want(1, Absent)
		Equal(t, "warnings", a.Log.Count("GRANT PROCESS") == 1, s.onMariaDB())
	})
}

func TestOddNamesAndTypes(t *testing.T) {
	type key struct {
		ID     [16]byte
		Code   string
		Active bool
	}
	eachKind(t, func(t *testing.T, s *site) {
		const name = "x\"`; DROP TABLE users; --'\\ $ é"
		table := s.either(`"`+strings.ReplaceAll(name, `"`, `""`)+`"`, "`"+strings.ReplaceAll(name, "`", "``")+"`")
		s.Run("CREATE TABLE " + table + s.either(` (id uuid, "it's" varchar(5), active bool, notes text)`, " (id binary(16), `it's` varchar(5) CHARSET latin1, active bit(1), notes text)"))
		s.setUp(users, outbox.Table{Name: name})
		s.setUp(outbox.Table{Name: name, Columns: []string{"id", "it's", "active"}})
		a := s.Launch()
		c := NewCache(a, "odd", cache.Options[key, string]{KeyFunc: func(k key) string { return fmt.Sprint(k) }})
		changed := key{[16]byte{0: 0xff, 15: 1}, `é"`, true}
		other := key{}
		Fill(a.Follow(follow.Keys(c, name, "id", "it's", "active")).Synced(), c, changed, other)
		s.Run("INSERT INTO " + table + " VALUES (" + s.either("'", "X'") + `ff000000000000000000000000000001', 'é"', true, NULL)`)
		WantLeft(a.Synced(), c, fmt.Sprint([]key{other}), changed, other)
		s.Run("TRUNCATE "+table, "INSERT INTO "+table+" (active) VALUES (true)")
		WantLeft(a.Synced(), c, "[]", other)
		a.Want(1, "Ada")
	})
}

// MySQL's cascades fire no trigger.
func TestCascades(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.setUp(users, items)
		s.Run("CREATE TABLE teams (id bigint PRIMARY KEY, name text)", "INSERT INTO teams VALUES (1, 'red'), (2, 'blue')",
			"ALTER TABLE users ADD team bigint, ADD FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE ON UPDATE CASCADE",
			"ALTER TABLE items ADD FOREIGN KEY (owner_id) REFERENCES users (id) ON DELETE CASCADE",
			"UPDATE users SET team = id WHERE id < 3", "INSERT INTO items VALUES (1, 1)")
		a := s.Launch()
		lists, rule := Lists(a)
		a.Follow(rule)
		if s.kind == onMySQL {
			a.WantWrongSetup("for the cascade of")
			s.setUp(users, items)
		}
		a.Synced().Want(1, "Ada")
		a.Want(2, "Bob")
		Fill(a, lists, 1)
		s.Run("UPDATE teams SET name = 'green'")
		WantLeft(a.Synced(), a.Users, "[1 2]", 1, 2)
		s.Run("UPDATE teams SET id = 3 WHERE id = 2")
		WantLeft(a.Synced(), a.Users, "[]", 2)
		a.Want(1, "Ada")
		Fill(a, lists, 1)
		s.Run("DELETE FROM teams WHERE id = 1")
		a.Synced().Want(1, Absent)
		WantLeft(a, lists, "[]", 1)
	})
}

func TestBacklogClearsOnlyItsOwnCaches(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.setUp(users, items)
		a := s.Launch()
		lists, rule := Lists(a)
		a.Follow(rule).Synced().SetCanary()
		a.Want(1, "Ada")
		Fill(a, lists, 1)
		const numbers = "(WITH RECURSIVE r (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM r WHERE n < 229) SELECT n FROM r)"
		Must(t, s.Open("UPDATE users SET name = 'Ada 2' WHERE id = 1",
			"INSERT INTO items SELECT 1000 * a.n + b.n, 2 FROM "+numbers+" a, "+numbers+" b").Commit())
		WantLeft(a.Synced(), lists, "[]", 1)
		a.Want(1, "Ada 2")
		a.WantCleared(false)
		Equal(t, "rows left", s.Count("SELECT count(*) FROM shop_outbox"), 0)
	})
}

func TestDatabaseThatLostCommitsClears(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.setUp(users)
		a := s.Start()
		round := s.Count("SELECT round FROM shop_leader")
		a.Synced().Synced().SetCanary()
		s.Run(fmt.Sprint("UPDATE shop_leader SET round = ", round)) // as after a failover
		a.Synced().WantCleared(true)
	})
}

func TestOutboxThatWasTruncatedClears(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.setUp(users)
		a := s.Start()
		a.Want(1, "Ada")
		Must(t, a.Close())
		s.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1", "TRUNCATE shop_outbox")
		s.Start().Want(1, "Ada 2")
	})
}

func TestPartitionsOnPostgres(t *testing.T) {
	s := on(t, onPostgres)
	s.Run("CREATE TABLE parts (id int) PARTITION BY RANGE (id)", "CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10)")
	s.setUp(users, outbox.Table{Name: "parts"})
	a := s.Launch()
	c := NewCache(a, "parts", cache.Options[int, string]{})
	Fill(a.Follow(follow.Keys(c, "parts", "id")).Synced(), c, 1, 2)
	s.Run("SET session_replication_role = replica; INSERT INTO low VALUES (1); RESET session_replication_role")
	WantLeft(a.Synced(), c, "[2]", 1, 2)
	s.Run("TRUNCATE low")
	WantLeft(a.Synced(), c, "[]", 1, 2)
	s.Run("ALTER TABLE low DISABLE TRIGGER ALL")
	s.Run(a.WantWrongSetup("public.low is missing, is disabled"))
	a.Synced()
}
