package outbox

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/mysqlsql"
	"github.com/corral/corral/follow/internal/source"
)

// A cascade is a foreign key through which a change to Parent changes a followed table, directly or
// through other tables. MySQL fires no trigger for the rows that a cascade changes.
type cascade struct {
	Constraint         string
	Parent             source.TableName
	Columns            []string // Columns lists the referenced columns of Parent.
	OnDelete, OnUpdate bool
}

// namedColumn matches each column that a trigger's body reads.
var namedColumn = regexp.MustCompile("(?:OLD|NEW)\\.`((?:[^`]|``)+)`")

// byTable groups catalogue rows by their table. Its keys come from mysql.key.
type byTable[T any] map[source.TableName][]T

// key returns a table's name in the form in which the server compares it.
func (m *mysql) key(name source.TableName) source.TableName {
	if m.ignoresCase {
		return mysqlsql.Lower(name)
	}
	return name
}

// readByTable runs a query once for each schema in names, and groups the rows by table. The query's
// first column must be a table's name, and the others are scanned into fields. Each {schema} in the
// query stands for the schema, and must be followed by {tables}, which stands for that schema's
// tables.
func readByTable[T any](
	ctx context.Context, m *mysql, q querier, names []source.TableName, query string, fields func(*T) []any,
) (byTable[T], error) {
	bySchema := make(map[string][]any)
	for _, name := range names {
		bySchema[name.Schema] = append(bySchema[name.Schema], name.Name)
	}

	type tableRow struct {
		table string
		value T
	}
	rowFields := func(r *tableRow) []any { return append([]any{&r.table}, fields(&r.value)...) }
	found := make(byTable[T])
	for schema, tables := range bySchema {
		var args []any
		for range strings.Count(query, "{schema}") {
			args = append(append(args, schema), tables...)
		}
		text := strings.NewReplacer("{schema}", "?", "{tables}", "(?"+strings.Repeat(", ?", len(tables)-1)+")").Replace(query)
		rows, err := collect(ctx, q, rowFields, m.withTimeout(text), args...)
		if err != nil {
			return nil, err
		}
		for _, r := range rows {
			key := m.key(source.TableName{Schema: schema, Name: r.table})
			found[key] = append(found[key], r.value)
		}
	}
	return found, nil
}

func (m *mysql) describe(ctx context.Context, q querier, names []source.TableName) ([]*table, error) {
	names = slices.Clone(names)
	for i := range names {
		names[i].Schema = cmp.Or(names[i].Schema, m.store.schema)
	}
	tables, err := m.readColumns(ctx, q, names)
	if err != nil {
		return nil, err
	}

	existing := slices.DeleteFunc(slices.Clone(tables), func(t *table) bool { return t == nil })
	followed := slices.DeleteFunc(slices.Clone(existing), func(t *table) bool { return m.store.owns(t.TableName) })
	if err := m.readTriggers(ctx, q, followed); err != nil {
		return nil, err
	}
	if err := m.readForSetup(ctx, q, followed); err != nil {
		return nil, err
	}
	if m.store.settingUp { // Only a follower needs Storage.
		return tables, nil
	}
	return tables, m.readStorage(ctx, q, existing)
}

// readColumns returns a table with its columns for each name, or nil where none exists.
func (m *mysql) readColumns(ctx context.Context, q querier, names []source.TableName) ([]*table, error) {
	const query = `SELECT table_name, column_name, data_type, column_type, coalesce(collation_name, '')
		FROM information_schema.columns
		WHERE table_schema = {schema} AND table_name IN {tables} ORDER BY ordinal_position`
	type column struct {
		source.Column
		collation string
	}
	fields := func(c *column) []any { return []any{&c.Name, &c.Type, &c.Version, &c.collation} }
	columns, err := readByTable(ctx, m, q, names, query, fields)
	tables := make([]*table, len(names))
	for i, name := range names {
		if len(columns[m.key(name)]) == 0 {
			continue
		}
		t := &table{TableName: name}
		for _, c := range columns[m.key(name)] {
			c.Kind = mysqlsql.Kind(c.Type)
			t.Columns = append(t.Columns, c.Column)
			if mysqlsql.IsInexact(c.Kind, c.collation) {
				t.inexact = append(t.inexact, c.Name)
			}
		}
		tables[i] = t
	}
	return tables, err
}

// readCascades returns the cascades that can change children, directly or through other tables. It
// also returns children together with all the tables that those cascades start from.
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

// joinColumns merges the rows of a table's foreign keys, one for each column, into cascades. It
// drops the foreign keys that cascade nothing.
func joinColumns(columns []cascade) (cascades []cascade) {
	for _, c := range columns {
		last := len(cascades) - 1
		if last >= 0 && cascades[last].Constraint == c.Constraint {
			cascades[last].Columns = append(cascades[last].Columns, c.Columns...)
		} else if c.OnDelete || c.OnUpdate {
			cascades = append(cascades, c)
		}
	}
	return cascades
}

