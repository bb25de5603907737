package postgres_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
)

// unbounded lets a test shorten the caches' MaxLag, for frequent barriers, without entries going
// stale.
var unbounded = follow.Options{MaxLag: -1}

func TestValuesHaveTheSameTextWhateverTheSettings(t *testing.T) {
	f, dsn := withDSN(t)
	role := newRole(f)
	f.Run(`CREATE TABLE t (id int PRIMARY KEY, at timestamptz, span interval, ratio float8, raw bytea, price money, rel regclass)`,
		postgres.SetupSQL(Name, "t"))
	settings := []string{
		"DateStyle = German", "IntervalStyle = iso_8601", "bytea_output = escape", "quote_all_identifiers = on",
		"statement_timeout = 1", "lock_timeout = 1", "idle_session_timeout = 1", "idle_in_transaction_session_timeout = 1",
		"wal_sender_timeout = 1", "default_transaction_isolation = serializable", "default_transaction_deferrable = on",
	}
	if version(f) >= 17 {
		settings = append(settings, "transaction_timeout = 1")
	}
	for _, setting := range settings {
		f.Run("ALTER ROLE " + role + " SET " + setting)
	}
	followAs(f, dsn, role, "&TIMEZONE=Asia/Tokyo&timeZone=Asia/Kabul&Datestyle=SQL&Search_Path=public"+
		"&options=-c%20extra_float_digits%3D-5%20-c%20TimeZone%3DAsia/Dhaka")

	a := f.Launch()
	seen := make(chan string, 1)
	a.Follow(follow.KeysFunc(a.Users, "t", func(r follow.Row) ([]int64, error) {
		var values []string
		for _, column := range []string{"at", "span", "ratio", "raw", "price", "rel"} {
			values = append(values, r.Text(column))
		}
		seen <- strings.Join(values, "|")
		return nil, nil
	})).Synced()
	f.Run(`INSERT INTO t VALUES (1, '2024-03-01 12:00+02', '1 day 2 hours', 0.1234567890123456, '\x01', 1000, 'users')`)
	Equal(t, "the row", Receive(t, seen), `2024-03-01 10:00:00+00|1 day 02:00:00|0.1234567890123456|\x01|$1,000.00|public.users`)
}

func TestTextThatIsNotUTF8(t *testing.T) {
	t.Parallel()
	server := pgtest.Server(t)
	open := func(encoding, params string) (*Fleet, *Instance, *cache.Cache[string, string]) {
		source := func(dsn string) follow.Source { return postgres.PermanentSource(dsn + params) }
		db, _ := newDatabase(t, server, source, "TEMPLATE template0 ENCODING", "'"+encoding+"'")
		publish(t, db)
		f := NewFleet(t, db)
		f.MaxLag = ShortLag
		f.Run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
		a := f.Launch()
		emails := NewCache(a, "emails", cache.Options[string, string]{})
		a.FollowWith(unbounded, follow.Keys(emails, "users", "email")).Synced().SetSentinel()
		return f, a, emails
	}
	// change stores bytes in the database's own encoding.
	change := func(f *Fleet, a *Instance, column, bytes string) {
		f.Run(fmt.Sprintf(`UPDATE users SET %s = convert_from('\x%x', getdatabaseencoding()) WHERE id = 2`, column, bytes))
		a.Synced().WantCleared(false)
	}

	f, a, emails := open("SQL_ASCII", "&client_encoding=UTF8")
	Fill(a, emails, "caf\xe9", "other")
	change(f, a, "email", "caf\xe9")
	WantLeft(a, emails, "[other]", "caf\xe9", "other")
	Must(t, a.Close())

	f, a, emails = open("WIN1252", "&client_encoding=UTF8")
	Fill(a, emails, "café", "other")
	change(f, a, "email", "caf\xe9")
	WantLeft(a, emails, "[other]", "café", "other")
	Fill(a, emails, "café")
	change(f, a, "name", "\x81") // UTF-8 has no such character.
	WantLeft(a, emails, "[]", "café", "other")
	Must(t, a.Close())

	// With no client_encoding, pgx's UTF-8 is stored byte for byte, while other drivers convert
	// theirs.
	f, a, emails = open("LATIN1", "")
	Fill(a, emails, "café")
	change(f, a, "email", "café")
	WantLeft(a, emails, "[]", "café")
	a.AwaitErr("client_encoding=UTF8")
}

func TestChangesThatWriteNoRowClear(t *testing.T) {
	t.Parallel()
	const mood = "CREATE TYPE mood AS ENUM ('sad', 'glad');"
	const rename = "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"
	const pair = "CREATE TYPE pair AS (a int, b mood[]); ALTER TABLE users ADD c pair;"
	for name, c := range map[string]struct {
		before, change string
		minVersion     int
	}{
		"an enum":  {before: mood + "ALTER TABLE users ADD c mood", change: rename},
		"an array": {before: mood + "ALTER TABLE users ADD c mood[]", change: rename},
		"a domain": {before: mood + "CREATE DOMAIN d AS mood[]; ALTER TABLE users ADD c d[]", change: rename},
		"a multirange": {
			before: mood + "CREATE TYPE r AS RANGE (subtype = mood); ALTER TABLE users ADD c r_multirange",
			change: rename,
		},
		"a composite":         {before: mood + pair, change: rename},
		"a renamed attribute": {before: mood + pair, change: "ALTER TYPE pair RENAME ATTRIBUTE a TO z"},
		"a dropped attribute": {before: mood + pair, change: "ALTER TYPE pair DROP ATTRIBUTE a"},
		"row security":        {before: "SELECT", change: "ALTER TABLE users ENABLE ROW LEVEL SECURITY"},
		"a policy": {
			before: "ALTER TABLE users ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON users USING (true)",
			change: "ALTER POLICY p ON users USING (false)",
		},
		"a virtual expression": { // The server refuses the change for a table that a publication names.
			before: `ALTER TABLE users REPLICA IDENTITY DEFAULT, ADD c bigint GENERATED ALWAYS AS (id);
				DROP PUBLICATION shop; CREATE PUBLICATION shop FOR ALL TABLES`,
			change: "ALTER TABLE users ALTER c SET EXPRESSION AS (-id)", minVersion: 18,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := onSharedServer(t)
			needVersion(f, c.minVersion)
			f.Run(c.before)
			a := f.Start()
			a.SetSentinel()
			f.Run("CREATE TYPE unused AS ENUM ('a')", "ALTER TYPE unused RENAME VALUE 'a' TO 'b'", "ANALYZE users")
			a.Synced().WantCleared(false)
			f.Run(c.change)
			a.Synced().WantCleared(true)
		})
	}
}

func TestPartitionThatIsHalfDetachedClears(t *testing.T) {
	f := onSharedServer(t)
	f.Run(keyedRoot, postgres.SetupSQL(Name, "t"))
	a, c := followT(f, "id")
	Fill(a.Synced(), c, 1)
	reader := f.Open("SELECT FROM t")
	detached := start(f, "ALTER TABLE t DETACH PARTITION leaf CONCURRENTLY")
	Eventually(t, "new queries miss its rows", func() bool {
		return f.Count("SELECT count(*) FROM pg_inherits WHERE inhdetachpending") == 1
	})
	WantLeft(a.Synced(), c, "[]", 1)
	Must(t, reader.Commit())
	Must(t, Receive(t, detached))
}
