package outbox

import (
	"context"
	"fmt"
	"strings"

	"github.com/corral/corral/follow/internal/pgsql"
)

func (p postgres) rowTrigger() string      { return p.store.name + "_outbox" }
func (p postgres) truncateTrigger() string { return p.store.name + "_outbox_truncate" }

// permittedPlans checks nothing, because a set-up that fails changes nothing and names the cause.
func (postgres) permittedPlans(_ context.Context, _ querier, plans []tablePlan) ([]tablePlan, error) {
	return plans, nil
}

// A program builds the plan for pgsql.Setup. The plan decides what is missing only when it runs, so
// the same text can run again, or on several instances at once.
type program struct{ strings.Builder }

// when adds statements that run only if condition holds before the set-up has changed anything.
func (p *program) when(condition string, statements ...string) {
	fmt.Fprintf(p, "IF %s THEN\n", condition)
	for _, statement := range statements {
		quote := pgsql.Literal
		if strings.ContainsAny(statement, "'\n") {
			quote = pgsql.DollarQuote
		}
		fmt.Fprintf(p, "    statements := array_append(statements, %s);\n", quote(statement))
	}
	p.WriteString("  END IF;\n  ")
}

// relation and procedure return an expression for an object's OID, or for NULL if it is missing.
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
	leader := p.store.leader()
	// ON CONFLICT would fail under REPEATABLE READ if another set-up had just added the row.
	insert := "DO " + pgsql.Literal("BEGIN INSERT INTO "+leader+" "+firstLease+"; EXCEPTION WHEN unique_violation THEN NULL; END")
	// If this database becomes a logical subscriber, the publisher's lease must replace its own.
	// Otherwise the subscription would stop at the duplicate primary key.
	replace := "BEGIN DELETE FROM " + leader + " WHERE id = NEW.id; RETURN NEW; END"
	name := pgsql.Name(p.store.leaderName().Name)
	steps.when(relation(leader)+" IS NULL",
		p.store.createLeader(),
		insert,
		"CREATE OR REPLACE FUNCTION "+leader+"() RETURNS trigger LANGUAGE plpgsql AS "+pgsql.Literal(replace),
		"REVOKE EXECUTE ON FUNCTION "+leader+"() FROM PUBLIC",
		"CREATE TRIGGER "+name+" BEFORE INSERT ON "+leader+" FOR EACH ROW EXECUTE FUNCTION "+leader+"()",
		"ALTER TABLE "+leader+" ENABLE REPLICA TRIGGER "+name)
	steps.WriteString("IF " + relation(leader) + " IS NOT NULL THEN\n  ")
	steps.when("NOT EXISTS (SELECT FROM "+leader+")", insert)
	steps.WriteString("END IF;\n  ")
}

// addOutbox creates the outbox table, and sets the privileges on its sequence and legacy function.
func (p postgres) addOutbox(steps *program) {
	outbox := p.store.outbox()
	sequence := pgsql.Name(p.store.schema) + "." + pgsql.Name(p.store.outboxName().Name+"_id_seq")
	steps.when(relation(outbox)+" IS NULL",
		"CREATE TABLE "+outbox+" (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "+
			"table_name text NOT NULL, old_row jsonb, new_row jsonb)")
	// The follower reads the sequence to check that IDs still rise. Its role is unknown here, so
	// PUBLIC gets the privilege, which reveals no more than the server's statistics do.
	steps.when("has_sequence_privilege('public', "+relation(sequence)+", 'SELECT') IS NOT TRUE",
		"DO "+pgsql.Literal("BEGIN EXECUTE format('GRANT SELECT ON SEQUENCE %s TO PUBLIC', "+
			"pg_get_serial_sequence("+pgsql.Literal(outbox)+", 'id')); END"))
	// Legacy triggers share one function, which has the outbox's name.
	steps.when("has_function_privilege('public', "+procedure(outbox)+", 'EXECUTE')",
		"REVOKE EXECUTE ON FUNCTION "+outbox+"() FROM PUBLIC")
	steps.letOwnersExecute(outbox, "SELECT tgrelid FROM pg_trigger WHERE tgfoid = "+procedure(outbox))
}

