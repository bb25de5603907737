package outbox

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/outbox"
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
)

func (f *fixture) text(query string) (text string) {
	f.T.Helper()
	Must(f.T, f.QueryRow(query).Scan(&text))
	return text
}

// newUser creates an account, and runs grants with the account's name in place of each %[1]s.
func (f *fixture) newUser(grants string) (name string, _ *sql.DB) {
	name = uniqueName()
	f.Run(fmt.Sprintf(f.either("CREATE ROLE %[1]s LOGIN PASSWORD '%[1]s'; ", "CREATE USER %[1]s IDENTIFIED BY '%[1]s'; ")+grants, name))
	return name, f.server.connect(f.T, "", f.database, name)
}

// newOwner creates a MySQL account that has every privilege on the fixture's database.
func (f *fixture) newOwner() (name string, _ *sql.DB) {
	return f.newUser("GRANT ALL ON " + f.database + ".* TO %[1]s; GRANT SELECT ON performance_schema.* TO %[1]s")
}

// wantError checks that err reports cause, and returns the SQL that it offers as a fix.
func wantError(t *testing.T, err error, cause string) (fix string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), cause) {
		t.Fatalf("got %.300v, want %q", err, cause)
	}
	return FixIn(err.Error())
}

func TestDefaultColumns(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.Run("CREATE TABLE accounts (id int PRIMARY KEY, team_id int, region int, login varchar(20), " +
			"reset_password varchar(20) UNIQUE, bio text, UNIQUE (region, login))")
		recorded := func() (found []string) {
			f.Run("DELETE FROM accounts", "DELETE FROM shop_outbox",
				"INSERT INTO accounts VALUES (11, 22, 33, 'ann', 'hunter2', 'likes tea')")
			row := f.text("SELECT new_row FROM shop_outbox")
			for _, value := range []string{"11", "22", "33", "ann", "hunter2", "likes tea"} {
				if strings.Contains(row, value) {
					found = append(found, value)
				}
			}
			return found
		}
		f.setUp(outbox.Table{Name: "accounts"})
		Equal(t, "by default", fmt.Sprint(recorded()), "[11 22 33 ann]")
		f.setUp(outbox.Table{Name: "accounts", Columns: []string{"bio"}})
		Equal(t, "when listed", fmt.Sprint(recorded()), "[likes tea]")
		f.setUp(outbox.Table{Name: "accounts"})
		Equal(t, "by default, after that", fmt.Sprint(recorded()), "[11 22 33 ann likes tea]")
	})
}

func TestTheSameScriptRunsSeveralTimesAtOnce(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		if f.kind == onPostgres {
			f.Run("ALTER DATABASE " + f.database + " SET default_transaction_isolation = 'repeatable read'")
			f.SetMaxIdleConns(0)
		}
		text, err := outbox.SetupSQL(t.Context(), f.DB, Name, users, items)
		Must(t, err)
		run := func() error {
			_, err := f.Exec(text)
			return err
		}
		for _, ended := range []<-chan error{Go(run), Go(run), Go(run)} {
			Must(t, Receive(t, ended))
		}
		a := f.Start()
		a.SetSentinel()
		if f.OnPostgres() || f.onMariaDB() { // MySQL's script cannot skip a trigger that is already right.
			f.Open("UPDATE users SET name = 'Ada 2' WHERE id = 1")
		}
		Must(t, run())
		a.Synced().WantCleared(false)
	})
}

func TestSetupLeavesItsConnectionAsItWas(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.SetMaxOpenConns(1)
		timeout := f.either("SHOW lock_timeout", "SELECT @@lock_wait_timeout")
		before := f.text(timeout)
		f.setUp(users)
		Equal(t, "the limit on lock waits", f.text(timeout), before)

		writer, err := f.server.connect(t, "", f.database, "").Begin()
		Must(t, err)
		defer func() { _ = writer.Rollback() }()
		_, err = writer.Exec("INSERT INTO items VALUES (1, 1)")
		Must(t, err)
		wantError(t, setUp(t, f.DB, items), "run it again")
		Equal(t, "the limit after a failure", f.text(timeout), before)
	})
}

func TestSetupRefusesWhatItCannotFollow(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.setUp(users)
		wantError(t, setUp(t, f.DB, outbox.Table{Name: "shop_outbox"}), "the outbox's own")
	})
}

