package followtest

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/internal/testenv/redistest"
)

// runSafetyChecks checks that following never harms the application, and that no change to the
// database leaves a cache wrong without an error.
func runSafetyChecks(t *testing.T, open func(t *testing.T, ownServer bool) Database) {
	for _, c := range []struct {
		name      string
		check     func(*Fleet)
		ownServer bool
	}{
		{name: "set-up again", check: checkSetupAgain},
		{name: "set-ups at once", check: checkSetupsAtOnce},
		{name: "set-up beside a reader", check: checkSetupBesideAReader},
		{name: "migrations", check: checkMigrations},
		{name: "awkward values", check: checkAwkwardValues},
		{name: "a later partition", check: checkLaterPartition},
		{name: "DDL that changes no row", check: checkDDLThatChangesNoRow},
		{name: "triggers enabled again", check: checkTriggersEnabledAgain},
		{name: "the writer's settings", check: checkWritersSettings},
		{name: "open transactions and a read-only primary", ownServer: true, check: func(f *Fleet) {
			checkSetupBesideAWriter(f)
			checkOpenWriter(f)
			checkReadOnlyPrimary(f)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.check(NewFleet(t, open(t, c.ownServer)))
		})
	}
}

// OnPostgres reports whether the database is PostgreSQL, and not MySQL or MariaDB.
func (f *Fleet) OnPostgres() bool {
	var version string
	redistest.Must(f.T, f.QueryRow("SELECT version()").Scan(&version))
	return strings.HasPrefix(version, "PostgreSQL")
}

// Either returns its first argument on PostgreSQL, and its second on MySQL or MariaDB.
func (f *Fleet) Either(postgres, mysql string) string {
	if f.OnPostgres() {
		return postgres
	}
	return mysql
}

func (f *Fleet) needPostgres() {
	if !f.OnPostgres() {
		f.T.Skip("only PostgreSQL has this")
	}
}

// Create creates a table and sets it up. It returns an instance and a cache that holds the keys 1
// and 2, whose rule reads the table's column id.
func (f *Fleet) Create(table, definition string) (*Instance, *cache.Cache[int, string]) {
	f.T.Helper()
	f.Run("CREATE TABLE " + table + " " + definition)
	redistest.Must(f.T, f.SetUp(table))
	in := f.Launch()
	c := NewCache(in, table, cache.Options[int, string]{})
	Fill(in.Follow(follow.Keys(c, table, "id")).Synced(), c, 1, 2)
	return in, c
}

// awaitBlockedSetup returns once the set-up waits for a lock or has ended. It does not receive from
// ended.
func awaitBlockedSetup(f *Fleet, ended <-chan error) {
	waiting := f.Either(
		"SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'",
		"SELECT count(*) FROM information_schema.processlist WHERE db = database() "+
			"AND (state LIKE '%metadata lock' OR state = 'User sleep')")
	redistest.Eventually(f.T, "the set-up waits or ends", func() bool { return len(ended) > 0 || f.Count(waiting) > 0 })
}

func startSetup(f *Fleet, tables ...string) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- f.SetUp(tables...) }()
	return ended
}

func checkSetupAgain(f *Fleet) {
	a, c := f.Create("notes", "(id int PRIMARY KEY)")
	reader := f.Open("SELECT * FROM notes")
	redistest.Must(f.T, f.SetUp("notes", "items"))
	redistest.Must(f.T, reader.Commit())
	WantLeft(a.Synced(), c, "[1 2]", 1, 2)
}

func checkSetupsAtOnce(f *Fleet) {
	f.Run("CREATE TABLE notes (id int PRIMARY KEY)")
	for _, ended := range []<-chan error{startSetup(f, "notes"), startSetup(f, "notes"), startSetup(f, "notes")} {
		redistest.Must(f.T, redistest.Receive(f.T, ended))
	}
	a := f.Launch()
	c := NewCache(a, "notes", cache.Options[int, string]{})
	Fill(a.Follow(follow.Keys(c, "notes", "id")).Synced(), c, 1, 2)
	f.Run("INSERT INTO notes VALUES (1)")
	WantLeft(a.Synced(), c, "[2]", 1, 2)
}

// The reader's transaction stays open throughout, so a set-up that queued behind it would block the
// insert for ever.
func checkSetupBesideAReader(f *Fleet) {
	f.Run("CREATE TABLE notes (id int PRIMARY KEY)")
	reader := f.Open("SELECT * FROM notes")
	ended := startSetup(f, "notes")
	awaitBlockedSetup(f, ended)
	inserted := redistest.Go(func() error {
		_, err := f.Exec("INSERT INTO notes VALUES (1)")
		return err
	})
	// The reader's write deadlocks with any set-up that queues for the table's lock.
	_, err := reader.Exec("INSERT INTO notes VALUES (2)")
	redistest.Must(f.T, err)
	redistest.Must(f.T, redistest.Receive(f.T, inserted))
	err = redistest.Receive(f.T, ended)
	if err != nil && !strings.Contains(strings.ToLower(err.Error()), "lock") {
		f.T.Errorf("the set-up failed with %q, which does not name the cause", err)
	}
	redistest.Must(f.T, reader.Commit())
	redistest.Must(f.T, f.SetUp("notes"))
}

