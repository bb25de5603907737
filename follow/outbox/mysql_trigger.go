package outbox

import (
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/follow/internal/mysqlsql"
	"github.com/corral/corral/follow/internal/source"
)

// triggerBody is the template of a trigger. The database stores it with its digest, so any edit
// makes the next set-up replace every trigger.
//
// The values are computed before the INSERT, in a block that ignores errors. A column that was
// dropped or renamed then leaves its variable NULL, and the application's write goes on. Error 1146
// means that the outbox is gone, which the follower reports.
const triggerBody = `BEGIN
  DECLARE %s LONGTEXT CHARACTER SET utf8mb4;
  DECLARE CONTINUE HANDLER FOR 1146 BEGIN END;
  BEGIN
    DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END;%s
  END;
  IF %s THEN
    INSERT INTO %s (table_name, old_row, new_row) VALUES (%s, %s, %s);
  END IF;
END`

// versionVariable begins the name of a variable that ends in the digest of the trigger's text. The
// digest is needed because the server does not store the text exactly. Legacy triggers have no such
// variable.
const versionVariable = "corral_version_"

// A mysqlTrigger is a trigger that a followed table needs, on itself or on the parent of a cascade.
type mysqlTrigger struct {
	name    string
	on      source.TableName
	event   string
	cascade *cascade // cascade is nil for a trigger on the followed table itself.
}

// neededTriggers returns t's triggers for INSERT, UPDATE and DELETE, and then those for cascades.
func (m *mysql) neededTriggers(t *table) (all []mysqlTrigger) {
	add := func(on source.TableName, event string, c *cascade) {
		g := mysqlTrigger{on: on, event: event, cascade: c}
		// Every release must find the triggers by these names, so the hash's input must not change.
		g.name = fmt.Sprintf("%s_%016x", m.store.name, xxhash.Sum64(fmt.Appendf(nil, "%q %q %s %q", t.TableName, on, event, g.purpose())))
		all = append(all, g)
	}
	for _, event := range []string{"INSERT", "UPDATE", "DELETE"} {
		add(t.TableName, event, nil)
	}
	for _, c := range t.Cascades {
		if c.OnDelete {
			add(c.Parent, "DELETE", &c)
		}
		if c.OnUpdate {
			add(c.Parent, "UPDATE", &c)
		}
	}
	return all
}

// purpose describes a cascade's trigger in errors. It also feeds the trigger's name, so the text
// must not change.
func (g mysqlTrigger) purpose() string {
	if g.cascade == nil {
		return ""
	}
	return ", for the cascade of " + mysqlsql.Name(g.cascade.Constraint)
}

// variables collects a trigger's local variables, and the statements that set them.
type variables struct {
	names      []string
	statements strings.Builder
}

// set adds a variable and returns its name. The variable gets the value of expression, or NULL if
// evaluating that fails.
func (v *variables) set(expression string) string {
	name := fmt.Sprint("part_", len(v.names)+1)
	v.names = append(v.names, name)
	fmt.Fprintf(&v.statements, "\n    SET %s = %s;", name, expression)
	return name
}

// merge returns an expression that merges JSON objects into one, and skips any that fails.
func (v *variables) merge(objects []string) string {
	if len(objects) == 0 {
		return "'{}'"
	}
	parts := make([]string, len(objects))
	for i, object := range objects {
		parts[i] = "COALESCE(" + v.set(object) + ", '{}')"
	}
	return "COALESCE(" + v.set("JSON_MERGE_PRESERVE('{}', "+strings.Join(parts, ", ")+")") + ", '{}')"
}

