package binlog_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/corral/corral/internal/testenv/mysqlproc"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// wantWhileHeld is like want, but the follower reads neither the log nor the catalogue until all
// the scripts have run.
func (w *tableWatcher) wantWhileHeld(removed string, scripts ...string) {
	w.t.Helper()
	w.fill()
	w.Relay.Hold("")
	w.run(scripts...)
	w.Relay.Release()
	w.wantRemoved(strings.Join(scripts, "; "), removed)
}

// wantMigration checks that a migration clears the cache of one table, and that a write afterwards
// removes only its own key.
func (w *tableWatcher) wantMigration(table string, scripts ...string) {
	w.t.Helper()
	w.wantWhileHeld(table+": all", scripts...)
	w.fill()
	w.run(fmt.Sprintf("INSERT INTO %s (id) VALUES (5); DELETE FROM %[1]s WHERE id = 5", table))
	w.wantRemoved("a write after "+strings.Join(scripts, "; "), table+": 5")
}

// A truncation leaves the catalogue's columns as they were, so only the statement's text shows it.
func TestEverySpellingOfATruncation(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)), idTable("notes"), idTable("café"), idTable("´a´´b \"c.d´"),
		idTable("1st$"), idTable("´order´"), idTable("spare"), "CREATE DATABASE {db}_other",
	).watch("notes", "café", `"a´b ""c.d"`, "1st$", "order").start()

	for _, script := range []string{
		"TRUNCATE notes",
		"truncate\ttable\r\n´notes´",
		"TRUNCATE´notes´",
		"/* it's a comment */ TRUNCATE /* \" */ TABLE -- ´\n # '\n notes",
		"TRUNCATE/**/notes/**/",
		"/*!40000 TRUNCATE TABLE notes */",
		"TRUNCATE /*!40000notes*/",
		"TRUNCATE /*!99999 spare */ notes",
		"TRUNCATE " + either("/*M!100100 notes */", "/*M! spare */ notes"),
		`SET sql_mode = ANSI_QUOTES; TRUNCATE "notes"`,
		`SET sql_mode = ANSI; USE {db}_other; TRUNCATE "{db}"."notes"`,
		"USE {db}_other; TRUNCATE {db}.notes",
		"USE {db}_other; TRUNCATE ´{db}´ /* . */ . ´notes´",
		either("SET STATEMENT lock_wait_timeout = 60 FOR TRUNCATE notes WAIT 60", "TRUNCATE notes"),
		either("TRUNCATE .notes", "TRUNCATE notes"),
		either("SET sql_mode = MSSQL; TRUNCATE [notes]", "TRUNCATE notes"),
	} {
		w.want("notes: all", script)
	}
	w.want("café: all", "TRUNCATE café")
	w.want(`"a´b ""c.d": all`, "TRUNCATE ´a´´b \"c.d´")
	w.want(`"a´b ""c.d": all`, `SET sql_mode = ANSI_QUOTES; TRUNCATE "a´b ""c.d"`)
	w.want("1st$: all", "TRUNCATE 1st$")
	w.want("1st$: all", "USE {db}_other; TRUNCATE {db}.1st$")
	w.want("order: all", "TRUNCATE {db}.order")
	w.want("notes: 1", "INSERT INTO notes VALUES (1, 0)")
	w.wantUndisturbed()
}

// checkMigrationsInOtherCharacterSets may clear every cache of its server. The log has a statement
// in its writer's character set.
func checkMigrationsInOtherCharacterSets(f *fleet) {
	w := newTableWatcher(f, idTable("café"), idTable("´Ã©´"), idTable("´チ´")).watch("café", "Ã©", "チ").start()
	orMore := ": all or café: all, Ã©: all, チ: all or " + w.everything()
	w.want("café"+orMore, "SET NAMES latin1; TRUNCATE ´caf\xe9´")
	// The bytes of the first name are valid UTF-8 too, and the second ends in that of a backtick.
	w.want("Ã©"+orMore, "SET NAMES latin1; TRUNCATE ´\xc3\xa9´")
	w.want("チ"+orMore, "SET NAMES sjis; TRUNCATE \x83\x60")
	w.wantUndisturbed()
}

