package outbox

import (
	"fmt"
	"strings"

	"github.com/corral/corral/follow/internal/source"
)

// A trigger change must not queue for its table's lock. If a transaction that has read the table
// went on to write it, the two would deadlock, and the server always fails the transaction. So the
// statements in this file wait, for about a second, for a moment when no transaction is using the
// table.

// inUseMessage returns the error message of a set-up that gives up, as a literal. MySQL would cut
// it at a comma (see awaitUnusedOnMySQL).
func inUseMessage(tables ...source.TableName) string {
	names := make([]string, len(tables))
	for i, t := range tables {
		names[i] = strings.ReplaceAll(t.Name, ",", " ")
	}
	const message = "the set-up got no lock on table %.80s: run it again when no transaction is using it"
	return mysqlLiteral(fmt.Sprintf(message, strings.Join(names, " or ")))
}

// whenUnusedOnMariaDB returns a block that tries statements without waiting for locks. It retries
// until they succeed, the query isDone finds a row, or a second has passed.
func whenUnusedOnMariaDB(t source.TableName, isDone string, statements []string) string {
	const block = `BEGIN NOT ATOMIC
  DECLARE message TEXT CHARACTER SET utf8mb4 DEFAULT %s;
  DECLARE give_up DOUBLE DEFAULT UNIX_TIMESTAMP(NOW(3)) + 1;
  trying: WHILE NOT EXISTS (%s) DO
    IF UNIX_TIMESTAMP(NOW(3)) > give_up THEN
      SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1205, MESSAGE_TEXT = message;
    END IF;
    BEGIN
      DECLARE EXIT HANDLER FOR 1205, 1213 DO SLEEP(0.002);%s
      LEAVE trying;
    END;
  END WHILE;
END`
	var executes strings.Builder
	for _, statement := range statements {
		executes.WriteString("\n      EXECUTE IMMEDIATE " + mysqlLiteral("SET STATEMENT lock_wait_timeout = 0 FOR "+statement) + ";")
	}
	return fmt.Sprintf(block, inUseMessage(t), isDone, executes.String())
}

// usersOfTables selects the open explicit transactions that have used any table in a list.
const usersOfTables = `SELECT 1 FROM performance_schema.metadata_locks
    JOIN performance_schema.events_transactions_current t ON t.thread_id = owner_thread_id
    WHERE object_type = 'TABLE' AND (object_schema, object_name) IN (%s) AND lock_type IN ('SHARED_READ', 'SHARED_WRITE')
      AND t.state = 'ACTIVE' AND t.autocommit = 'NO'`

// quietChecks is how many consecutive checks, 2 ms apart, must find the tables unused before a
// set-up on MySQL begins. MySQL cannot try for a lock without waiting, so a transaction can always
// start between a check and the change. On a busy table that is likely, so the set-up refuses such
// a table.
const quietChecks = 150

// awaitUnusedOnMySQL returns statements that fail unless enough consecutive checks find tables
// unused. A MySQL script can raise an error only by giving a setting a bad value, so the message is
// assigned to sql_mode.
func awaitUnusedOnMySQL(tables []source.TableName, checks int) []string {
	const watch = `SET @corral_busy = (WITH RECURSIVE looks (n, quiet) AS (SELECT 0, 0 UNION ALL
  SELECT n + 1, IF(EXISTS (%[1]s AND n >= 0), 0, quiet + 1)
  FROM looks WHERE IF(n < 450 AND quiet < %[2]d, SLEEP(0.002) = 0, FALSE)) SELECT max(quiet) < %[2]d FROM looks)`
	pairs := make([]string, len(tables))
	for i, t := range tables {
		pairs[i] = "(" + mysqlLiteral(t.Schema) + ", " + mysqlLiteral(t.Name) + ")"
	}
	return []string{
		fmt.Sprintf(watch, fmt.Sprintf(usersOfTables, strings.Join(pairs, ", ")), checks),
		"SET sql_mode = IF(@corral_busy, " + inUseMessage(tables...) + ", @@sql_mode)",
	}
}

// whenUnusedOnMySQL precedes each statement with a check that the table is unused, and limits its
// lock wait to a second.
func whenUnusedOnMySQL(t source.TableName, statements []string) (all []string) {
	for _, statement := range statements {
		all = append(all, awaitUnusedOnMySQL([]source.TableName{t}, 1)...)
		all = append(all,
			"SET @corral_lock_wait = COALESCE(@corral_lock_wait, @@lock_wait_timeout), lock_wait_timeout = 1",
			statement,
			"SET lock_wait_timeout = @corral_lock_wait, @corral_lock_wait = NULL")
	}
	return all
}
