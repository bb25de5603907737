package outbox

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/internal/feed"
)

// script leaves out the triggers that are right already, because MySQL locks a table even for
// CREATE TRIGGER IF NOT EXISTS.
func (m *mysql) script(plans []tablePlan) string {
	var grants, triggers []string
	for _, plan := range plans {
		plan.definer = cmp.Or(plan.definer, ownDefiner)
		for _, g := range m.neededTriggers(plan.table) {
			triggers = append(triggers, m.createTrigger(g, plan)...)
			if plan.definer == ownDefiner {
				// A right on the table alone would not follow it when it is renamed.
				grants = append(grants, "GRANT SELECT, TRIGGER ON "+backticks(g.on.Schema)+".* TO "+m.grantee(ownDefiner))
			}
		}
	}
	use := []string{"USE " + backticks(m.b.schema)}
	return script(slices.Concat(use, m.createTables(), m.createDefiner(grants), triggers)...)
}

func (m *mysql) createTables() []string {
	const options = " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"
	id := "AUTO_INCREMENT"
	if m.maria { // There AUTO_INCREMENT locks the outbox until each writer's statement ends.
		id = "DEFAULT (UUID_SHORT() & 9223372036854775807)"
	}
	return []string{
		m.b.createLeader() + options,
		"INSERT IGNORE INTO " + m.b.leader() + " " + firstLease,
		"CREATE TABLE IF NOT EXISTS " + m.b.outbox() + " (id bigint " + id + " PRIMARY KEY, table_name varchar(255) NOT NULL, old_row longtext, new_row longtext)" + options,
	}
}

// createDefiner returns the statements that make ownDefiner, if any trigger needs grants for it.
func (m *mysql) createDefiner(grants []string) []string {
	if len(grants) == 0 {
		return nil
	}
	account := m.grantee(ownDefiner)
	password := " IDENTIFIED BY RANDOM PASSWORD" // A password policy refuses an account that has none.
	if m.maria {
		password = ""
	}
	slices.Sort(grants)
	return append([]string{
		"CREATE USER IF NOT EXISTS " + account + password + " ACCOUNT LOCK",
		"GRANT INSERT ON " + m.b.outbox() + " TO " + account,
	}, slices.Compact(grants)...)
}

// createTrigger returns nothing if the trigger is as it should be.
func (m *mysql) createTrigger(g mysqlTrigger, plan tablePlan) []string {
	body, version := m.body(g, plan)
	existing := plan.trigger(g)
	if existing != nil && strings.Contains(existing.Body, version) && existing.definer == plan.definer {
		return nil
	}
	definer := m.grantee(plan.definer)
	if plan.asCurrentUser { // Whoever may make the trigger also has the rights that it needs.
		definer = "CURRENT_USER"
	}
	name := m.local(feed.TableName{Schema: g.on.Schema, Name: g.name})
	definition := fmt.Sprintf("%s AFTER %s ON %s FOR EACH ROW %s", name, g.event, m.local(g.on), body)
	statements := []string{"CREATE DEFINER = " + definer + " TRIGGER IF NOT EXISTS " + definition}
	switch {
	case existing != nil && m.maria: // This leaves no moment without the trigger.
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
		mysqlText(g.on.Schema), mysqlText(g.on.Name), g.name, version, mysqlText(plan.definer))
	return []string{whenUnusedOnMariaDB(g.on, isRight, statements)}
}

// A change of triggers must not queue for its table's lock. If a transaction that has read the
// table goes on to write it, the two would be deadlocked, and the server always fails the
// transaction. So the change waits for a moment when no transaction is using the table, for about a
// second.

// inUse returns the message of a set-up that gives up. MySQL takes no comma in it.
func inUse(t feed.TableName) string {
	return mysqlText(fmt.Sprintf("the set-up got no lock on table %.40s: run it again when no transaction is using that", strings.ReplaceAll(t.Name, ",", " ")))
}

// whenUnusedOnMariaDB tries statements without waiting, until they succeed or isDone finds a row.
func whenUnusedOnMariaDB(t feed.TableName, isDone string, statements []string) string {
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

// usersOfTable selects the open transactions that have used a table, given its schema and its name.
const usersOfTable = `SELECT 1 FROM performance_schema.metadata_locks
    JOIN performance_schema.events_transactions_current t ON t.thread_id = owner_thread_id
    WHERE object_type = 'TABLE' AND object_schema = %s AND object_name = %s AND t.state = 'ACTIVE' AND t.autocommit = 'NO'`

// whenUnusedOnMySQL looks for the table's users before each statement, since MySQL cannot try for a
// lock without waiting. Nor can a script raise an error there, except by giving a setting a bad
// value.
func whenUnusedOnMySQL(t feed.TableName, statements []string) (all []string) {
	look := fmt.Sprintf(`SET @corral_busy = (WITH RECURSIVE looks (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM looks
  WHERE n < 100 AND IF(EXISTS (`+usersOfTable+` AND n >= 0), SLEEP(0.01) = 0, FALSE)) SELECT max(n) = 100 FROM looks)`,
		mysqlText(t.Schema), mysqlText(t.Name))
	for _, statement := range statements {
		all = append(all,
			look,
			"SET sql_mode = IF(@corral_busy, "+inUse(t)+", @@sql_mode)",
			"SET @corral_lock_wait = COALESCE(@corral_lock_wait, @@lock_wait_timeout), lock_wait_timeout = 1",
			statement,
			"SET lock_wait_timeout = @corral_lock_wait, @corral_lock_wait = NULL")
	}
	return all
}