func TestMigrationsClearOnlyTheirTable(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)), idTable("notes"), idTable("spare"),
		"CREATE DATABASE {db}_other; GRANT SELECT ON {db}_other.* TO {db}", idTable("{db}_other.notes"),
	).watch("notes", "{db}_other.notes").start()

	w.wantMigration("notes", "ALTER TABLE notes ADD m int DEFAULT 3 FIRST")
	w.wantMigration("notes", "ALTER TABLE notes MODIFY id bigint unsigned AFTER n")
	w.wantMigration("notes", "ALTER TABLE notes DROP m, MODIFY id int FIRST")
	w.wantMigration("notes", "ALTER TABLE notes DROP n", "ALTER TABLE notes ADD n int")
	w.wantMigration("notes", idTable("_notes_gho"), "RENAME TABLE notes TO _notes_del, _notes_gho TO notes")
	w.wantMigration("notes", "ALTER TABLE notes RENAME TO old", "ALTER TABLE _notes_del RENAME notes")
	w.wantMigration("notes", "RENAME TABLE notes TO away", "DELETE FROM away WHERE id = 1", "RENAME TABLE away TO notes")
	w.wantMigration("notes", "DROP TABLE IF EXISTS old, notes", idTable("notes"))
	w.wantMigration("notes", "DROP TABLE notes", "CREATE TABLE notes (PRIMARY KEY (id)) SELECT n, id FROM spare")
	if mysqlproc.IsMariaDB() {
		w.wantMigration("notes", "CREATE OR REPLACE TABLE notes LIKE spare")
		w.wantMigration("notes", "CREATE OR REPLACE TABLE notes (id int PRIMARY KEY, n int)")
		w.wantMigration("notes", "ALTER IGNORE TABLE IF EXISTS notes ADD UNIQUE (n)")
		w.wantMigration("notes", "SET binlog_alter_two_phase = ON; ALTER TABLE notes ADD m int FIRST, ALGORITHM = COPY")
	}
	w.wantMigration("{db}_other.notes", "USE {db}_other; TRUNCATE notes")
	w.wantMigration("{db}_other.notes", "DROP DATABASE {db}_other", "CREATE DATABASE {db}_other",
		"CREATE TABLE {db}_other.notes (id int PRIMARY KEY, n int)")
	w.wantWhileHeld("notes: all, {db}_other.notes: all",
		"RENAME TABLE notes TO away, {db}_other.notes TO notes, away TO {db}_other.notes")
	w.wantUndisturbed()

	w.fill()
	w.run("DROP TABLE notes")
	w.WantWrongSetup("does not exist")
	w.run(idTable("notes"))
	w.wantRemoved("a table that was missing for a while", "notes: all")
	w.want("notes: 1", "DELETE FROM notes WHERE id = 1")
}

func TestMigrationOutsideTheLog(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)), idTable("notes")).watch("notes").start()
	const unlogged = "SET sql_log_bin = 0; "
	w.wantMigration("notes", unlogged+"ALTER TABLE notes MODIFY n int FIRST", "UPDATE notes SET n = 2 WHERE id = 1")

	// The catalogue never shows these definitions, so only the rows can tell that they do not fit.
	w.wantMigration("notes", unlogged+"ALTER TABLE notes ADD m int DEFAULT 2 AFTER n",
		"DELETE FROM notes WHERE id = 1", unlogged+"ALTER TABLE notes DROP m")
	w.wantMigration("notes", unlogged+"ALTER TABLE notes MODIFY id int FIRST, MODIFY n bigint",
		"DELETE FROM notes WHERE id = 2", unlogged+"ALTER TABLE notes MODIFY n int FIRST")
	w.wantUndisturbed()
}

func TestTableUnderTwoNames(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)), idTable("notes")).watch("notes", "{db}.notes").start()
	w.want("notes: 1, {db}.notes: 1", "DELETE FROM notes WHERE id = 1")
	w.want("notes: all, {db}.notes: all", "TRUNCATE notes")
}

// The log has no rows under the name of a view or a MERGE table when their own tables change.
func TestTableThatIsReplacedByAView(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)), idTable("notes")).watch("notes").start()
	w.run("RENAME TABLE notes TO kept; CREATE VIEW notes AS SELECT * FROM kept")
	w.WantWrongSetup("is a view")
	w.run("GRANT SHOW VIEW ON notes TO {db}")
	w.WantWrongSetup("follow the tables that it reads")
	w.run("DROP VIEW notes; ALTER TABLE kept ENGINE = MyISAM; CREATE TABLE notes (id int PRIMARY KEY, n int) ENGINE = MERGE UNION = (kept)")
	w.WantWrongSetup("stored elsewhere")
}