// body returns a trigger's text and the name of its version variable.
func (m *mysql) body(g mysqlTrigger, plan tablePlan) (text, version string) {
	var v variables
	condition := "TRUE"
	before := "NULL"
	after := "NULL"
	switch {
	case g.cascade == nil && g.event == "INSERT":
		after = v.merge(columnObjects(plan, "NEW"))
	case g.cascade == nil && g.event == "DELETE":
		before = v.merge(columnObjects(plan, "OLD"))
	case g.cascade == nil:
		before = v.merge(columnObjects(plan, "OLD"))
		after = v.merge(append(columnObjects(plan, "NEW"), mysqlChanges(plan.table)))
	// A cascade fires none of the followed table's triggers. So the parent's trigger writes a row
	// with no contents, which means that any row may have changed.
	case g.event == "UPDATE":
		same := make([]string, len(g.cascade.Columns))
		for i, column := range g.cascade.Columns {
			same[i] = fmt.Sprintf("CAST(OLD.%s AS BINARY) <=> CAST(NEW.%[1]s AS BINARY)", mysqlsql.Name(column))
		}
		condition = "NOT (" + v.set(strings.Join(same, " AND ")) + " <=> '1')"
	}

	outbox := m.store.outbox()
	if g.on.Schema == m.store.schema { // A trigger's own schema is the default in its body.
		outbox = m.relativeName(m.store.outboxName())
	}
	format := func(names []string) string {
		return fmt.Sprintf(triggerBody, strings.Join(names, ", "), v.statements.String(),
			condition, outbox, mysqlLiteral(plan.String()), before, after)
	}
	version = versionVariable + digest(format(v.names))
	return format(append([]string{version}, v.names...)), version
}

// columnObjects returns an expression for each column that plan records, as a JSON object.
func columnObjects(plan tablePlan, row string) (objects []string) {
	for _, name := range plan.columns {
		c := plan.column(name)
		value := row + "." + mysqlsql.Name(name)
		switch {
		case c.Kind == source.Bytes:
			value = "CONCAT(CHAR(92 USING utf8mb4), 'x', LOWER(HEX(" + value + ")))"
		case c.Kind == source.Integer: // Adding 0 turns BIT into a number, and drops ZEROFILL's zeros.
			value += " + 0"
		case c.Kind == source.Decimal:
			value = "CONVERT(" + value + " + 0 USING utf8mb4)"
		case c.Type == "timestamp": // A plain conversion would use the writer's time zone, not UTC.
			value = "CONVERT(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP(" + value + ") SECOND USING utf8mb4)"
		case c.Type == "longtext": // This may be MariaDB's JSON, which would be embedded, not quoted.
			value = "SUBSTRING(CONVERT(" + value + " USING utf8mb4), 1)"
		default:
			value = "CONVERT(" + value + " USING utf8mb4)"
		}
		objects = append(objects, "JSON_OBJECT("+mysqlLiteral(name)+", "+value+")")
	}
	return objects
}

// mysqlChanges returns an expression for the changesField, as a JSON object.
func mysqlChanges(t *table) string {
	flags := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		var same string
		switch {
		case c.Kind == source.Integer || c.Kind == source.Decimal || c.Type == "float" || c.Type == "double":
			same = "OLD.%[1]s <=> NEW.%[1]s"
		case c.Type == "timestamp": // Two instants have the same local time when the clocks go back.
			same = "UNIX_TIMESTAMP(OLD.%[1]s) <=> UNIX_TIMESTAMP(NEW.%[1]s)"
		default: // A collation may ignore a change. A cast gives NULL for a value that is too large.
			same = "OLD.%[1]s IS NULL AND NEW.%[1]s IS NULL OR CAST(OLD.%[1]s AS BINARY) = CAST(NEW.%[1]s AS BINARY)"
		}
		flags[i] = fmt.Sprintf("\n      IF(%s, '%s', '%s')", fmt.Sprintf(same, mysqlsql.Name(c.Name)), flagSame, flagChanged)
	}
	// MariaDB can take an empty literal for NULL, so the field's name is computed.
	return fmt.Sprintf("JSON_OBJECT(SPACE(0), CONCAT('%s:',%s))", t.layout(), strings.Join(flags, ","))
}
