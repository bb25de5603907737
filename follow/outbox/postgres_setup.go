package outbox

import (
	"context"
	"fmt"
	"strings"

	"github.com/corral/corral/follow/internal/pgsql"
)

func (p postgres) rowTrigger() string      { return p.b.name + "_outbox" }
func (p postgres) truncateTrigger() string { return p.b.name + "_outbox_truncate" }

// approve has nothing to check, because a set-up that fails changes nothing and names the cause.
func (postgres) approve(_ context.Context, _ querier, plans []tablePlan) ([]tablePlan, error) {
	return plans, nil
}

// A program is the plan of a pgsql.Setup. It decides what is missing only when it runs, so the same
// text can run again, or on several instances at once.
type program struct{ strings.Builder }

// when has statements run if condition holds before the set-up has changed anything.
func (p *program) when(condition string, statements ...string) {
	fmt.Fprintf(p, "IF %s THEN\n", condition)
	for _, statement := range statements {
		quote := pgsql.Literal
		if strings.ContainsAny(statement, "'\n") {
			quote = pgsql.Body
		}
		fmt.Fprintf(p, "    statements := array_append(statements, %s);\n", quote(statement))
	}
	p.WriteString("  END IF;\n  ")
}

func relation(quotedName string) string { return "to_regclass(" + pgsql.Literal(quotedName) + ")" }
func procedure(quotedName string) string {
	return "to_regprocedure(" + pgsql.Literal(quotedName+"()") + ")"
}

func (p postgres) script(plans []tablePlan) string {
	var steps program
	p.addLeader(&steps)
	p.addOutbox(&steps)
	for _, plan := range plans {
		p.addFunction(&steps, plan)
		p.addTriggers(&steps, plan)
	}
	return pgsql.Setup(steps.String())
}

func (p postgres) addLeader(steps *program) {
	leader := p.b.leader()
	// ON CONFLICT would fail under REPEATABLE READ, if another set-up has just added the row.
	insert := "DO " + pgsql.Literal("BEGIN INSERT INTO "+leader+" "+firstLease+"; EXCEPTION WHEN unique_violation THEN NULL; END")
	// If this database becomes a subscriber, the publisher's lease has to replace its own.
	// Otherwise the subscription would stick on the primary key.
	replace := "BEGIN DELETE FROM " + leader + " WHERE id = NEW.id; RETURN NEW; END"
	name := pgsql.Name(p.b.leaderName().Name)
	steps.when(relation(leader)+" IS NULL",
		p.b.createLeader(),
		insert,
		"CREATE OR REPLACE FUNCTION "+leader+"() RETURNS trigger LANGUAGE plpgsql AS "+pgsql.Literal(replace),
		"REVOKE EXECUTE ON FUNCTION "+leader+"() FROM PUBLIC",
		"CREATE TRIGGER "+name+" BEFORE INSERT ON "+leader+" FOR EACH ROW EXECUTE FUNCTION "+leader+"()",
		"ALTER TABLE "+leader+" ENABLE REPLICA TRIGGER "+name)
	steps.WriteString("IF " + relation(leader) + " IS NOT NULL THEN\n  ")
	steps.when("NOT EXISTS (SELECT FROM "+leader+")", insert)
	steps.WriteString("END IF;\n  ")
}

func (p postgres) addOutbox(steps *program) {
	outbox := p.b.outbox()
	sequence := pgsql.Name(p.b.schema) + "." + pgsql.Name(p.b.outboxName().Name+"_id_seq")
	steps.when(relation(outbox)+" IS NULL",
		"CREATE TABLE "+outbox+" (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, table_name text NOT NULL, old_row jsonb, new_row jsonb)")
	// The follower checks that ids still rise before it skips old ones. Its role is not known
	// here, and the sequence tells others no more than the server's statistics do.
	steps.when("has_sequence_privilege('public', "+relation(sequence)+", 'SELECT') IS NOT TRUE",
		"DO "+pgsql.Literal("BEGIN EXECUTE format('GRANT SELECT ON SEQUENCE %s TO PUBLIC', pg_get_serial_sequence("+pgsql.Literal(outbox)+", 'id')); END"))
	// The triggers of commit 81049aa shared one function, which had the outbox's name.
	steps.when("has_function_privilege('public', "+procedure(outbox)+", 'EXECUTE')",
		"REVOKE EXECUTE ON FUNCTION "+outbox+"() FROM PUBLIC")
	steps.letOwnersExecute(outbox, "SELECT tgrelid FROM pg_trigger WHERE tgfoid = "+procedure(outbox))
}

