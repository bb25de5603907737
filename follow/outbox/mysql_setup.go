package outbox

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/source"
)

// script leaves out the triggers that are right already, because MySQL locks a table even for
// CREATE TRIGGER IF NOT EXISTS.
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
				// A right on the table alone would not follow it when it is renamed.
				grants = append(grants, "GRANT SELECT, TRIGGER ON "+backticks(g.on.Schema)+".* TO "+m.grantee(ownDefiner))
			}
		}
	}
	if len(changed) > 0 && !m.maria {
		triggers = append(awaitUnusedOnMySQL(changed, quietLooks), triggers...)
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
	name := m.local(source.TableName{Schema: g.on.Schema, Name: g.name})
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
