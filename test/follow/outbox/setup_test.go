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

func (s *site) text(query string) (text string) {
	s.T.Helper()
	Must(s.T, s.QueryRow(query).Scan(&text))
	return text
}

// newUser makes an account, and runs grants with its name in place of each %[1]s.
func (s *site) newUser(grants string) (name string, _ *sql.DB) {
	name = uniqueName()
	s.Run(fmt.Sprintf(s.either("CREATE ROLE %[1]s LOGIN PASSWORD '%[1]s'; ", "CREATE USER %[1]s IDENTIFIED BY '%[1]s'; ")+grants, name))
	return name, s.server.connect(s.T, "", s.database, name)
}

// newOwner makes a MySQL account that has every right on the site's database.
func (s *site) newOwner() (name string, _ *sql.DB) {
	return s.newUser("GRANT ALL ON " + s.database + ".* TO %[1]s; GRANT SELECT ON performance_schema.* TO %[1]s")
}

func wantError(t *testing.T, err error, cause string) (mend string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), cause) {
		t.Fatalf("got %.300v, want %q", err, cause)
	}
	_, mend, _ = strings.Cut(err.Error(), "To mend it, run: ")
	return mend
}

func TestDefaultColumns(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.Run("CREATE TABLE accounts (id int PRIMARY KEY, team_id int, region int, login varchar(20), reset_password varchar(20) UNIQUE, bio text, UNIQUE (region, login))")
		recorded := func() (found []string) {
			s.Run("DELETE FROM accounts", "DELETE FROM shop_outbox", "INSERT INTO accounts VALUES (11, 22, 33, 'ann', 'hunter2', 'likes tea')")
			row := s.text("SELECT new_row FROM shop_outbox")
			for _, value := range []string{"11", "22", "33", "ann", "hunter2", "likes tea"} {
				if strings.Contains(row, value) {
					found = append(found, value)
				}
			}
			return found
		}
		s.setUp(outbox.Table{Name: "accounts"})
		Equal(t, "by default", fmt.Sprint(recorded()), "[11 22 33 ann]")
		s.setUp(outbox.Table{Name: "accounts", Columns: []string{"bio"}})
		Equal(t, "when listed", fmt.Sprint(recorded()), "[likes tea]")
		s.setUp(outbox.Table{Name: "accounts"})
		Equal(t, "by default, after that", fmt.Sprint(recorded()), "[11 22 33 ann likes tea]")
	})
}

func TestTheSameScriptRunsSeveralTimesAtOnce(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		if s.kind == onPostgres {
			s.Run("ALTER DATABASE " + s.database + " SET default_transaction_isolation = 'repeatable read'")
			s.SetMaxIdleConns(0)
		}
		text, err := outbox.SetupSQL(t.Context(), s.DB, Name, users, items)
		Must(t, err)
		run := func() error {
			_, err := s.Exec(text)
			return err
		}
		for _, ended := range []<-chan error{Go(run), Go(run), Go(run)} {
			Must(t, Receive(t, ended))
		}
		a := s.Start()
		a.SetCanary()
		if s.OnPostgres() || s.onMariaDB() { // MySQL cannot decide as the script runs.
			s.Open("UPDATE users SET name = 'Ada 2' WHERE id = 1")
		}
		Must(t, run())
		a.Synced().WantCleared(false)
	})
}

func TestSetupLeavesItsConnectionAsItWas(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.SetMaxOpenConns(1)
		timeout := s.either("SHOW lock_timeout", "SELECT @@lock_wait_timeout")
		before := s.text(timeout)
		s.setUp(users)
		Equal(t, "the limit on lock waits", s.text(timeout), before)

		writer, err := s.server.connect(t, "", s.database, "").Begin()
		Must(t, err)
		defer func() { _ = writer.Rollback() }()
		_, err = writer.Exec("INSERT INTO items VALUES (1, 1)")
		Must(t, err)
		wantError(t, setUp(t, s.DB, items), "run it again")
		Equal(t, "the limit after a failure", s.text(timeout), before)
	})
}