// letOwnersExecute grants a function to the owners of the partitioned ones among some tables. They
// need that to add a partition, which gets a copy of the trigger.
func (p *program) letOwnersExecute(function, tables string) {
	fmt.Fprintf(p, `statements := statements || ARRAY(
    SELECT format('GRANT EXECUTE ON FUNCTION %%s() TO %%s', %[1]s, relowner::regrole) FROM pg_class
    WHERE oid IN (%[2]s) AND relkind = 'p' AND (
      has_function_privilege(relowner, %[3]s, 'EXECUTE') AND NOT has_function_privilege('public', %[3]s, 'EXECUTE')) IS NOT TRUE);
  `, pgsql.Literal(function), tables, procedure(function))
}

func (p postgres) addFunction(steps *program, plan tablePlan) {
	name, body := p.function(plan.table), p.functionBody(plan)
	version := "-- Version " + digest(functionOptions, body)
	steps.when(fmt.Sprintf("NOT EXISTS (SELECT FROM pg_proc WHERE oid = %s AND strpos(prosrc, '%s') > 0)", procedure(name), version),
		"CREATE OR REPLACE FUNCTION "+name+"() "+functionOptions+" AS "+pgsql.Body(version+"\n"+body))
	steps.when("has_function_privilege('public', "+procedure(name)+", 'EXECUTE') IS NOT FALSE",
		"REVOKE EXECUTE ON FUNCTION "+name+"() FROM PUBLIC")

	steps.letOwnersExecute(name, relation(plan.Quoted(pgsql.Name)))

	// The function's owner need not be the outbox's, and has to insert into it.
	fmt.Fprintf(steps, `statements := statements || ARRAY(
    SELECT format('GRANT INSERT ON %%s TO %%s', oid::regclass, proowner::regrole) FROM (%[1]s) outbox
    WHERE NOT has_table_privilege(proowner, oid, 'INSERT')
    UNION ALL
    SELECT format('GRANT USAGE ON SCHEMA %%s TO %%s', relnamespace::regnamespace, proowner::regrole) FROM (%[1]s) outbox
    WHERE NOT has_schema_privilege(proowner, relnamespace, 'USAGE'));
  `, "SELECT c.oid, relnamespace, proowner FROM pg_class c, pg_proc p WHERE c.oid = "+relation(p.b.outbox())+" AND p.oid = "+procedure(name))
}

func (p postgres) addTriggers(steps *program, plan tablePlan) {
	args := append([]string{plan.String()}, plan.columns...)
	for _, m := range plan.Members {
		if !m.Inherited {
			p.addTrigger(steps, plan, m, p.rowTrigger(), "INSERT OR UPDATE OR DELETE ON "+m.Name+" FOR EACH ROW", args)
			p.addTrigger(steps, plan, m, p.truncateTrigger(), "TRUNCATE ON "+m.Name, args[:1])
		}
	}
}

// addTrigger has a trigger fire always, and so also for a restore and on a subscriber.
func (p postgres) addTrigger(steps *program, plan tablePlan, on member, name, events string, args []string) {
	literals := make([]string, len(args))
	for i, arg := range args {
		literals[i] = pgsql.Literal(arg)
	}
	function := p.function(plan.table)
	definition := fmt.Sprintf("TRIGGER %s AFTER %s EXECUTE FUNCTION %s(%s)", pgsql.Name(name), events, function, strings.Join(literals, ", "))
	statements := []string{"CREATE OR REPLACE " + definition}
	if p.version < 140000 {
		statements = []string{"DROP TRIGGER IF EXISTS " + pgsql.Name(name) + " ON " + on.Name, "CREATE " + definition}
	}
	statements = append(statements, "ALTER TABLE "+on.Name+" ENABLE ALWAYS TRIGGER "+pgsql.Name(name))

	family := fmt.Sprintf("SELECT %s UNION SELECT relid FROM pg_partition_tree(%[1]s)", relation(on.Name))
	fmt.Fprintf(steps, "relations := relations || ARRAY(%s)::oid[];\n  ", family)
	steps.when(fmt.Sprintf(`NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = %[1]s AND tgname = %[2]s
      AND tgfoid = %[3]s AND tgargs = decode('%[4]x', 'hex'))
    OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid IN (%[5]s) AND tgname = %[2]s AND tgenabled <> 'A')`,
		relation(on.Name), pgsql.Literal(name), procedure(function), strings.Join(args, "\x00")+"\x00", family),
		statements...)
}
