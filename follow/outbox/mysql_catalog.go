package outbox

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/corral/corral/internal/feed"
)

// A cascade is a foreign key by which a change of Parent reaches a table, at once or through others.
type cascade struct {
	Constraint         string
	Parent             feed.TableName
	Columns            []string // of Parent
	OnDelete, OnUpdate bool
}

var (
	mysqlKinds = map[string]feed.Kind{
		"tinyint": feed.Integer, "smallint": feed.Integer, "mediumint": feed.Integer, "int": feed.Integer, "bigint": feed.Integer, "bit": feed.Integer,
		"decimal": feed.Decimal, "date": feed.Date, "uuid": feed.UUID,
		"char": feed.Text, "varchar": feed.Text, "enum": feed.Text, "tinytext": feed.Text, "text": feed.Text, "mediumtext": feed.Text, "longtext": feed.Text,
		"binary": feed.Bytes, "varbinary": feed.Bytes, "tinyblob": feed.Bytes, "blob": feed.Bytes, "mediumblob": feed.Bytes, "longblob": feed.Bytes,
	}
	largeType = regexp.MustCompile(`text|blob|json|geom|point|linestring|polygon|vector`)
	// InnoDB spells other characters in its own way.
	oddCharacters = regexp.MustCompile(`[^A-Za-z0-9_]+`)
)

func (m mysql) describe(ctx context.Context, name feed.TableName) (_ *table, err error) {
	if name.Schema == "" {
		name.Schema = m.b.schema
	}
	t := &table{TableName: name}
	if err := m.readColumns(ctx, t); err != nil || len(t.Columns) == 0 {
		return nil, err
	}
	if name.Name == m.b.outboxName() || name.Name == m.b.leaderName() { // they have no triggers, and are often empty
		return t, m.readStorage(ctx, t)
	}
	// Tables are added to this as the loop finds cascades from them.
	for i, tables := 0, []feed.TableName{name}; i < len(tables); i++ {
		on := tables[i]
		if err := m.readTriggers(ctx, t, on); err != nil {
			return nil, err
		}
		cascades, err := m.readCascades(ctx, on)
		if err != nil {
			return nil, err
		}
		for _, c := range cascades {
			if t.Cascades = append(t.Cascades, c); !slices.Contains(tables, c.Parent) {
				tables = append(tables, c.Parent)
			}
		}
	}
	if err := m.readStorage(ctx, t); err != nil || len(t.Storage) > 0 {
		return t, err
	}
	m.b.warn("corral: a TRUNCATE is noticed only if the table stays empty for a moment: use InnoDB, and GRANT PROCESS ON *.* to this user", "table", t.String())
	t.Storage, err = collect(ctx, m.b.db, itself[string], fmt.Sprintf("SELECT 'has rows' FROM %s LIMIT 1", t.Quoted(backticks)))
	return t, err
}

func (m mysql) readColumns(ctx context.Context, t *table) error {
	const query = `SELECT column_name, data_type, column_type, column_key <> '' FROM information_schema.columns
		WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position`
	type column struct {
		feed.Column
		indexed bool
	}
	columns, err := collect(ctx, m.b.db, func(c *column) []any { return []any{&c.Name, &c.Type, &c.Version, &c.indexed} }, query, t.Schema, t.Name)
	for _, c := range columns {
		if c.Kind = mysqlKinds[c.Type]; c.Kind == "" {
			c.Kind = feed.Other
		}
		if t.Columns = append(t.Columns, c.Column); largeType.MatchString(c.Type) && (!c.indexed || c.Kind == feed.Other) {
			t.large = append(t.large, c.Name)
		}
	}
	return err
}

func (m mysql) readTriggers(ctx context.Context, t *table, on feed.TableName) error {
	const query = `SELECT trigger_name, CAST(created AS char), action_statement FROM information_schema.triggers
		WHERE event_object_schema = ? AND event_object_table = ? AND trigger_name LIKE ? ORDER BY trigger_name`
	triggers, err := collect(ctx, m.b.db, func(g *trigger) []any { return []any{&g.Name, &g.Version, &g.Body} }, query, on.Schema, on.Name, m.b.name+"_%")
	for _, g := range triggers {
		g.Table = on.String()
		t.Triggers = append(t.Triggers, g)
	}
	return err
}

func (m mysql) readCascades(ctx context.Context, child feed.TableName) (cascades []cascade, _ error) {
	const query = `SELECT r.constraint_name, k.referenced_table_schema, k.referenced_table_name, k.referenced_column_name,
			r.delete_rule NOT IN ('RESTRICT', 'NO ACTION'), r.update_rule NOT IN ('RESTRICT', 'NO ACTION')
		FROM information_schema.referential_constraints r JOIN information_schema.key_column_usage k ON k.constraint_name = r.constraint_name
		WHERE r.constraint_schema = ? AND r.table_name = ? AND k.table_schema = ? AND k.table_name = ? AND k.referenced_table_name IS NOT NULL
		ORDER BY r.constraint_name, k.ordinal_position`
	keys, err := collect(ctx, m.b.db, func(c *cascade) []any {
		c.Columns = make([]string, 1)
		return []any{&c.Constraint, &c.Parent.Schema, &c.Parent.Name, &c.Columns[0], &c.OnDelete, &c.OnUpdate}
	}, query, child.Schema, child.Name, child.Schema, child.Name)
	for _, c := range keys {
		if last := len(cascades) - 1; last >= 0 && cascades[last].Constraint == c.Constraint {
			cascades[last].Columns = append(cascades[last].Columns, c.Columns...)
		} else if c.OnDelete || c.OnUpdate {
			cascades = append(cascades, c)
		}
	}
	return cascades, err
}

// readStorage is all that shows a TRUNCATE, which fires no trigger. It finds nothing without the PROCESS right.
func (m mysql) readStorage(ctx context.Context, t *table) (err error) {
	view := "innodb_tables"
	if m.maria {
		view = "innodb_sys_tables"
	}
	name := oddCharacters.ReplaceAllString(t.Schema, "%") + "/" + oddCharacters.ReplaceAllString(t.Name, "%")
	query := "SELECT table_id FROM information_schema." + view + " WHERE name LIKE ? OR name LIKE ? ORDER BY table_id"
	t.Storage, err = collect(ctx, m.b.db, itself[string], query, name, name+"#%")
	if err != nil && strings.Contains(err.Error(), "PROCESS") {
		return nil
	}
	return err
}
