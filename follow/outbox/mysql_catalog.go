package outbox

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/source"
)

// A cascade is a foreign key by which a change of Parent reaches a table, at once or through
// others.
type cascade struct {
	Constraint         string
	Parent             source.TableName
	Columns            []string // They are Parent's.
	OnDelete, OnUpdate bool
}

var (
	mysqlKinds = map[string]source.Kind{
		"tinyint": source.Integer, "smallint": source.Integer, "mediumint": source.Integer, "int": source.Integer, "bigint": source.Integer, "bit": source.Integer,
		"decimal": source.Decimal, "date": source.Date, "uuid": source.UUID,
		"char": source.Text, "varchar": source.Text, "enum": source.Text, "tinytext": source.Text, "text": source.Text, "mediumtext": source.Text, "longtext": source.Text,
		"binary": source.Bytes, "varbinary": source.Bytes, "tinyblob": source.Bytes, "blob": source.Bytes, "mediumblob": source.Bytes, "longblob": source.Bytes,
	}
	// The other binary collations ignore spaces at the end.
	exactCollation = regexp.MustCompile(`_(nopad|0900)_bin$`)
	namedColumn    = regexp.MustCompile("(?:OLD|NEW)\\.`((?:[^`]|``)+)`")
)

// byTable holds catalogue rows under the key of the table that they are about.
type byTable[T any] map[source.TableName][]T

func (m *mysql) key(name source.TableName) source.TableName {
	if m.ignoresCase {
		return source.TableName{Schema: strings.ToLower(name.Schema), Name: strings.ToLower(name.Name)}
	}
	return name
}

// readByTable runs a query once for each schema among names. The query selects a table's name
// first. Each {schema} in it stands for the schema, and is followed by {tables} for its tables.
func readByTable[T any](ctx context.Context, m *mysql, q querier, names []source.TableName, query string, fields func(*T) []any) (byTable[T], error) {
	bySchema := make(map[string][]any)
	for _, name := range names {
		bySchema[name.Schema] = append(bySchema[name.Schema], name.Name)
	}
	type entry struct {
		table string
		value T
	}
	found := make(byTable[T])
	for schema, tables := range bySchema {
		var args []any
		for range strings.Count(query, "{schema}") {
			args = append(append(args, schema), tables...)
		}
		text := strings.NewReplacer("{schema}", "?", "{tables}", "(?"+strings.Repeat(", ?", len(tables)-1)+")").Replace(query)
		entries, err := collect(ctx, q, func(e *entry) []any { return append([]any{&e.table}, fields(&e.value)...) }, m.limited(text), args...)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			key := m.key(source.TableName{Schema: schema, Name: e.table})
			found[key] = append(found[key], e.value)
		}
	}
	return found, nil
}

func (m *mysql) describe(ctx context.Context, q querier, names []source.TableName) ([]*table, error) {
	names = slices.Clone(names)
	for i := range names {
		names[i].Schema = cmp.Or(names[i].Schema, m.b.schema)
	}
	tables, err := m.readColumns(ctx, q, names)
	if err != nil {
		return nil, err
	}
	existing := slices.DeleteFunc(slices.Clone(tables), func(t *table) bool { return t == nil })
	followed := slices.DeleteFunc(slices.Clone(existing), func(t *table) bool { return m.b.owns(t.TableName) })
	if err := m.readTriggers(ctx, q, followed); err != nil {
		return nil, err
	}
	if err := m.readForSetup(ctx, q, followed); err != nil {
		return nil, err
	}
	if m.b.settingUp {
		return tables, nil
	}
	return tables, m.readStorage(ctx, q, existing)
}

func (m *mysql) readColumns(ctx context.Context, q querier, names []source.TableName) ([]*table, error) {
	const query = `SELECT table_name, column_name, data_type, column_type, coalesce(collation_name, '') FROM information_schema.columns
		WHERE table_schema = {schema} AND table_name IN {tables} ORDER BY ordinal_position`
	type column struct {
		source.Column
		collation string
	}
	columns, err := readByTable(ctx, m, q, names, query, func(c *column) []any { return []any{&c.Name, &c.Type, &c.Version, &c.collation} })
	tables := make([]*table, len(names))
	for i, name := range names {
		if len(columns[m.key(name)]) == 0 {
			continue
		}
		t := &table{TableName: name}
		for _, c := range columns[m.key(name)] {
			c.Kind = cmp.Or(mysqlKinds[c.Type], source.Other)
			t.Columns = append(t.Columns, c.Column)
			if c.Kind != source.Bytes && !exactCollation.MatchString(c.collation) {
				t.inexact = append(t.inexact, c.Name)
			}
		}
		tables[i] = t
	}
	return tables, err
}