// letOwnersExecute grants EXECUTE on a function to the owner of each partitioned table among
// tables, which is SQL for their OIDs. An owner needs that to add a partition, which gets a copy of
// the trigger.
func (p *program) letOwnersExecute(function, tables string) {
	fmt.Fprintf(p, `statements := statements || ARRAY(
    SELECT format('GRANT EXECUTE ON FUNCTION %%s() TO %%s', %[1]s, relowner::regrole) FROM pg_class
    WHERE oid IN (%[2]s) AND relkind = 'p' AND (
      has_function_privilege(relowner, %[3]s, 'EXECUTE') AND NOT has_function_privilege('public', %[3]s, 'EXECUTE')) IS NOT TRUE);
  `, pgsql.Literal(function), tables, procedure(function))
}

// addFunction creates or updates a table's trigger function, and sets its privileges. A digest in
// the function's text shows whether it is up to date.
func (p postgres) addFunction(steps *program, plan tablePlan) {
	name, body := p.function(plan.table), p.functionBody(plan)
	version := "-- Version " + digest(functionOptions, body)
	steps.when(fmt.Sprintf("NOT EXISTS (SELECT FROM pg_proc WHERE oid = %s AND strpos(prosrc, '%s') > 0)", procedure(name), version),
		"CREATE OR REPLACE FUNCTION "+name+"() "+functionOptions+" AS "+pgsql.DollarQuote(version+"\n"+body))
	steps.when("has_function_privilege('public', "+procedure(name)+", 'EXECUTE') IS NOT FALSE",
		"REVOKE EXECUTE ON FUNCTION "+name+"() FROM PUBLIC")

	steps.letOwnersExecute(name, relation(plan.Quoted(pgsql.Name)))

	// The function's owner must be able to insert into the outbox, which another role may own.
	fmt.Fprintf(steps, `statements := statements || ARRAY(
    SELECT format('GRANT INSERT ON %%s TO %%s', oid::regclass, proowner::regrole) FROM (%[1]s) outbox
    WHERE NOT has_table_privilege(proowner, oid, 'INSERT')
    UNION ALL
    SELECT format('GRANT USAGE ON SCHEMA %%s TO %%s', relnamespace::regnamespace, proowner::regrole) FROM (%[1]s) outbox
    WHERE NOT has_schema_privilege(proowner, relnamespace, 'USAGE'));
  `, "SELECT c.oid, relnamespace, proowner FROM pg_class c, pg_proc p "+
		"WHERE c.oid = "+relation(p.store.outbox())+" AND p.oid = "+procedure(name))
}

// addTriggers creates the row and TRUNCATE triggers of each member that does not inherit them.
func (p postgres) addTriggers(steps *program, plan tablePlan) {
	args := append([]string{plan.String()}, plan.columns...)
	for _, m := range plan.Members {
		if !m.Inherited {
			p.addTrigger(steps, plan, m, p.rowTrigger(), "INSERT OR UPDATE OR DELETE ON "+m.Name+" FOR EACH ROW", args)
			p.addTrigger(steps, plan, m, p.truncateTrigger(), "TRUNCATE ON "+m.Name, args[:1])
		}
	}
}

// addTrigger creates one trigger, unless it is already right. The trigger is enabled ALWAYS, so
// that it also fires during a restore and on a logical subscriber.
func (p postgres) addTrigger(steps *program, plan tablePlan, on member, name, events string, args []string) {
	literals := make([]string, len(args))
	for i, arg := range args {
		literals[i] = pgsql.Literal(arg)
	}
	function := p.function(plan.table)
	definition := fmt.Sprintf("TRIGGER %s AFTER %s EXECUTE FUNCTION %s(%s)",
		pgsql.Name(name), events, function, strings.Join(literals, ", "))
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