func TestWritesOutliveTheOutbox(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.setUp(users)
		a := f.Start()
		a.Want(1, "Ada")
		f.Run("DROP TABLE shop_outbox", "UPDATE users SET name = 'Ada 2' WHERE id = 1")
		f.Run(a.WantWrongSetup("does not exist"))
		a.Synced().Want(1, "Ada 2")
	})
}

func TestRightsOfThePostgresFunction(t *testing.T) {
	f := on(t, onPostgres)
	owner, asOwner := f.newUser("GRANT CREATE ON SCHEMA public TO %[1]s")
	migrator, asMigrator := f.newUser("GRANT CREATE ON SCHEMA public TO %[1]s; GRANT " + owner + " TO %[1]s")
	f.Run("ALTER TABLE users OWNER TO "+owner, "CREATE TABLE parts (id int) PARTITION BY LIST (id)", "ALTER TABLE parts OWNER TO "+owner)
	Must(t, setUp(t, asMigrator, users, outbox.Table{Name: "parts"}))
	Equal(t, "functions that anybody may execute",
		f.Count("SELECT count(*) FROM pg_proc WHERE proname LIKE 'shop%' AND has_function_privilege('public', oid, 'EXECUTE')"), 0)
	_, err := asOwner.Exec("CREATE TABLE later PARTITION OF parts DEFAULT; INSERT INTO parts VALUES (1)")
	Must(t, err)

	// A script that changes every table's owner leaves the function with a role that may not
	// insert.
	a := f.Start()
	a.Want(1, "Ada")
	f.Run("ALTER TABLE shop_outbox OWNER TO postgres", "UPDATE users SET name = 'Ada 2' WHERE id = 1")
	f.Run(a.WantWrongSetup("role " + migrator + " owns"))
	a.Synced().Want(1, "Ada 2")

	// The right is gone only within this transaction, so the follower never sees it missing.
	f.Run("REVOKE INSERT ON shop_outbox FROM " + migrator + "; UPDATE users SET name = 'Ada 3' WHERE id = 1; " +
		"GRANT INSERT ON shop_outbox TO " + migrator)
	a.Synced().Want(1, "Ada 3")

	f.Run("REVOKE ALL ON SCHEMA public FROM PUBLIC", "UPDATE users SET name = 'Ada 4' WHERE id = 1")
	f.Run(a.WantWrongSetup("role " + migrator + " owns"))
	a.Synced().Want(1, "Ada 4")

	f.Run("ALTER TABLE shop_outbox ENABLE ROW LEVEL SECURITY", "UPDATE users SET name = 'Ada 5' WHERE id = 1")
	a.WantWrongSetup("row security")
}

func TestPostgresTriggerReadsNoLargeValue(t *testing.T) {
	f := on(t, onPostgres)
	f.Run("CREATE TABLE docs (id int PRIMARY KEY, n int, body text)", "ALTER TABLE docs ALTER body SET STORAGE EXTERNAL",
		"INSERT INTO docs VALUES (1, 0, repeat('x', 100000))")
	blocksRead := func(table outbox.Table) int {
		f.setUp(table)
		const query = "SELECT pg_stat_get_xact_blocks_fetched(reltoastrelid) FROM pg_class WHERE relname = 'docs'"
		var before, after int
		tx := f.Open()
		Must(t, tx.QueryRow(query).Scan(&before))
		_, err := tx.Exec("UPDATE docs SET n = n + 1")
		Must(t, err)
		Must(t, tx.QueryRow(query).Scan(&after))
		Must(t, tx.Commit())
		return after - before
	}
	Equal(t, "blocks of the large value that were read", blocksRead(outbox.Table{Name: "docs"}), 0)
	Equal(t, "it is read on request", blocksRead(outbox.Table{Name: "docs", CompareLarge: true}) > 0, true)
}

func TestVirtualColumnOnPostgres(t *testing.T) {
	f := on(t, onPostgres)
	if f.Count("SELECT current_setting('server_version_num')::int") < 180000 {
		t.Skip("virtual columns came with PostgreSQL 18")
	}
	a, c := f.setUpAndCreate("notes", "(id int PRIMARY KEY, twice_id int GENERATED ALWAYS AS (2 * id) VIRTUAL)")
	f.Run("INSERT INTO notes VALUES (1)", "UPDATE notes SET id = 3")
	WantLeft(a.Synced(), c, "[2]", 1, 2)
	wantError(t, setUp(t, f.DB, outbox.Table{Name: "notes", Columns: []string{"twice_id"}}), "is virtual")
	b := f.Launch()
	b.Follow(follow.Keys(b.Users, "notes", "twice_id")).WantWrongSetup("is virtual")
}