// The set-up locks the first table and waits for the second, whose writer then writes to both.
func checkSetupBesideAWriter(f *Fleet) {
	f.Run("CREATE TABLE a_first (id int PRIMARY KEY)", "CREATE TABLE b_second (id int PRIMARY KEY)")
	writer := f.Open("SELECT * FROM b_second", "INSERT INTO b_second VALUES (1)")
	ended := startSetup(f, "a_first", "b_second")
	awaitBlockedSetup(f, ended)
	for _, statement := range []string{"INSERT INTO a_first VALUES (1)", "INSERT INTO b_second VALUES (2)"} {
		_, err := writer.Exec(statement)
		redistest.Must(f.T, err)
	}
	_ = redistest.Receive(f.T, ended) // The set-up may fail, but must end while the writer is open.
	redistest.Must(f.T, writer.Commit())
	redistest.Must(f.T, f.SetUp("a_first", "b_second"))
}

func checkOpenWriter(f *Fleet) {
	a := f.Start()
	defer a.Close()
	f.Run("UPDATE users SET name = 'Bob 2' WHERE id = 2")
	writer := f.Open("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	for rows := 1; rows < 5; rows++ {
		a.Want(1, "Ada")
		a.Read(2)
		statements := make([]string, rows)
		for i := range statements {
			statements[i] = fmt.Sprintf("UPDATE users SET name = 'Bob %d.%d' WHERE id = 2", rows, i)
		}
		redistest.Must(f.T, f.Open(statements...).Commit())
		a.Synced().Want(2, fmt.Sprintf("Bob %d.%d", rows, rows-1))
	}
	redistest.Must(f.T, writer.Commit())
	a.Synced().Want(1, "Ada 2")
}

// A planned switch-over leaves the old primary running and read-only.
func checkReadOnlyPrimary(f *Fleet) {
	a := f.Start()
	admin, err := f.Conn(context.Background())
	redistest.Must(f.T, err)
	defer admin.Close()
	setReadOnly := func(value string) {
		script := f.Either("ALTER SYSTEM SET default_transaction_read_only = ?;SELECT pg_reload_conf()", "SET GLOBAL read_only = ?")
		for statement := range strings.SplitSeq(script, ";") {
			_, err := admin.ExecContext(context.Background(), strings.Replace(statement, "?", value, 1))
			redistest.Must(f.T, err)
		}
	}
	setReadOnly("on")
	redistest.Eventually(f.T, "it stops leading", func() bool { return !a.Status().Leader })
	a.AwaitErr("read-only")
	setReadOnly("off")
	a.Synced()
}

// One connection writes before and after each migration, as a pool's connections do.
func checkMigrations(f *Fleet) {
	a, c := f.Create("notes", "(id int PRIMARY KEY, owner_id int, slug varchar(20) UNIQUE, password text, n int)")
	writer, err := f.Conn(context.Background())
	redistest.Must(f.T, err)
	defer writer.Close()
	for _, migration := range []string{
		"SELECT 1",
		"ALTER TABLE notes DROP COLUMN password",
		f.Either("ALTER TABLE notes ALTER id TYPE bigint", "ALTER TABLE notes MODIFY id bigint"),
		"ALTER TABLE notes DROP COLUMN owner_id",
		"ALTER TABLE notes RENAME COLUMN slug TO path",
	} {
		f.Run(migration)
		a.Synced()
		for _, write := range []string{"INSERT INTO notes (id) VALUES (1)", "UPDATE notes SET n = 1", "DELETE FROM notes"} {
			Fill(a, c, 1, 2)
			_, err := writer.ExecContext(context.Background(), write)
			redistest.Must(f.T, err)
			WantLeft(a.Synced(), c, "[2]", 1, 2)
		}
	}
	redistest.Equal(f.T, "error", a.Status().Err, nil)
}

func checkAwkwardValues(f *Fleet) {
	a, c := f.Create("notes", f.Either("(id int PRIMARY KEY, body json)", "(id int(5) ZEROFILL PRIMARY KEY, body json)"))
	nul := f.Either(`'"\u0000"'`, `'"\\u0000"'`)
	for _, write := range []string{
		"INSERT INTO notes VALUES (1, " + nul + ")", "UPDATE notes SET body = '[]'", "UPDATE notes SET body = " + nul, "DELETE FROM notes",
	} {
		Fill(a, c, 1, 2)
		f.Run(write)
		WantLeft(a.Synced(), c, "[2]", 1, 2)
	}
}