func TestSetupRefusesWhatItCannotFollow(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.setUp(users)
		wantError(t, setUp(t, s.DB, outbox.Table{Name: "shop_outbox"}), "the outbox's own")
	})
}

func TestWritesOutliveTheOutbox(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.setUp(users)
		a := s.Start()
		a.Want(1, "Ada")
		s.Run("DROP TABLE shop_outbox", "UPDATE users SET name = 'Ada 2' WHERE id = 1")
		s.Run(a.WantWrongSetup("does not exist"))
		a.Synced().Want(1, "Ada 2")
	})
}

func TestRightsOfThePostgresFunction(t *testing.T) {
	s := on(t, onPostgres)
	owner, asOwner := s.newUser("GRANT CREATE ON SCHEMA public TO %[1]s")
	migrator, asMigrator := s.newUser("GRANT CREATE ON SCHEMA public TO %[1]s; GRANT " + owner + " TO %[1]s")
	s.Run("ALTER TABLE users OWNER TO "+owner, "CREATE TABLE parts (id int) PARTITION BY LIST (id)", "ALTER TABLE parts OWNER TO "+owner)
	Must(t, setUp(t, asMigrator, users, outbox.Table{Name: "parts"}))
	Equal(t, "functions that anybody may execute",
		s.Count("SELECT count(*) FROM pg_proc WHERE proname LIKE 'shop%' AND has_function_privilege('public', oid, 'EXECUTE')"), 0)
	_, err := asOwner.Exec("CREATE TABLE later PARTITION OF parts DEFAULT; INSERT INTO parts VALUES (1)")
	Must(t, err)

	// A script that hands over every table leaves the function to a role that may not insert.
	a := s.Start()
	a.Want(1, "Ada")
	s.Run("ALTER TABLE shop_outbox OWNER TO postgres", "UPDATE users SET name = 'Ada 2' WHERE id = 1")
	s.Run(a.WantWrongSetup("role " + migrator + " owns"))
	a.Synced().Want(1, "Ada 2")

	// The right is gone only within this transaction, so the follower never sees it missing.
	s.Run("REVOKE INSERT ON shop_outbox FROM " + migrator + "; UPDATE users SET name = 'Ada 3' WHERE id = 1; GRANT INSERT ON shop_outbox TO " + migrator)
	a.Synced().Want(1, "Ada 3")

	s.Run("REVOKE ALL ON SCHEMA public FROM PUBLIC", "UPDATE users SET name = 'Ada 4' WHERE id = 1")
	s.Run(a.WantWrongSetup("role " + migrator + " owns"))
	a.Synced().Want(1, "Ada 4")

	s.Run("ALTER TABLE shop_outbox ENABLE ROW LEVEL SECURITY", "UPDATE users SET name = 'Ada 5' WHERE id = 1")
	a.WantWrongSetup("row security")
}