func TestLockedTableDoesNotStopTheFollower(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)), idTable("notes")).watch("notes").start()
	conn, err := w.writer.Conn(t.Context())
	Must(t, err)
	defer conn.Close()
	w.fill()
	_, err = conn.ExecContext(t.Context(), "LOCK TABLES notes WRITE; DELETE FROM notes WHERE id = 1")
	Must(t, err)
	w.wantRemoved("a write under a lock that is still held", "notes: 1")
	w.wantUndisturbed()
}

// A RENAME locks its tables in the order of their names, and keeps the first locks while it waits
// for a later one. The follower cannot read a locked table's definition meanwhile.
func TestSwapThatWaitsForALock(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	w := newTableWatcher(f, idTable("a"), idTable("zz"), idTable("notes")).watch("a", "notes").start()
	reader := f.Open("SELECT * FROM zz")
	renamed := Go(func() error {
		_, err := w.writer.Exec("RENAME TABLE a TO b, zz TO a")
		return err
	})
	Eventually(t, "the swap waits", func() bool {
		return f.Count(`SELECT count(*) FROM information_schema.processlist
			WHERE db = DATABASE() AND info LIKE 'RENAME%' AND state = 'Waiting for table metadata lock'`) == 1
	})
	w.want("notes: 1", "DELETE FROM notes WHERE id = 1")

	w.fill()
	Must(t, reader.Rollback())
	Must(t, Receive(t, renamed))
	w.wantRemoved("the swap", "a: all")
	w.want("a: 1", "DELETE FROM a WHERE id = 1")
	w.wantUndisturbed()
}

// A table's definition has the next value of its counter, which must not look like a migration.
func TestCounterIsNoMigration(t *testing.T) {
	t.Parallel()
	const columns = " (id int AUTO_INCREMENT PRIMARY KEY) "
	w := newTableWatcher(newFleet(t, sharedServer(t)), "CREATE TABLE plain"+columns,
		"CREATE TABLE placed"+columns+either("ROW_FORMAT = COMPACT", "TABLESPACE innodb_system"),
		"CREATE TABLE parted"+columns+"PARTITION BY HASH (id) PARTITIONS 2",
	).watch("plain", "placed", "parted").start()
	const inserts = "INSERT INTO plain VALUES (); INSERT INTO placed VALUES (); INSERT INTO parted VALUES ()"
	w.want("plain: 1, placed: 1, parted: 1", inserts)
	w.want("plain: 2, placed: 2, parted: 2", inserts)
}

func TestPartitionMigrations(t *testing.T) {
	t.Parallel()
	w := newTableWatcher(newFleet(t, sharedServer(t)), idTable("notes"),
		`CREATE TABLE parts (id int PRIMARY KEY, n int) PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (4),
			PARTITION middle VALUES LESS THAN (5), PARTITION high VALUES LESS THAN MAXVALUE);
		CREATE TABLE archive LIKE parts; INSERT INTO parts VALUES (1, 0), (2, 0), (4, 0)`,
	).watch("notes", "parts").start()

	w.want("parts: 2 5", "UPDATE parts SET id = 5 WHERE id = 2; DELETE FROM parts WHERE id = 5")
	w.wantMigration("parts", "ALTER TABLE parts TRUNCATE PARTITION low")
	w.wantMigration("parts", "ALTER TABLE parts DROP PARTITION middle")
	w.want("notes: all, parts: all", "ALTER TABLE parts EXCHANGE PARTITION low WITH TABLE notes")

	// The followed table comes last, after text that is easy to misread.
	const exchange = "ALTER TABLE archive EXCHANGE PARTITION low WITH TABLE notes"
	w.wantMigration("notes", exchange)
	w.run("ALTER TABLE archive REORGANIZE PARTITION low INTO (PARTITION ´low\\´ VALUES LESS THAN (4))")
	w.wantMigration("notes", strings.Replace(exchange, "low", "´low\\´", 1))
	w.wantMigration("notes", "SET sql_mode = ANSI_QUOTES; "+strings.Replace(exchange, "low", `"low\"`, 1))
	w.wantUndisturbed()
}

