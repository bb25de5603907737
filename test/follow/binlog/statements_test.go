package binlog_test

import (
	"io"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral/internal/testenv/mysqlproc"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// TestStatements has a server of its own, on which its parts run in turn, since a write that is
// logged as text clears the caches of every database.
func TestStatements(t *testing.T) {
	t.Parallel()
	server := ownServer(t, "--local-infile=ON", "--log-bin-trust-function-creators=ON")
	t.Run("writes as text", func(t *testing.T) { checkWritesAsText(newFleet(t, server)) })
	t.Run("harmless", func(t *testing.T) { checkHarmlessStatements(newFleet(t, server)) })
	t.Run("no transactions", func(t *testing.T) { checkEnginesWithoutTransactions(newFleet(t, server)) })
	t.Run("character sets", func(t *testing.T) { checkMigrationsInOtherCharacterSets(newFleet(t, server)) })
	t.Run("global defaults", func(t *testing.T) { checkCatalogueUnderOtherDefaults(newFleet(t, server)) })
}

func checkWritesAsText(f *fleet) {
	mysql.RegisterReaderHandler(f.name, func() io.Reader { return strings.NewReader("4\t0\n") })
	f.T.Cleanup(func() { mysql.DeregisterReaderHandler(f.name) })
	w := newTableWatcher(f, idTable("notes"), idTable("inbox"),
		"CREATE VIEW shown AS SELECT * FROM notes",
		"CREATE TRIGGER forward AFTER UPDATE ON inbox FOR EACH ROW UPDATE notes SET n = n + 1 WHERE id = NEW.id",
		"CREATE FUNCTION bump() RETURNS int DETERMINISTIC BEGIN UPDATE notes SET n = n + 1 WHERE id = 1; RETURN 1; END",
		"CREATE PROCEDURE touch() UPDATE notes SET n = n + 1 WHERE id = 1",
	).watch("notes").start()

	writes := []struct{ script, asRows string }{
		{"UPDATE notes SET n = n + 1 WHERE id = 1", "notes: 1"},
		{"UPDATE shown SET n = n + 1 WHERE id = 2", "notes: 2"},
		{"UPDATE inbox SET n = n + 1 WHERE id = 3", "notes: 3"},
		{"UPDATE notes, users SET n = n + 1, name = CONCAT(name, '+') WHERE notes.id = 1 AND users.id = 2", "users: 2, notes: 1"},
		{"INSERT INTO notes VALUES (4, 0); DELETE FROM notes WHERE id = 4", "notes: 4"},
		{"REPLACE INTO notes VALUES (2, -1), (2, -2)", "notes: 2"},
		{"LOAD DATA LOCAL INFILE 'Reader::{db}' REPLACE INTO TABLE notes", "notes: 4"},
		{"DELETE FROM notes WHERE id = 4", "notes: 4"},
		{"SELECT bump()", "notes: 1"},
		{"DO bump()", "notes: 1"},
		{"CALL touch()", "notes: 1"},
		{"USE mysql; UPDATE {db}.notes SET n = n + 1 WHERE id = 1", "notes: 1"},
		{"/* GRANT */ UPDATE notes SET n = n + 1 WHERE id = 1", "notes: 1"},
		{"-- COMMIT\n# BEGIN\nUPDATE notes SET n = n + 1 WHERE id = 1", "notes: 1"},
		{"/*!50000 UPDATE notes SET n = n + 1 WHERE id = 1 */", "notes: 1"},
		{"/*!99999 GRANT */ UPDATE notes SET n = n + 1 WHERE id = 1", "notes: 1"},
		{either("/*M!999999", "/*M!") + " GRANT */ UPDATE notes SET n = n + 1 WHERE id = 1", "notes: 1"},
		{"BEGIN; SAVEPOINT a; UPDATE notes SET n = n + 1 WHERE id = 1; COMMIT", "notes: 1"},
		{either("SET STATEMENT max_statement_time = 60 FOR", "WITH c AS (SELECT 1)") + " " + bumpNote(1), "notes: 1"},
	}
	if mysqlproc.IsMariaDB() { // MySQL refuses these as text while it has GTIDs, or lacks them.
		writes = append(writes, []struct{ script, asRows string }{
			{"CREATE TABLE made SELECT bump() AS b; DROP TABLE made", "notes: 1"},
			{"CREATE TABLE made (a int) AS (SELECT bump() AS b); DROP TABLE made", "notes: 1"},
			{"CREATE TABLE made AS VALUES (bump()); DROP TABLE made", "notes: 1"},
			{"CREATE TEMPORARY TABLE made SELECT bump() AS b", "notes: 1"},
			{"ANALYZE UPDATE notes SET n = n + 1 WHERE id = 1", "notes: 1"},
			{"ANALYZE FORMAT=JSON UPDATE notes SET n = n + 1 WHERE id = 1", "notes: 1"},
		}...)
	}
	for _, write := range writes {
		w.want(write.asRows, write.script)
		w.want(w.everything(), "SET binlog_format = STATEMENT; "+write.script)
	}
	if mysqlproc.IsMariaDB() { // Whatever the format, a table that is versioned by transaction is logged as text.
		w.want("", `CREATE TABLE audited (id int, since bigint unsigned AS ROW START, till bigint unsigned AS ROW END,
			PERIOD FOR SYSTEM_TIME (since, till)) WITH SYSTEM VERSIONING`)
		w.want("notes: 1 or "+w.everything(), "INSERT INTO audited (id) VALUES (bump())")
	}
	w.want(w.everything(), "SET binlog_format = MIXED; UPDATE notes SET n = n + 1 WHERE id = 1")
	w.want("notes: 1", "UPDATE notes SET n = n + 1 WHERE id = 1")
	w.wantUndisturbed()
}

func checkHarmlessStatements(f *fleet) {
	w := newTableWatcher(f, idTable("notes"), "CREATE DATABASE {db}_other").watch("notes").start()
	scripts := []string{
		"CREATE USER notes IDENTIFIED BY 'DROP TABLE notes'",
		"GRANT SELECT, UPDATE, DELETE, ALTER, DROP ON notes TO notes; REVOKE DROP ON notes FROM notes",
		"ALTER USER notes ACCOUNT LOCK; SET PASSWORD FOR notes = " + either("PASSWORD('x')", "'x'"),
		"CREATE ROLE reader; GRANT reader TO notes; SET DEFAULT ROLE reader " + either("FOR", "TO") + " notes; DROP ROLE reader",
		"RENAME USER notes TO users; DROP USER users",
		"ANALYZE TABLE notes, users",
		"FLUSH PRIVILEGES; FLUSH TABLES; FLUSH TABLES notes; FLUSH STATUS",
		"FLUSH BINARY LOGS",
		"CREATE VIEW shown AS SELECT * FROM notes; ALTER VIEW shown AS SELECT id FROM notes",
		"CREATE OR REPLACE SQL SECURITY INVOKER VIEW shown AS SELECT n FROM notes; DROP VIEW shown",
		"CREATE TRIGGER forward AFTER DELETE ON notes FOR EACH ROW DELETE FROM users WHERE id = OLD.id; DROP TRIGGER forward",
		"CREATE PROCEDURE wipe() TRUNCATE TABLE notes; ALTER PROCEDURE wipe COMMENT 'notes'; DROP PROCEDURE wipe",
		"CREATE FUNCTION total() RETURNS int READS SQL DATA RETURN (SELECT count(*) FROM notes); DROP FUNCTION total",
		"CREATE EVENT wipe ON SCHEDULE AT NOW() + INTERVAL 1 DAY DO DELETE FROM notes; ALTER EVENT wipe DISABLE; DROP EVENT wipe",
		"CREATE TABLE IF NOT EXISTS notes (id int PRIMARY KEY)",
		"CREATE TABLE copy LIKE notes; INSERT INTO copy SELECT * FROM notes; TRUNCATE copy; DROP TABLE copy",
		"CREATE TABLE copy SELECT * FROM notes; CREATE INDEX by_n ON copy (n); OPTIMIZE TABLE copy; DROP TABLE copy",
		"CREATE TABLE notes_2 (id int COMMENT 'SELECT notes'); ALTER TABLE notes_2 COMMENT 'notes'; DROP /* notes */ TABLE notes_2",
		"CREATE TABLE child (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES notes (id) ON DELETE CASCADE); DROP TABLE child",
		idTable("child") + "; ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES notes (id); DROP TABLE child",
		"CREATE TABLE parts (id int) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (1), PARTITION b VALUES LESS THAN MAXVALUE)",
		"CREATE TABLE lists (id int) PARTITION BY LIST (id) (PARTITION a VALUES IN (1))",
		"CREATE TEMPORARY TABLE notes (id int); INSERT INTO notes VALUES (1); DROP TEMPORARY TABLE notes",
		"USE {db}_other; " + idTable("notes") + "; ALTER TABLE notes ADD m int; TRUNCATE notes; DROP TABLE notes",
		idTable("{db}_other.notes") + "; ALTER TABLE {db}_other.notes ADD m int; TRUNCATE ´{db}_other´ . ´notes´",
		"ALTER DATABASE {db}_other CHARACTER SET latin1; DROP DATABASE {db}_other",
		"BEGIN; UPDATE notes SET n = n + 1; ROLLBACK",
	}
	if mysqlproc.IsMariaDB() {
		scripts = append(scripts, "CREATE SEQUENCE ids; SELECT NEXTVAL(ids); ALTER SEQUENCE ids RESTART 5; DROP SEQUENCE ids")
	}
	for _, script := range scripts {
		w.want("", script)
	}

	w.want("notes: 1 3", `BEGIN; UPDATE notes SET n = 1 WHERE id = 1; SAVEPOINT notes; UPDATE notes SET n = 1 WHERE id = 2;
		ROLLBACK TO notes; UPDATE notes SET n = 1 WHERE id = 3; RELEASE SAVEPOINT notes; COMMIT`)
	// These settings log a statement's text beside its rows.
	w.want("notes: 2", "SET "+either("binlog_annotate_row_events", "binlog_rows_query_log_events")+" = ON; DELETE FROM notes WHERE id = 2")
	w.wantUndisturbed()
}

func checkEnginesWithoutTransactions(f *fleet) {
	w := newTableWatcher(f, idTable("notes"), "SET default_storage_engine = MyISAM; "+idTable("plain")).watch("notes", "plain").start()
	w.want("plain: 1", "UPDATE plain SET n = 1 WHERE id = 1")
	w.want("plain: 2", "BEGIN; UPDATE plain SET n = 1 WHERE id = 2; ROLLBACK")
	w.want("plain: 4", "LOCK TABLES plain WRITE; INSERT INTO plain VALUES (4, 0); UNLOCK TABLES")

	// A statement that fails keeps the rows that it has written.
	w.fill()
	_, err := w.writer.Exec("INSERT INTO plain VALUES (5, 0), (1, 0)")
	Equal(w.t, "the insert of a duplicate failed", err != nil, true)
	w.wantRemoved("half an insert", "plain: 5")

	if mysqlproc.IsMariaDB() { // MySQL refuses to mix engines while it has GTIDs.
		w.want("notes: 1, plain: 3", "BEGIN; UPDATE notes SET n = 1 WHERE id = 1; UPDATE plain SET n = 1 WHERE id = 3; COMMIT")
		// The log has the rows after the savepoint, and then the text that undoes them.
		w.want("notes: 1, plain: 3 or notes: 1 2, plain: 3", `BEGIN; UPDATE notes SET n = 2 WHERE id = 1; SAVEPOINT a;
			UPDATE notes SET n = 2 WHERE id = 2; UPDATE plain SET n = 2 WHERE id = 3; ROLLBACK TO a; COMMIT`)
		w.want(w.everything(), `SET binlog_format = STATEMENT; BEGIN; UPDATE notes SET n = 3 WHERE id = 1;
			UPDATE plain SET n = 3 WHERE id = 3; ROLLBACK`)
	}
	w.want("plain: 1 2 3 4 5", "DELETE FROM plain") // MyISAM would rather empty its file than delete rows.
	w.want("plain: all", "TRUNCATE plain")
	w.want("plain: all", "REPAIR TABLE plain") // A repair can drop rows.
	w.want("plain: all", "ALTER TABLE plain ENGINE = "+either("Aria", "MEMORY"))
	w.want("plain: 1", "INSERT INTO plain VALUES (1, 0)")
	w.wantUndisturbed()
}