func TestPostgresTriggerReadsNoLargeValue(t *testing.T) {
	s := on(t, onPostgres)
	s.Run("CREATE TABLE docs (id int PRIMARY KEY, n int, body text)", "ALTER TABLE docs ALTER body SET STORAGE EXTERNAL",
		"INSERT INTO docs VALUES (1, 0, repeat('x', 100000))")
	blocksRead := func(table outbox.Table) int {
		s.setUp(table)
		const query = "SELECT pg_stat_get_xact_blocks_fetched(reltoastrelid) FROM pg_class WHERE relname = 'docs'"
		var before, after int
		tx := s.Open()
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
	s := on(t, onPostgres)
	if s.Count("SELECT current_setting('server_version_num')::int") < 180000 {
		t.Skip("virtual columns came with PostgreSQL 18")
	}
	a, c := s.setUpAndCreate("notes", "(id int PRIMARY KEY, twice_id int GENERATED ALWAYS AS (2 * id) VIRTUAL)")
	s.Run("INSERT INTO notes VALUES (1)", "UPDATE notes SET id = 3")
	WantLeft(a.Synced(), c, "[2]", 1, 2)
	wantError(t, setUp(t, s.DB, outbox.Table{Name: "notes", Columns: []string{"twice_id"}}), "is virtual")
	b := s.Launch()
	b.Follow(follow.Keys(b.Users, "notes", "twice_id")).WantWrongSetup("is virtual")
}

func (s *site) setUpAndCreate(table, definition string) (*Instance, *cache.Cache[int, string]) {
	s.setUp(users)
	return s.Create(table, definition)
}

func TestUpgradeByLogicalReplication(t *testing.T) {
	old := onOwn(t, onPostgres, "wal_level=logical", "wal_retrieve_retry_interval=100ms")
	next := &site{kind: onPostgres, server: old.server, database: uniqueName()}
	old.Run("CREATE DATABASE " + next.database)
	next.Fleet = NewFleet(t, Database{DB: old.server.connect(t, "", next.database, "")})
	next.Run(Schema[0], Schema[1])
	for _, s := range []*site{old, next} {
		s.setUp(users)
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

	// The sequence is left behind, so the next ids are taken.
	next.Run("ALTER SUBSCRIPTION upgrade DISABLE", "UPDATE users SET name = 'Ada 4' WHERE id = 1")
	Equal(t, "outbox rows after the switch", next.Count("SELECT count(*) FROM shop_outbox"), 3)
}

func TestMySQLDefiner(t *testing.T) {
	s := on(t, onMySQL)
	owner, asOwner := s.newOwner()
	wantError(t, setUp(t, asOwner, users), "is dropped")
	Equal(t, "triggers after a refusal", s.Count("SELECT count(*) FROM information_schema.triggers WHERE trigger_schema = database()"), 0)

	admin, asAdmin := s.newUser("GRANT ALL ON *.* TO %[1]s WITH GRANT OPTION")
	Must(t, setUp(t, asAdmin, users))
	Must(t, setUp(t, asOwner, users)) // A service that sets up at each start needs no more rights.
	Must(t, setUp(t, asOwner, outbox.Table{Name: "items", RunAsCurrentUser: true}))
	a := s.Launch()
	_, rule := Lists(a)
	a.Follow(rule).Synced().Want(1, "Ada")
	s.Run("DROP USER "+admin, "UPDATE users SET name = 'Ada 2' WHERE id = 1")
	a.Synced().Want(1, "Ada 2")

	s.Run("REVOKE ALL ON " + s.database + ".* FROM corral_outbox@localhost")
	s.setUp(users)
	s.Run("UPDATE users SET name = 'Ada 3' WHERE id = 1", "DROP USER "+owner)
	s.Run(a.WantWrongSetup("who does not exist"), "INSERT INTO items VALUES (1, 1)")
	a.Synced()
}

func TestMySQLWithABinaryLog(t *testing.T) {
	s := onOwn(t, onMySQL, "--log-bin=binlog", "--server-id=1")
	_, asOwner := s.newOwner()
	own := outbox.Table{Name: "users", RunAsCurrentUser: true}
	wantError(t, setUp(t, asOwner, own), "log_bin_trust_function_creators")
	s.Run(wantError(t, setUp(t, asOwner, users), "needs an administrator"))
	Must(t, setUp(t, asOwner, users))
	a := s.Start()
	a.Want(1, "Ada")
	s.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	a.Synced().Want(1, "Ada 2")

	s.Run("SET GLOBAL log_bin_trust_function_creators = ON")
	Must(t, setUp(t, asOwner, own))
}

// setUpAsTheLastRelease makes what commit 81049aa did, with the default Columns.
func (s *site) setUpAsTheLastRelease(table string, columns ...string) {
	s.Run("CREATE TABLE IF NOT EXISTS shop_leader (id int PRIMARY KEY, term varchar(32) NOT NULL, round bigint NOT NULL, settled bigint NOT NULL, expires bigint NOT NULL)",
		"INSERT INTO shop_leader VALUES (1, '', 0, 0, 0)")
	if s.kind == onPostgres {
		s.Run("CREATE TABLE shop_outbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, table_name text NOT NULL, old_row jsonb, new_row jsonb)",
			`CREATE FUNCTION shop_outbox() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
				INSERT INTO shop_outbox (table_name, old_row, new_row) VALUES (TG_ARGV[0], to_jsonb(OLD), to_jsonb(NEW)); RETURN NULL; END $$`,
			fmt.Sprintf("CREATE TRIGGER shop_outbox AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION shop_outbox('public.%[1]s')", table),
			"ALTER TABLE "+table+" ENABLE ALWAYS TRIGGER shop_outbox")
		return
	}
	s.Run("CREATE TABLE shop_outbox (id bigint AUTO_INCREMENT PRIMARY KEY, table_name varchar(255) NOT NULL, old_row longtext, new_row longtext)")
	object := func(row string) string {
		pairs := make([]string, len(columns))
		for i, column := range columns {
			pairs[i] = fmt.Sprintf("'%s', CONVERT(%s.`%[1]s` USING utf8mb4)", column, row)
		}
		return "JSON_OBJECT(" + strings.Join(pairs, ", ") + ")"
	}
	name := s.database + "." + table
	for event, rows := range map[string]string{"INSERT": "NULL, " + object("NEW"), "UPDATE": object("OLD") + ", " + object("NEW"), "DELETE": object("OLD") + ", NULL"} {
		s.Run(fmt.Sprintf("CREATE TRIGGER shop_%016x AFTER %s ON %s FOR EACH ROW INSERT INTO shop_outbox (table_name, old_row, new_row) SELECT '%s', %s",
			xxhash.Sum64(fmt.Appendf(nil, `%q %[1]q %s ""`, name, event)), event, table, name, rows))
	}
}

func TestSetupOfTheLastRelease(t *testing.T) {
	eachKind(t, func(t *testing.T, s *site) {
		s.Run("ALTER TABLE users ADD password varchar(20), ADD seen " + s.either("timestamptz", "timestamp NULL"))
		s.setUpAsTheLastRelease("users", "id", "email", "name", "password", "seen")
		a := s.Launch()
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
			Must(t, s.Open(s.either("SET LOCAL TimeZone = 'Etc/GMT-2'", "SET time_zone = '+02:00'"),
				fmt.Sprintf("UPDATE users SET seen = '2024-03-01 %d:00:00' WHERE id = 1", hour+2)).Commit())
			WantLeft(a.Synced(), byEmail, "[other]", "ada@example.com", "other")
			WantLeft(a, byTime, otherTimesLeft, utc, "other")
		}
		check(10, s.either("[other]", "[]")) // MySQL's old triggers do not say which zone they meant.
		Equal(t, "advice to set up again", a.Log.Count("from an older release"), 1)
		if s.kind == onMySQL {
			s.Run("ALTER TABLE users RENAME COLUMN password TO pass")
			a.WantWrongSetup("which is gone")
			s.Run("ALTER TABLE users RENAME COLUMN pass TO password")
		}

		s.setUp(outbox.Table{Name: "users"})
		check(11, "[other]")
		Must(t, a.Close())
		s.Run("UPDATE users SET password = 'hunter2' WHERE id = 1")
		Equal(t, "the password is recorded", strings.Contains(s.text("SELECT new_row FROM shop_outbox"), "hunter2"), false)
		if s.kind == onPostgres {
			Equal(t, "anybody may execute the old function", s.text("SELECT has_function_privilege('public', 'shop_outbox()', 'EXECUTE')::text"), "false")
		}
	})
}
