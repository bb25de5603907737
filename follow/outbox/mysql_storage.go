package outbox

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// fewTables is how many tables and partitions a server may have for MySQL's innodb_tables to be
// read. That view opens every one of them, whatever the query asks for, and can take minutes.
const fewTables = 300

// InnoDB spells other characters in its own way.
var oddCharacters = regexp.MustCompile(`[^a-z0-9_]+`)

// readStorage fills in the Storage of tables, which is all that shows a TRUNCATE, since that fires
// no trigger. InnoDB gives a truncated table a new id, and a new tablespace if it has its own.
func (m *mysql) readStorage(ctx context.Context, q querier, tables []*table) (err error) {
	if m.maria {
		err = m.readInnoDB(ctx, q, tables, "table_id", "innodb_sys_tables")
	} else {
		err = m.readTablespaces(ctx, q, tables)
	}
	if err != nil && (denial.MatchString(err.Error()) || strings.Contains(err.Error(), "PROCESS")) {
		m.storageHidden = true
	} else if err != nil {
		return err
	}
	// The outbox is often empty, and so its rows say nothing.
	return m.readEmptiness(ctx, q, slices.DeleteFunc(withoutStorage(tables), func(t *table) bool { return m.b.owns(t.TableName) }))
}

func withoutStorage(tables []*table) []*table {
	return slices.DeleteFunc(slices.Clone(tables), func(t *table) bool { return len(t.Storage) > 0 })
}

func (m *mysql) readTablespaces(ctx context.Context, q querier, tables []*table) error {
	err := m.readInnoDB(ctx, q, tables, "space", "innodb_tablespaces_brief")
	rest := withoutStorage(tables) // These share a tablespace, or do not use InnoDB.
	if err != nil || len(rest) == 0 || m.storageHidden {
		return err
	}
	const query = `SELECT (SELECT count(*) FROM information_schema.partitions
		WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'sys', 'mysql'))`
	var count int
	if err := q.QueryRowContext(ctx, m.limited(query)).Scan(&count); err != nil || count > fewTables {
		return err
	}
	return m.readInnoDB(ctx, q, rest, "table_id", "innodb_tables")
}

// readInnoDB reads ids from a view that has a row for each table or partition. A row's name is
// "schema/table", and for a partition goes on with "#".
func (m *mysql) readInnoDB(ctx context.Context, q querier, tables []*table, id, view string) error {
	if len(tables) == 0 || m.storageHidden {
		return nil
	}
	var patterns []any
	for _, t := range tables {
		if pattern := oddCharacters.ReplaceAllString(strings.ToLower(t.Schema), "%") + "/%"; !slices.Contains(patterns, any(pattern)) {
			patterns = append(patterns, pattern)
		}
	}
	query := fmt.Sprintf("SELECT LOWER(SUBSTRING_INDEX(name, '#', 1)), %s FROM information_schema.%s WHERE %s ORDER BY 2",
		id, view, strings.Repeat("LOWER(name) LIKE ? OR ", len(patterns))+"FALSE")
	type entry struct{ name, id string }
	entries, err := collect(ctx, q, func(e *entry) []any { return []any{&e.name, &e.id} }, m.limited(query), patterns...)
	for _, t := range tables {
		matches := innoDBName(t)
		for _, e := range entries {
			if matches(e.name) {
				t.Storage = append(t.Storage, e.id)
			}
		}
	}
	return err
}

// innoDBName returns a test for t's name as InnoDB spells it, in lower case. It may match too much.
func innoDBName(t *table) func(string) bool {
	schema := strings.ToLower(t.Schema)
	name := strings.ToLower(t.Name)
	if !oddCharacters.MatchString(schema + name) {
		plain := schema + "/" + name
		return func(other string) bool { return other == plain }
	}
	return regexp.MustCompile("^" + oddCharacters.ReplaceAllString(schema, ".+") + "/" + oddCharacters.ReplaceAllString(name, ".+") + "$").MatchString
}

// readEmptiness is the last resort. It shows a TRUNCATE only while the table stays empty.
func (m *mysql) readEmptiness(ctx context.Context, q querier, tables []*table) error {
	if len(tables) == 0 {
		return nil
	}
	m.b.warn("corral: a TRUNCATE is noticed only if the table stays empty for a moment: "+
		"use InnoDB with a file for each table, and GRANT PROCESS ON *.* to this user", "table", tables[0].String())
	selects := make([]string, len(tables))
	for i, t := range tables {
		selects[i] = fmt.Sprintf("SELECT %d FROM (SELECT 1 FROM %s LIMIT 1) AS first_row", i, t.Quoted(backticks))
	}
	filled, err := collect(ctx, q, itself[int], m.limited(strings.Join(selects, " UNION ALL ")))
	for _, i := range filled {
		tables[i].Storage = []string{"has rows"}
	}
	return err
}
