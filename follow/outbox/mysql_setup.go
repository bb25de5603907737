package outbox

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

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
				grants = append(grants, "GRANT SELECT, TRIGGER ON "+backticks(g.on.Schema)+".* TO "+m.grantee(ownDefiner))
			}
		}
	}

	if len(changed) > 0 && !m.maria {
		triggers = append(awaitUnusedOnMySQL(changed, quietChecks), triggers...)
	}
	use := []string{"USE " + backticks(m.store.schema)}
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
