package outbox

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/mysqlsql"
	"github.com/corral/corral/follow/internal/source"
)

// script omits the triggers that are already right, because MySQL locks a table even for CREATE
// TRIGGER IF NOT EXISTS.
func (m *mysql) script(plans []tablePlan) string {
	var grants, triggers []string
	var changed []source.TableName
	for _, plan := range plans {
		plan.definer = cmp.Or(plan.definer, ownDefiner)
		for _, g := range m.neededTriggers(plan.table) {
			statements := m.createTrigger(g, plan)
			triggers = append(triggers, statements...)
			if len(statements) > 0 && !slices.Contains(changed, g.on) {
				changed = append(changed, g.on)
			}
			if plan.definer == ownDefiner {
				// The grant is on the schema, because one on the table would not survive a rename.
				grants = append(grants, "GRANT SELECT, TRIGGER ON "+mysqlsql.Name(g.on.Schema)+".* TO "+m.grantee(ownDefiner))
			}
		}
	}

	if len(changed) > 0 && !m.maria {
		triggers = append(awaitUnusedOnMySQL(changed, quietChecks), triggers...)
	}
	use := []string{"USE " + mysqlsql.Name(m.store.schema)}
	return joinStatements(slices.Concat(use, m.createTables(), m.createDefiner(grants), triggers)...)
}

func (m *mysql) createTables() []string {
	const options = " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"
	id := "AUTO_INCREMENT"
	if m.maria { // On MariaDB, AUTO_INCREMENT locks the outbox until each writer's statement ends.
		id = "DEFAULT (UUID_SHORT() & 9223372036854775807)"
	}
	return []string{
		m.store.createLeader() + options,
		"INSERT IGNORE INTO " + m.store.leader() + " " + firstLease,
		"CREATE TABLE IF NOT EXISTS " + m.store.outbox() + " (id bigint " + id + " PRIMARY KEY, " +
			"table_name varchar(255) NOT NULL, old_row longtext, new_row longtext)" + options,
	}
}

// createDefiner returns the statements that create ownDefiner and give it grants. It returns none
// if there are no grants, since no trigger then runs as that account.
func (m *mysql) createDefiner(grants []string) []string {
	if len(grants) == 0 {
		return nil
	}
	account := m.grantee(ownDefiner)
	password := " IDENTIFIED BY RANDOM PASSWORD" // A password policy would reject an account with no password.
	if m.maria {
		password = ""
	}
	slices.Sort(grants)
	return append([]string{
		"CREATE USER IF NOT EXISTS " + account + password + " ACCOUNT LOCK",
		"GRANT INSERT ON " + m.store.outbox() + " TO " + account,
	}, slices.Compact(grants)...)
}

// createTrigger returns the statements that create or replace a trigger, or none if it is correct.
func (m *mysql) createTrigger(g mysqlTrigger, plan tablePlan) []string {
	body, version := m.body(g, plan)
	existing := plan.trigger(g)
	if existing != nil && strings.Contains(existing.Body, version) && existing.definer == plan.definer {
		return nil
	}

	definer := m.grantee(plan.definer)
	if plan.asCurrentUser { // A user who may create the trigger has the privileges to run it.
		definer = "CURRENT_USER"
	}
	name := m.relativeName(source.TableName{Schema: g.on.Schema, Name: g.name})
	definition := fmt.Sprintf("%s AFTER %s ON %s FOR EACH ROW %s", name, g.event, m.relativeName(g.on), body)
	statements := []string{"CREATE DEFINER = " + definer + " TRIGGER IF NOT EXISTS " + definition}
	switch {
	case existing != nil && m.maria: // OR REPLACE leaves no moment without the trigger.
		statements = []string{"CREATE OR REPLACE DEFINER = " + definer + " TRIGGER " + definition}
	case existing != nil || slices.Contains(plan.strayTriggers, g.name):
		statements = slices.Insert(statements, 0, "DROP TRIGGER IF EXISTS "+name)
	}

	if !m.maria {
		return whenUnusedOnMySQL(g.on, statements)
	}
	// MariaDB can check again as the script runs, so the same script may run twice.
	isRight := fmt.Sprintf(`SELECT 1 FROM information_schema.triggers
    WHERE event_object_schema = %s AND event_object_table = %s AND trigger_name = '%s'
      AND INSTR(action_statement, '%s') AND definer = %s`,
		mysqlLiteral(g.on.Schema), mysqlLiteral(g.on.Name), g.name, version, mysqlLiteral(plan.definer))
	return []string{whenUnusedOnMariaDB(g.on, isRight, statements)}
}

// A trigger change must not queue for its table's lock. If a transaction that has read the table
// went on to write it, the two would deadlock, and the server always fails the transaction. So the
// statements below wait up to about a second for a moment when no transaction uses the table.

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
