package outbox

import (
	"fmt"
	"strings"

	"github.com/corral/corral/follow/internal/source"
)

// A change of triggers must not queue for its table's lock. If a transaction that has read the
// table goes on to write it, the two would be deadlocked, and the server always fails the
// transaction. So the change waits for a moment when no transaction is using the table, for about a
// second.

// inUse returns the message of a set-up that gives up. MySQL takes no comma in it.
func inUse(tables ...source.TableName) string {
	names := make([]string, len(tables))
	for i, t := range tables {
		names[i] = strings.ReplaceAll(t.Name, ",", " ")
	}
	return mysqlText(fmt.Sprintf("the set-up got no lock on table %.80s: run it again when no transaction is using it", strings.Join(names, " or ")))
}

// whenUnusedOnMariaDB tries statements without waiting, until they succeed or isDone finds a row.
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
		executes.WriteString("\n      EXECUTE IMMEDIATE " + mysqlText("SET STATEMENT lock_wait_timeout = 0 FOR "+statement) + ";")
	}
	return fmt.Sprintf(block, inUse(t), isDone, executes.String())
}

// usersOfTables selects the open transactions that have used one of a list of tables.
const usersOfTables = `SELECT 1 FROM performance_schema.metadata_locks
    JOIN performance_schema.events_transactions_current t ON t.thread_id = owner_thread_id
    WHERE object_type = 'TABLE' AND (object_schema, object_name) IN (%s) AND lock_type IN ('SHARED_READ', 'SHARED_WRITE')
      AND t.state = 'ACTIVE' AND t.autocommit = 'NO'`

// quietLooks is how many looks in a row, 2 ms apart, must find the tables unused before a set-up on
// MySQL begins. MySQL cannot try for a lock without waiting, so a transaction can always start
// between a look and the change. On a busy table one would, and so the set-up refuses that.
const quietLooks = 150

// awaitUnusedOnMySQL returns statements that fail unless some looks in a row find tables unused.
// A script cannot raise an error on MySQL, except by giving a setting a bad value.
func awaitUnusedOnMySQL(tables []source.TableName, looks int) []string {
	const watch = `SET @corral_busy = (WITH RECURSIVE looks (n, quiet) AS (SELECT 0, 0 UNION ALL
  SELECT n + 1, IF(EXISTS (%[1]s AND n >= 0), 0, quiet + 1)
  FROM looks WHERE IF(n < 450 AND quiet < %[2]d, SLEEP(0.002) = 0, FALSE)) SELECT max(quiet) < %[2]d FROM looks)`
	pairs := make([]string, len(tables))
	for i, t := range tables {
		pairs[i] = "(" + mysqlText(t.Schema) + ", " + mysqlText(t.Name) + ")"
	}
	return []string{
		fmt.Sprintf(watch, fmt.Sprintf(usersOfTables, strings.Join(pairs, ", ")), looks),
		"SET sql_mode = IF(@corral_busy, " + inUse(tables...) + ", @@sql_mode)",
	}
}

// whenUnusedOnMySQL looks for the table's users before each statement, and limits its wait.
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