func (f *fixture) setUpAndCreate(table, definition string) (*Instance, *cache.Cache[int, string]) {
	f.setUp(users)
	return f.Create(table, definition)
}

func TestUpgradeByLogicalReplication(t *testing.T) {
	old := onOwn(t, onPostgres, "wal_level=logical", "wal_retrieve_retry_interval=100ms")
	next := &fixture{kind: onPostgres, server: old.server, database: uniqueName()}
	old.Run("CREATE DATABASE " + next.database)
	next.Fleet = NewFleet(t, Database{DB: old.server.connect(t, "", next.database, "")})
	next.Run(Schema[0], Schema[1])
	for _, f := range []*fixture{old, next} {
		f.setUp(users)
	}
	old.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1", "CREATE PUBLICATION everything FOR ALL TABLES",
		"SELECT pg_create_logical_replication_slot('upgrade', 'pgoutput')")
	next.Run(fmt.Sprintf("CREATE SUBSCRIPTION upgrade CONNECTION '%s' PUBLICATION everything WITH (create_slot = false)",
		old.server.dsn("", old.database, "")))
	Eventually(t, "every table is copied", func() bool {
		return next.Count("SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'") == 0
	})
	old.Run("UPDATE users SET name = 'Ada 3' WHERE id = 1")
	Eventually(t, "a later change arrives", func() bool { return next.text("SELECT name FROM users WHERE id = 1") == "Ada 3" })
	Equal(t, "outbox rows", next.Count("SELECT count(*) FROM shop_outbox"), 2)

	// Replication does not copy the sequence, so its next IDs are already in use.
	next.Run("ALTER SUBSCRIPTION upgrade DISABLE", "UPDATE users SET name = 'Ada 4' WHERE id = 1")
	Equal(t, "outbox rows after the switch", next.Count("SELECT count(*) FROM shop_outbox"), 3)
}

func TestMySQLDefiner(t *testing.T) {
	f := on(t, onMySQL)
	owner, asOwner := f.newOwner()
	wantError(t, setUp(t, asOwner, users), "is dropped")
	Equal(t, "triggers after a refusal", f.Count("SELECT count(*) FROM information_schema.triggers WHERE trigger_schema = database()"), 0)

	admin, asAdmin := f.newUser("GRANT ALL ON *.* TO %[1]s WITH GRANT OPTION")
	Must(t, setUp(t, asAdmin, users))
	Must(t, setUp(t, asOwner, users)) // An application that sets up at each start needs no more rights.
	Must(t, setUp(t, asOwner, outbox.Table{Name: "items", RunAsCurrentUser: true}))
	a := f.Launch()
	_, rule := Lists(a)
	a.Follow(rule).Synced().Want(1, "Ada")
	f.Run("DROP USER "+admin, "UPDATE users SET name = 'Ada 2' WHERE id = 1")
	a.Synced().Want(1, "Ada 2")

	f.Run("REVOKE ALL ON " + f.database + ".* FROM corral_outbox@localhost")
	f.setUp(users)
	f.Run("UPDATE users SET name = 'Ada 3' WHERE id = 1", "DROP USER "+owner)
	f.Run(a.WantWrongSetup("who does not exist"), "INSERT INTO items VALUES (1, 1)")
	a.Synced()
}

func TestMySQLWithABinaryLog(t *testing.T) {
	f := onOwn(t, onMySQL, "--log-bin=binlog", "--server-id=1")
	_, asOwner := f.newOwner()
	own := outbox.Table{Name: "users", RunAsCurrentUser: true}
	wantError(t, setUp(t, asOwner, own), "log_bin_trust_function_creators")
	f.Run(wantError(t, setUp(t, asOwner, users), "needs an administrator"))
	Must(t, setUp(t, asOwner, users))
	a := f.Start()
	a.Want(1, "Ada")
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	a.Synced().Want(1, "Ada 2")

	f.Run("SET GLOBAL log_bin_trust_function_creators = ON")
	Must(t, setUp(t, asOwner, own))
}

