package outbox

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/mysqlsql"
)

// fewTables is the most tables and partitions that a server may have for MySQL's innodb_tables view
// to be read. The view opens every table, whatever the query asks for, and can take minutes.
const fewTables = 300

// oddCharacters matches the characters that InnoDB may encode in its own way in a table's name.
var oddCharacters = regexp.MustCompile(`[^a-z0-9_]+`)

// readStorage fills in each table's Storage. That is the only sign of a TRUNCATE, which fires no
// trigger. InnoDB gives a truncated table a new ID, and a new tablespace if it has its own.
func (m *mysql) readStorage(ctx context.Context, q querier, tables []*table) (err error) {
	if m.maria {
		err = m.readInnoDB(ctx, q, tables, "table_id", "innodb_sys_tables")
	} else {
		err = m.readTablespaces(ctx, q, tables)
	}
	if err != nil && (accessDenied.MatchString(err.Error()) || strings.Contains(err.Error(), "PROCESS")) {
		m.storageHidden = true
	} else if err != nil {
		return err
	}
	// The outbox is normally empty, so its emptiness is no sign of a TRUNCATE.
	rest := slices.DeleteFunc(withoutStorage(tables), func(t *table) bool { return m.store.owns(t.TableName) })
	return m.readEmptiness(ctx, q, rest)
}

func withoutStorage(tables []*table) []*table {
	return slices.DeleteFunc(slices.Clone(tables), func(t *table) bool { return len(t.Storage) > 0 })
}

// readTablespaces is readStorage for MySQL. It uses tablespace IDs, which are cheap to read, and
// falls back to table IDs on a server with few tables.
func (m *mysql) readTablespaces(ctx context.Context, q querier, tables []*table) error {
	err := m.readInnoDB(ctx, q, tables, "space", "innodb_tablespaces_brief")
	rest := withoutStorage(tables) // The remaining tables share a tablespace, or do not use InnoDB.
	if err != nil || len(rest) == 0 || m.storageHidden {
		return err
	}
	const query = `SELECT (SELECT count(*) FROM information_schema.partitions
		WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'sys', 'mysql'))`
	var count int
	if err := q.QueryRowContext(ctx, m.withTimeout(query)).Scan(&count); err != nil || count > fewTables {
		return err
	}
	return m.readInnoDB(ctx, q, rest, "table_id", "innodb_tables")
}

// readInnoDB fills in Storage from the column id of an InnoDB view that has a row for each table or
// partition. A row's name is "schema/table", followed for a partition by "#" and more.
func (m *mysql) readInnoDB(ctx context.Context, q querier, tables []*table, id, view string) error {
	if len(tables) == 0 || m.storageHidden {
		return nil
	}
	var patterns []any
	for _, t := range tables {
		pattern := oddCharacters.ReplaceAllString(strings.ToLower(t.Schema), "%") + "/%"
		if !slices.Contains(patterns, any(pattern)) {
			patterns = append(patterns, pattern)
		}
	}
	query := fmt.Sprintf("SELECT LOWER(SUBSTRING_INDEX(name, '#', 1)), %s FROM information_schema.%s WHERE %s ORDER BY 2",
		id, view, strings.Repeat("LOWER(name) LIKE ? OR ", len(patterns))+"FALSE")

	type viewRow struct{ name, id string }
	rows, err := collect(ctx, q, func(r *viewRow) []any { return []any{&r.name, &r.id} }, m.withTimeout(query), patterns...)
	for _, t := range tables {
		matches := innoDBNameMatcher(t)
		for _, r := range rows {
			if matches(r.name) {
				t.Storage = append(t.Storage, r.id)
			}
		}
	}
	return err
}

// innoDBNameMatcher returns a test for whether a lower-case InnoDB name is t's. If t's name has odd
// characters, the test may match other tables too. It runs for every pair of a followed table and
// a table in its schema, so a plain name avoids the regular expression.
func innoDBNameMatcher(t *table) func(string) bool {
	schema := strings.ToLower(t.Schema)
	name := strings.ToLower(t.Name)
	if !oddCharacters.MatchString(schema + name) {
		plain := schema + "/" + name
		return func(other string) bool { return other == plain }
	}
	pattern := "^" + oddCharacters.ReplaceAllString(schema, ".+") + "/" + oddCharacters.ReplaceAllString(name, ".+") + "$"
	return regexp.MustCompile(pattern).MatchString
}

// readEmptiness is the last resort, and sets Storage by whether a table has any row. It reveals a
// TRUNCATE only while the table stays empty.
func (m *mysql) readEmptiness(ctx context.Context, q querier, tables []*table) error {
	if len(tables) == 0 {
		return nil
	}
	m.store.warn("corral: a TRUNCATE is noticed only if the table stays empty for a moment: "+
		"use InnoDB with a file for each table, and GRANT PROCESS ON *.* to this user", "table", tables[0].String())
	selects := make([]string, len(tables))
	for i, t := range tables {
		selects[i] = fmt.Sprintf("SELECT %d FROM (SELECT 1 FROM %s LIMIT 1) AS first_row", i, t.Quoted(mysqlsql.Name))
	}
	filled, err := collect(ctx, q, oneColumn[int], m.withTimeout(strings.Join(selects, " UNION ALL ")))
	for _, i := range filled {
		tables[i].Storage = []string{"has rows"}
	}
	return err
}
