package outbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/internal/feed"
)

type mysql struct {
	b     *box
	maria bool
}

func backticks(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// mysqlText quotes text, whatever sql_mode and the connection's character set are.
func mysqlText(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '\'' || r == '\\' }) {
		return fmt.Sprintf("CONVERT(X'%x' USING utf8mb4)", text)
	}
	return "'" + text + "'"
}

func (mysql) spelling() feed.Spelling {
	return feed.Spelling{Quote: backticks, Retype: func(column string, to feed.Kind) string {
		name := map[feed.Kind]string{feed.Integer: "bigint", feed.Text: "varchar(255)", feed.UUID: "binary(16)", feed.Bool: "boolean"}[to]
		return "MODIFY " + column + " " + name
	}}
}

func (mysql) nowMillis() string {
	return "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000"
}

// deleteFrom forces the index, as a scan of a small table would wait for every open writer's row.
func (mysql) deleteFrom(table string) string {
	return fmt.Sprintf("DELETE %s FROM %[1]s FORCE INDEX (PRIMARY)", table)
}

func (m mysql) create() []string {
	const options = " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"
	id := "AUTO_INCREMENT"
	if m.maria { // there that locks the outbox until each writer's statement ends
		id = "DEFAULT (UUID_SHORT() & 9223372036854775807)"
	}
	return append(m.b.createLeader(options),
		"CREATE TABLE IF NOT EXISTS "+m.b.outbox()+" (id bigint "+id+" PRIMARY KEY, table_name varchar(255) NOT NULL, old_row longtext, new_row longtext)"+options)
}

// A plannedTrigger is one that a table needs, on itself or on a table that it cascades from.
type plannedTrigger struct {
	on     feed.TableName
	event  string
	name   string
	values string // of its INSERT, from the table's name on
	why    string
}

func (m mysql) plan(t *table, columns []string) (all []plannedTrigger) {
	add := func(on feed.TableName, event, rest, why string) {
		name := fmt.Sprintf("%s_%016x", m.b.name, xxhash.Sum64(fmt.Appendf(nil, "%q %q %s %q", t.TableName, on, event, why)))
		all = append(all, plannedTrigger{on, event, name, "SELECT " + mysqlText(t.String()) + ", " + rest, why})
	}
	before, after := m.object(t, "OLD", columns), m.object(t, "NEW", columns)
	add(t.TableName, "INSERT", "NULL, "+after, "")
	add(t.TableName, "UPDATE", before+", "+after, "")
	add(t.TableName, "DELETE", before+", NULL", "")
	for _, c := range t.Cascades { // these fire none of the above, so they count as a change of any row
		why := ", for the cascade of " + backticks(c.Constraint)
		if c.OnDelete {
			add(c.Parent, "DELETE", "NULL, NULL", why)
		}
		if c.OnUpdate {
			var same []string
			for _, column := range c.Columns {
				same = append(same, fmt.Sprintf("CAST(OLD.%s AS BINARY) <=> CAST(NEW.%[1]s AS BINARY)", backticks(column)))
			}
			add(c.Parent, "UPDATE", "NULL, NULL FROM DUAL WHERE NOT ("+strings.Join(same, " AND ")+")", why)
		}
	}
	return all
}

// object returns an expression for a row, as JSON.
func (mysql) object(t *table, row string, columns []string) string {
	var pairs []string
	for _, c := range t.Columns {
		if !slices.Contains(columns, c.Name) && (len(columns) > 0 || slices.Contains(t.large, c.Name)) {
			continue
		}
		value := row + "." + backticks(c.Name)
		switch {
		case c.Kind == feed.Bytes:
			value = fmt.Sprintf("CONCAT(%s, LOWER(HEX(%s)))", mysqlText(`\x`), value)
		case c.Type == "bit":
			value += " + 0"
		case c.Kind != feed.Integer:
			value = "CONVERT(" + value + " USING utf8mb4)"
		}
		pairs = append(pairs, mysqlText(c.Name), value)
	}
	return "JSON_OBJECT(" + strings.Join(pairs, ", ") + ")"
}

func (m mysql) createTriggers(t *table, columns []string) (statements []string) {
	for _, g := range m.plan(t, columns) {
		name := feed.TableName{Schema: g.on.Schema, Name: g.name}.Quoted(backticks)
		statements = append(statements, "DROP TRIGGER IF EXISTS "+name,
			fmt.Sprintf("CREATE TRIGGER %s AFTER %s ON %s FOR EACH ROW INSERT INTO %s (table_name, old_row, new_row) %s",
				name, g.event, g.on.Quoted(backticks), m.b.outbox(), g.values))
	}
	return statements
}

func (m mysql) checkTriggers(t *table) string {
	for _, want := range m.plan(t, nil) {
		if !slices.ContainsFunc(t.Triggers, func(g trigger) bool { return g.Name == want.name && g.Table == want.on.String() }) {
			return fmt.Sprintf("the %s trigger on %s%s is missing, or this user lacks the TRIGGER right to see it", want.event, want.on.Quoted(backticks), want.why)
		}
	}
	return ""
}

func (m mysql) records(t *table, column string) bool {
	update := m.plan(t, nil)[1].name
	return slices.ContainsFunc(t.Triggers, func(g trigger) bool { return g.Name == update && strings.Contains(g.Body, "OLD."+backticks(column)) })
}

func (mysql) grantee(user string) string {
	at := strings.LastIndexByte(user, '@')
	return backticks(user[:max(at, 0)]) + "@" + backticks(user[at+1:])
}