// readCascades returns the cascades into some tables and, in turn, into their parents. It also
// returns all the tables that it has looked at.
func (m *mysql) readCascades(ctx context.Context, q querier, children []source.TableName) (byTable[cascade], []source.TableName, error) {
	const query = `SELECT r.table_name, r.constraint_name, k.referenced_table_schema, k.referenced_table_name, k.referenced_column_name,
			r.delete_rule NOT IN ('RESTRICT', 'NO ACTION'), r.update_rule NOT IN ('RESTRICT', 'NO ACTION')
		FROM information_schema.referential_constraints r
		JOIN information_schema.key_column_usage k ON k.constraint_name = r.constraint_name AND k.table_name = r.table_name
		WHERE r.constraint_schema = {schema} AND r.table_name IN {tables} AND k.table_schema = {schema} AND k.table_name IN {tables}
			AND k.referenced_table_name IS NOT NULL
		ORDER BY r.constraint_name, k.ordinal_position`
	cascades := make(byTable[cascade])
	seen := slices.Clone(children)
	for len(children) > 0 {
		keys, err := readByTable(ctx, m, q, children, query, func(c *cascade) []any {
			c.Columns = make([]string, 1)
			return []any{&c.Constraint, &c.Parent.Schema, &c.Parent.Name, &c.Columns[0], &c.OnDelete, &c.OnUpdate}
		})
		if err != nil {
			return nil, nil, err
		}
		children = nil
		for child, columns := range keys {
			cascades[child] = joinColumns(columns)
			for _, c := range cascades[child] {
				if !slices.Contains(seen, c.Parent) {
					seen = append(seen, c.Parent)
					children = append(children, c.Parent)
				}
			}
		}
	}
	return cascades, seen, nil
}

// joinColumns takes an entry for each column of a table's foreign keys, and returns the cascades.
func joinColumns(columns []cascade) (cascades []cascade) {
	for _, c := range columns {
		if last := len(cascades) - 1; last >= 0 && cascades[last].Constraint == c.Constraint {
			cascades[last].Columns = append(cascades[last].Columns, c.Columns...)
		} else if c.OnDelete || c.OnUpdate {
			cascades = append(cascades, c)
		}
	}
	return cascades
}

// readTriggers fills in the cascades of tables, and all that describes their triggers.
func (m *mysql) readTriggers(ctx context.Context, q querier, tables []*table) error {
	cascades, involved, err := m.readCascades(ctx, q, tableNames(tables))
	if err != nil {
		return err
	}
	query := `SELECT event_object_table, trigger_name, CAST(created AS char), action_statement, definer FROM information_schema.triggers
		WHERE event_object_schema = {schema} AND event_object_table IN {tables} AND trigger_name LIKE '` + m.b.name + `_%' ORDER BY trigger_name`
	triggers, err := readByTable(ctx, m, q, involved, query, func(g *trigger) []any { return []any{&g.Name, &g.Version, &g.Body, &g.definer} })
	if err != nil {
		return err
	}
	var definers []string
	for _, t := range tables {
		// The list grows as the loop finds the parents of the tables in it.
		for i, sources := 0, []source.TableName{t.TableName}; i < len(sources); i++ {
			for _, g := range triggers[m.key(sources[i])] {
				g.Table = sources[i].String()
				t.Triggers = append(t.Triggers, g)
				definers = append(definers, g.definer)
			}
			for _, c := range cascades[m.key(sources[i])] {
				t.Cascades = append(t.Cascades, c)
				if !slices.Contains(sources, c.Parent) {
					sources = append(sources, c.Parent)
				}
			}
		}
	}
	dropped, err := m.missingAccounts(ctx, q, definers)
	for _, t := range tables {
		m.interpret(t, dropped)
	}
	return err
}