// readTriggers fills in each table's Cascades, its Triggers, and the fields that describe them.
func (m *mysql) readTriggers(ctx context.Context, q querier, tables []*table) error {
	cascades, involved, err := m.readCascades(ctx, q, tableNames(tables))
	if err != nil {
		return err
	}
	query := `SELECT event_object_table, trigger_name, CAST(created AS char), action_statement, definer
		FROM information_schema.triggers WHERE event_object_schema = {schema} AND event_object_table IN {tables}
			AND trigger_name LIKE '` + m.store.name + `_%' ORDER BY trigger_name`
	fields := func(g *trigger) []any { return []any{&g.Name, &g.Version, &g.Body, &g.definer} }
	triggers, err := readByTable(ctx, m, q, involved, query, fields)
	if err != nil {
		return err
	}

	var definers []string
	for _, t := range tables {
		// origins has the tables whose changes reach t. It grows as the loop finds their parents.
		origins := []source.TableName{t.TableName}
		for i := 0; i < len(origins); i++ {
			for _, g := range triggers[m.key(origins[i])] {
				g.Table = origins[i].String()
				t.Triggers = append(t.Triggers, g)
				definers = append(definers, g.definer)
			}
			for _, c := range cascades[m.key(origins[i])] {
				t.Cascades = append(t.Cascades, c)
				if !slices.Contains(origins, c.Parent) {
					origins = append(origins, c.Parent)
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

// missingAccounts returns the accounts that do not exist, or none if the user may not list them.
func (m *mysql) missingAccounts(ctx context.Context, q querier, accounts []string) ([]string, error) {
	if m.accountsHidden || len(accounts) == 0 {
		return nil, nil
	}
	existing, err := collect(ctx, q, oneColumn[string], "SELECT CONCAT(user, '@', host) FROM mysql.user")
	if err != nil && accessDenied.MatchString(err.Error()) {
		m.accountsHidden = true
		return nil, nil
	}
	return slices.DeleteFunc(accounts, func(account string) bool { return slices.Contains(existing, account) }), err
}

// interpret checks t's triggers, and fills in the unexported fields that describe them.
func (m *mysql) interpret(t *table, droppedAccounts []string) {
	for _, want := range m.neededTriggers(t) {
		subject := fmt.Sprintf("the %s trigger on %s%s", want.event, want.on.Quoted(mysqlsql.Name), want.purpose())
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

		// Cascade and UPDATE triggers also read columns that they do not record.
		if want.cascade != nil || want.event == "UPDATE" {
			continue
		}
		t.legacy = t.legacy || !strings.Contains(g.Body, versionVariable)
		t.recorded = nil
		for _, match := range namedColumn.FindAllStringSubmatch(g.Body, -1) {
			column := strings.ReplaceAll(match[1], "``", "`")
			t.recorded = append(t.recorded, column)
			exists := slices.ContainsFunc(t.Columns, func(c source.Column) bool { return strings.EqualFold(c.Name, column) })
			if t.legacy && !exists { // Only legacy triggers fail on a missing column.
				t.fault = cmp.Or(t.fault,
					fmt.Sprintf("%s names column %s, which is gone, so the table cannot be written", subject, mysqlsql.Name(column)))
			}
		}
	}
}

// trigger returns the existing trigger that has want's name and table, or nil.
func (t *table) trigger(want mysqlTrigger) *trigger {
	i := slices.IndexFunc(t.Triggers, func(g trigger) bool { return g.Name == want.name && g.Table == want.on.String() })
	if i < 0 {
		return nil
	}
	return &t.Triggers[i]
}

// readForSetup fills in the fields that only script needs: indexed and strayTriggers. For a
// follower it reads only the tables that have a fault, whose errors need a script.
func (m *mysql) readForSetup(ctx context.Context, q querier, tables []*table) error {
	tables = slices.DeleteFunc(slices.Clone(tables), func(t *table) bool { return !m.store.settingUp && t.fault == "" })
	const indexes = `SELECT table_name, column_name FROM information_schema.statistics
		WHERE table_schema = {schema} AND table_name IN {tables} AND index_type IN ('BTREE', 'HASH') AND column_name IS NOT NULL`
	indexed, err := readByTable(ctx, m, q, tableNames(tables), indexes, oneColumn[string])
	if err != nil {
		return err
	}
	for _, t := range tables {
		t.indexed = indexed[m.key(t.TableName)]
	}
	return m.readStrayTriggers(ctx, q, tables)
}

// readStrayTriggers finds the triggers that a table needs and whose names are in use on another
// table. That happens because a renamed table keeps its triggers.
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
				all, err = collect(ctx, q, func(g *trigger) []any { return []any{&g.Name, &g.Table} }, m.withTimeout(query), want.on.Schema)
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