// syncOrFix is Synced for a fault that a source may either handle or report. If Sync offers a fix,
// syncOrFix runs it.
func (in *Instance) syncOrFix() *Instance {
	in.Fleet.T.Helper()
	if fix := FixIn(fmt.Sprint(in.TrySync())); fix != "" {
		in.Fleet.Run(fix)
	}
	return in.Synced()
}

func checkLaterPartition(f *Fleet) {
	f.needPostgres()
	a, c := f.Create("parts", "(id int) PARTITION BY RANGE (id)")
	f.Run("CREATE TABLE later PARTITION OF parts DEFAULT", "INSERT INTO parts VALUES (1)", "UPDATE parts SET id = 3", "DELETE FROM parts")
	Fill(a.syncOrFix(), c, 1, 2)
	f.Run("INSERT INTO parts VALUES (1)", "UPDATE parts SET id = 3")
	WantLeft(a.Synced(), c, "[2]", 1, 2)
}

func checkDDLThatChangesNoRow(f *Fleet) {
	f.needPostgres()
	f.Run("CREATE TYPE mood AS ENUM ('sad')", "CREATE DOMAIN moods AS mood[]")
	a, c := f.Create("notes", "(id int PRIMARY KEY, felt moods)")
	f.Run("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
	WantLeft(a.Synced(), c, "[]", 1, 2)

	Fill(a, c, 1)
	f.Run("ALTER TABLE notes ENABLE ROW LEVEL SECURITY")
	WantLeft(a.Synced(), c, "[]", 1)
}

func checkTriggersEnabledAgain(f *Fleet) {
	f.needPostgres()
	a := f.Start()
	f.Run("ALTER TABLE users DISABLE TRIGGER ALL; ALTER TABLE users ENABLE TRIGGER ALL")
	a.syncOrFix().Want(1, "Ada")
	redistest.Must(f.T, f.Open("SET LOCAL session_replication_role = replica", "UPDATE users SET name = 'Ada 2' WHERE id = 1").Commit())
	a.Synced().Want(1, "Ada 2")
}

func checkWritersSettings(f *Fleet) {
	type column struct{ definition, value, text string }
	columns := []column{
		{"timestamp(1) NULL", "'2024-03-01 12:00:00.5'", "2024-03-01 10:00:00.5"},
		{"datetime", "'2024-03-01 12:00:00'", "2024-03-01 12:00:00"},
		{"varbinary(2)", "X'00ff'", `\x00ff`},
	}
	settings := "SET time_zone = '+02:00'"
	if f.OnPostgres() {
		columns = []column{
			{"timestamptz", "'2024-03-01 12:00:00.5'", "2024-03-01 10:00:00.5+00"},
			{"timestamp", "'2024-03-01 12:00:00'", "2024-03-01 12:00:00"},
			{"date", "'2024-03-01'", "2024-03-01"},
			{"interval", "'1 day 2 hours'", "1 day 02:00:00"},
			{"bytea", `'\x00ff'`, `\x00ff`},
			{"float8", "0.1::float8 + 0.2::float8", "0.30000000000000004"},
			{"text[]", "ARRAY['a b', 'c']", `{"a b",c}`},
			{"inet", "'192.0.2.1'", "192.0.2.1"},
			{"bool", "true", "t"},
		}
		settings = "SET TimeZone = 'Etc/GMT-2'; SET DateStyle = 'German'; SET IntervalStyle = 'iso_8601'; " +
			"SET bytea_output = 'escape'; SET extra_float_digits = -3"
	}
	var definitions, names, values, want []string
	for i, c := range columns {
		names = append(names, fmt.Sprint("c", i))
		definitions = append(definitions, names[i]+" "+c.definition+" UNIQUE")
		values = append(values, c.value)
		want = append(want, c.text)
	}
	f.Run("CREATE TABLE typed (id int PRIMARY KEY, " + strings.Join(definitions, ", ") + ")")
	redistest.Must(f.T, f.SetUp("typed"))
	a := f.Launch()
	seen := make(chan string, 10)
	a.Follow(follow.KeysFunc(NewCache(a, "typed", cache.Options[int, string]{}), "typed", func(r follow.Row) ([]int, error) {
		texts := make([]string, len(names))
		for i, name := range names {
			texts[i] = r.Text(name)
		}
		seen <- strings.Join(texts, "|")
		return nil, nil
	})).Synced()
	redistest.Must(f.T, f.Open(settings, "INSERT INTO typed VALUES (1, "+strings.Join(values, ", ")+")").Commit())
	redistest.Equal(f.T, "the row", redistest.Receive(f.T, seen), strings.Join(want, "|"))
}