// The catalogue describes a table as it is now, so it must not be used for a row that was logged
// under another definition. The migration's Clear would hide such a mistake, so the test looks at
// what the rule is given.
func TestRowsFromBeforeAMigration(t *testing.T) {
	t.Parallel()
	const (
		write    = "UPDATE pairs SET n = n + 1 WHERE id = 1"
		swap     = "ALTER TABLE pairs MODIFY owner int AFTER n, MODIFY id int AFTER owner"
		swapBack = "ALTER TABLE pairs MODIFY id int FIRST, MODIFY owner int AFTER id"
	)
	w := newTableWatcher(newFleet(t, sharedServer(t)),
		"CREATE TABLE pairs (id int PRIMARY KEY, owner int, n int, state enum('on', 'off')); INSERT INTO pairs VALUES (1, 2, 10, 'on')",
	).watch("pairs")
	seen := w.record("pairs", "id", "owner", "state")
	w.start()
	wantNoMisreading := func(scripts []string) {
		t.Helper()
		w.fill()
		w.run(write)
		w.wantRemoved("a write after "+strings.Join(scripts, "; "), "pairs: 1")
		for _, row := range seen.take() {
			if !slices.Equal(row, []string{"1", "2", "on"}) {
				t.Errorf("%q: the rule was given %q", scripts, row)
			}
		}
	}

	histories := [][]string{
		{write, swap},
		{write, swapBack},
		{swap, write, swapBack},
		{write, swap, write, swapBack, write},
		{write, "ALTER TABLE pairs ADD extra int FIRST", write, "ALTER TABLE pairs DROP extra", write},
		{"ALTER TABLE pairs MODIFY state enum('off', 'on')", write, "ALTER TABLE pairs MODIFY state enum('on', 'off')"},
	}
	for _, scripts := range histories {
		w.wantWhileHeld("pairs: all", scripts...)
		wantNoMisreading(scripts)
	}
	w.wantUndisturbed()

	for _, scripts := range append(histories, []string{"TRUNCATE pairs", "INSERT INTO pairs VALUES (1, 2, 10, 'on')"}) {
		w.fill()
		Must(t, w.Close())
		w.run(scripts...)
		w.start().wantRemoved("between two leaders, "+strings.Join(scripts, "; "), "pairs: all or "+w.everything())
		wantNoMisreading(scripts)
	}
}

func TestNamesThatDifferInCase(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	if f.Count("SELECT @@lower_case_table_names") != 0 {
		t.Skip("this file system ignores case")
	}
	w := newTableWatcher(f, idTable("notes"), "CREATE TABLE Notes (n int, m int, id int PRIMARY KEY)",
		"CREATE TABLE NOTES (id int PRIMARY KEY)").watch("notes", "Notes").start()
	w.want("notes: 1", "DELETE FROM notes WHERE id = 1")
	w.want("Notes: 2", "INSERT INTO Notes VALUES (1, 1, 2)")
	w.want("", "INSERT INTO NOTES VALUES (3)")
	w.want("Notes: all or notes: all, Notes: all", "TRUNCATE Notes")
	w.wantUndisturbed()
}

// checkNamesThatIgnoreCase needs a server with lower_case_table_names=1.
func checkNamesThatIgnoreCase(f *fleet) {
	upper := strings.ToUpper(f.name)
	w := newTableWatcher(f, idTable("Notes"), idTable("Parents"), childTable("Children", "PARENTS", "ON DELETE CASCADE"), idTable("Été")).
		watch("Notes", upper+".CHILDREN", "ÉTÉ").start()
	w.want("Notes: 1", "DELETE FROM NOTES WHERE id = 1")
	w.want("ÉTÉ: 1", "DELETE FROM été WHERE id = 1")
	w.want(upper+".CHILDREN: all", "DELETE FROM parents WHERE id = 1")
	w.wantMigration("Notes", "TRUNCATE nOtEs")
	w.wantMigration("Notes", "USE mysql; TRUNCATE "+upper+".NOTES")
	w.wantMigration("ÉTÉ", "TRUNCATE éTÉ")
	w.wantUndisturbed()
}