// setUpAsTheLastRelease creates the tables and the legacy triggers as the release at commit 81049aa
// did, with the default Columns.
func (f *fixture) setUpAsTheLastRelease(table string, columns ...string) {
	f.Run("CREATE TABLE IF NOT EXISTS shop_leader (id int PRIMARY KEY, term varchar(32) NOT NULL, "+
		"round bigint NOT NULL, settled bigint NOT NULL, expires bigint NOT NULL)",
		"INSERT INTO shop_leader VALUES (1, '', 0, 0, 0)")
	if f.kind == onPostgres {
		f.Run("CREATE TABLE shop_outbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "+
			"table_name text NOT NULL, old_row jsonb, new_row jsonb)",
			`CREATE FUNCTION shop_outbox() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
				INSERT INTO shop_outbox (table_name, old_row, new_row) VALUES (TG_ARGV[0], to_jsonb(OLD), to_jsonb(NEW));
				RETURN NULL; END $$`,
			fmt.Sprintf("CREATE TRIGGER shop_outbox AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW "+
				"EXECUTE FUNCTION shop_outbox('public.%[1]s')", table),
			"ALTER TABLE "+table+" ENABLE ALWAYS TRIGGER shop_outbox")
		return
	}
	f.Run("CREATE TABLE shop_outbox (id bigint AUTO_INCREMENT PRIMARY KEY, " +
		"table_name varchar(255) NOT NULL, old_row longtext, new_row longtext)")
	object := func(row string) string {
		pairs := make([]string, len(columns))
		for i, column := range columns {
			pairs[i] = fmt.Sprintf("'%s', CONVERT(%s.`%[1]s` USING utf8mb4)", column, row)
		}
		return "JSON_OBJECT(" + strings.Join(pairs, ", ") + ")"
	}
	name := f.database + "." + table
	for event, rows := range map[string]string{
		"INSERT": "NULL, " + object("NEW"),
		"UPDATE": object("OLD") + ", " + object("NEW"),
		"DELETE": object("OLD") + ", NULL",
	} {
		f.Run(fmt.Sprintf("CREATE TRIGGER shop_%016x AFTER %s ON %s FOR EACH ROW "+
			"INSERT INTO shop_outbox (table_name, old_row, new_row) SELECT '%s', %s",
			xxhash.Sum64(fmt.Appendf(nil, `%q %[1]q %s ""`, name, event)), event, table, name, rows))
	}
}

func TestSetupOfTheLastRelease(t *testing.T) {
	eachKind(t, func(t *testing.T, f *fixture) {
		f.Run("ALTER TABLE users ADD password varchar(20), ADD seen " + f.either("timestamptz", "timestamp NULL"))
		f.setUpAsTheLastRelease("users", "id", "email", "name", "password", "seen")
		a := f.Launch()
		byEmail := NewCache(a, "emails", cache.Options[string, string]{})
		byTime := NewCache(a, "times", cache.Options[string, string]{})
		a.Follow(follow.Keys(byEmail, "users", "email"), follow.KeysFunc(byTime, "users", func(r follow.Row) ([]string, error) {
			return []string{strings.TrimSuffix(r.Text("seen"), "+00")}, nil
		}))
		check := func(hour int, otherTimesLeft string) {
			t.Helper()
			utc := fmt.Sprintf("2024-03-01 %d:00:00", hour)
			Fill(a.Synced(), byEmail, "ada@example.com", "other")
			Fill(a, byTime, utc, "other")
			Must(t, f.Open(f.either("SET LOCAL TimeZone = 'Etc/GMT-2'", "SET time_zone = '+02:00'"),
				fmt.Sprintf("UPDATE users SET seen = '2024-03-01 %d:00:00' WHERE id = 1", hour+2)).Commit())
			WantLeft(a.Synced(), byEmail, "[other]", "ada@example.com", "other")
			WantLeft(a, byTime, otherTimesLeft, utc, "other")
		}
		check(10, f.either("[other]", "[]")) // MySQL's legacy triggers do not record the time zone.
		Equal(t, "advice to set up again", a.Log.Count("from an older release"), 1)
		if f.kind == onMySQL {
			f.Run("ALTER TABLE users RENAME COLUMN password TO pass")
			a.WantWrongSetup("which is gone")
			f.Run("ALTER TABLE users RENAME COLUMN pass TO password")
		}

		f.setUp(outbox.Table{Name: "users"})
		check(11, "[other]")
		Must(t, a.Close())
		f.Run("UPDATE users SET password = 'hunter2' WHERE id = 1")
		Equal(t, "the password is recorded", strings.Contains(f.text("SELECT new_row FROM shop_outbox"), "hunter2"), false)
		if f.kind == onPostgres {
			Equal(t, "anybody may execute the old function",
				f.text("SELECT has_function_privilege('public', 'shop_outbox()', 'EXECUTE')::text"), "false")
		}
	})
}