// missingAccounts returns those of accounts that do not exist, as far as this user can tell.
func (m *mysql) missingAccounts(ctx context.Context, q querier, accounts []string) ([]string, error) {
	if m.accountsHidden || len(accounts) == 0 {
		return nil, nil
	}
	existing, err := collect(ctx, q, itself[string], "SELECT CONCAT(user, '@', host) FROM mysql.user")
	if err != nil && denial.MatchString(err.Error()) {
		m.accountsHidden = true
		return nil, nil
	}
	return slices.DeleteFunc(accounts, func(account string) bool { return slices.Contains(existing, account) }), err
}

// interpret fills in the unexported fields that describe t's triggers.
func (m *mysql) interpret(t *table, droppedAccounts []string) {
	for _, want := range m.neededTriggers(t) {
		subject := fmt.Sprintf("the %s trigger on %s%s", want.event, want.on.Quoted(backticks), want.purpose())
		g := t.trigger(want)
		if g == nil {
			t.fault = cmp.Or(t.fault, subject+" is missing, or this user lacks the TRIGGER right to see it")
			continue
		}
		if slices.Contains(droppedAccounts, g.definer) {
			t.fault = cmp.Or(t.fault, fmt.Sprintf("%s runs as %s, who does not exist, so the table cannot be written", subject, g.definer))
		} else {
			t.definer = g.definer
		}
		if want.cascade != nil || want.event == "UPDATE" { // These name columns that they do not record.
			continue
		}
		t.outdated = t.outdated || !strings.Contains(g.Body, versionVariable)
		t.recorded = nil
		for _, match := range namedColumn.FindAllStringSubmatch(g.Body, -1) {
			column := strings.ReplaceAll(match[1], "``", "`")
			t.recorded = append(t.recorded, column)
			if t.outdated && !slices.ContainsFunc(t.Columns, func(c source.Column) bool { return strings.EqualFold(c.Name, column) }) {
				t.fault = cmp.Or(t.fault, fmt.Sprintf("%s names column %s, which is gone, so the table cannot be written", subject, backticks(column)))
			}
		}
	}
}

// trigger returns the one of t's triggers that is want, or nil.
func (t *table) trigger(want mysqlTrigger) *trigger {
	i := slices.IndexFunc(t.Triggers, func(g trigger) bool { return g.Name == want.name && g.Table == want.on.String() })
	if i < 0 {
		return nil
	}
	return &t.Triggers[i]
}

// readForSetup reads what only a script needs. A follower does so for tables whose triggers it
// has to give the SQL for.
func (m *mysql) readForSetup(ctx context.Context, q querier, tables []*table) error {
	tables = slices.DeleteFunc(slices.Clone(tables), func(t *table) bool { return !m.b.settingUp && t.fault == "" })
	const indexes = `SELECT table_name, column_name FROM information_schema.statistics
		WHERE table_schema = {schema} AND table_name IN {tables} AND index_type IN ('BTREE', 'HASH') AND column_name IS NOT NULL`
	indexed, err := readByTable(ctx, m, q, tableNames(tables), indexes, itself[string])
	if err != nil {
		return err
	}
	for _, t := range tables {
		t.indexed = indexed[m.key(t.TableName)]
	}
	return m.readStrayTriggers(ctx, q, tables)
}

// readStrayTriggers finds the triggers that a table needs and that are on another table, which
// took them along when it was renamed.
func (m *mysql) readStrayTriggers(ctx context.Context, q querier, tables []*table) (err error) {
	const query = "SELECT trigger_name, event_object_table FROM information_schema.triggers WHERE event_object_schema = ?"
	bySchema := make(map[string][]trigger)
	for _, t := range tables {
		for _, want := range m.neededTriggers(t) {
			if t.trigger(want) != nil {
				continue
			}
			all, known := bySchema[want.on.Schema]
			if !known {
				all, err = collect(ctx, q, func(g *trigger) []any { return []any{&g.Name, &g.Table} }, m.limited(query), want.on.Schema)
				if err != nil {
					return err
				}
				bySchema[want.on.Schema] = all
			}
			if slices.ContainsFunc(all, func(g trigger) bool { return g.Name == want.name && g.Table != want.on.Name }) {
				t.strayTriggers = append(t.strayTriggers, want.name)
			}
		}
	}
	return nil
}

func tableNames(tables []*table) []source.TableName {
	names := make([]source.TableName, len(tables))
	for i, t := range tables {
		names[i] = t.TableName
	}
	return names
}
