package binlog

import (
	"context"
	"fmt"
	"regexp"

	"github.com/corral/corral/follow/binlog/internal/column"
	"github.com/corral/corral/follow/internal/mysqlsql"
	"github.com/corral/corral/follow/internal/source"
)

// A table is what the catalogue says about a followed table, or about the parent of a cascade. It
// is immutable once the stream can see it.
type table struct {
	name       source.TableName
	definition string // definition is the text of SHOW CREATE TABLE.
	err        error  // err says why the table's changes cannot be followed.
	isMissing  bool

	// The definition fits the rows that are logged after this position. An earlier row may have had
	// other columns, since the catalogue shows the present, and the dump may be behind.
	validAfter position

	columns       []column.Column
	columnNames   []string
	inexact       []string // inexact is the value for source.Row.Inexact.
	hiddenColumns int      // MariaDB logs this many columns after those that its catalogue shows.
	isVersioned   bool
	// omitsChanges means that a partial image may leave out a column that has changed. MariaDB does
	// so with virtual columns, and with those that REPLACE resets to their defaults.
	omitsChanges bool
	// keepsValue says for each column whether it is unchanged if a partial image leaves it out.
	keepsValue  []bool
	foreignKeys []foreignKey
}

// tableOptions matches the start of the line that follows a table's columns and keys.
const tableOptions = `(?m)^\) (?:.*? )??ENGINE=`

// These match parts of a table's definition.
var (
	nextAutoIncrement = regexp.MustCompile(`(` + tableOptions + `.*?) AUTO_INCREMENT=\d+`)
	versioned         = regexp.MustCompile(tableOptions + `.* WITH SYSTEM VERSIONING$`)
	inMemory          = regexp.MustCompile(tableOptions + `MEMORY\b`)
	// storedElsewhere matches the engines whose rows can change with no event of their table, or
	// with a late one.
	storedElsewhere = regexp.MustCompile(tableOptions + `(?i:MRG_MyISAM|FEDERATED|CONNECT|SPIDER|ndbcluster)\b`)
	explicitPeriod  = regexp.MustCompile(`(?m)^  PERIOD FOR SYSTEM_TIME `)
	uniqueKey       = regexp.MustCompile(`(?m)^  UNIQUE KEY `)
	hashedUniqueKey = regexp.MustCompile(`(?m)^  UNIQUE KEY .*\) USING HASH`)
	isView          = regexp.MustCompile(`^CREATE ALGORITHM=`)
)

// readDefinition returns a table with only its definition, or the reason why it has none.
func (c *controlConn) readDefinition(ctx context.Context, name source.TableName) (*table, error) {
	t := &table{name: name}
	quoted := name.Quoted(mysqlsql.Name)
	row, err := c.queryRow(ctx, 2, "SHOW CREATE TABLE "+quoted)
	switch {
	case hasNumber(err, unknownTable, unknownDatabase):
		t.isMissing = true
		t.err = mysqlsql.Dialect.Missing(name, "")
	case hasNumber(err, tableDenied, databaseDenied):
		user := mysqlsql.Grantee(c.server.user)
		t.err = source.NewSetupError(fmt.Sprintf("GRANT SELECT ON %s TO %s;", quoted, user),
			"table %s does not exist or is a view, or user %s may not SELECT all its columns", quoted, user)
	case isRefusal(err): // One table that is locked or corrupt must not stop the others.
		t.err = fmt.Errorf("the definition of table %s cannot be read: %w", quoted, err)
	case err != nil:
		return nil, err
	case isView.MatchString(row[1]):
		t.err = source.NewSetupError("", "%s is a view, whose changes are not logged: follow the tables that it reads", quoted)
	case storedElsewhere.MatchString(row[1]):
		t.err = source.NewSetupError("", "table %s shows rows that are stored elsewhere, so the binary log may lack its changes", quoted)
	default:
		t.definition = nextAutoIncrement.ReplaceAllString(row[1], "$1")
	}
	return t, nil
}

// readTable returns a table, or last if that still describes it. last is the previous reading, or
// nil. isChanged means that the table may have been altered since, and perhaps altered back.
func (r *catalogReader) readTable(ctx context.Context, name source.TableName, last *table, isChanged bool) (*table, error) {
	t, err := r.conn.readDefinition(ctx, name)
	if err != nil {
		return nil, err
	}
	// A locked table keeps its last reading. If it is being altered, the dump will show that
	// statement, and the table is read again.
	canKeepLast := last != nil && last.err == nil && !isChanged
	if canKeepLast && (t.definition == last.definition || hasNumber(t.err, lockTimeout)) {
		return last, nil
	}

	if t.err == nil {
		err = r.describe(ctx, t)
	}
	// Cascades go on while a table cannot be read, and no Barrier may ever see that it was so.
	if t.err != nil && !t.isMissing && last != nil {
		t.foreignKeys = last.foreignKeys
	}
	return t, err
}

// describe fills in the rest of a table that has a definition.
func (r *catalogReader) describe(ctx context.Context, t *table) error {
	const query = `SELECT column_name, data_type, column_type, character_set_name, collation_name, column_key, column_default
		FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position`
	rows, err := r.conn.query(ctx, query, t.name.Schema, t.name.Name)
	if err != nil {
		return err
	}
	if len(rows) == 0 { // The table has been dropped or locked just now.
		t.err = fmt.Errorf("the columns of table %s cannot be read", t.name.Quoted(mysqlsql.Name))
	}
	t.omitsChanges = r.conn.server.isMariaDB
	for _, row := range rows {
		name, dataType := row[0], row[1]
		columnType, charsetName := row[2], row[3]
		collation := row[4]
		inPrimaryKey, hasDefault := row[5] == "PRI", row[6] != ""

		charset, err := r.charset(ctx, charsetName)
		if err != nil {
			return err
		}
		c := column.New(name, dataType, columnType, charset, r.conn.server.isMariaDB)
		t.columns = append(t.columns, c)
		// REPLACE can reset even a primary key to its default, if it finds the row by another key.
		isStableKey := inPrimaryKey && (!hasDefault || !uniqueKey.MatchString(t.definition))
		t.keepsValue = append(t.keepsValue, !t.omitsChanges || isStableKey)
		t.columnNames = append(t.columnNames, c.Name)
		if mysqlsql.IsInexact(c.Kind, collation) {
			t.inexact = append(t.inexact, c.Name)
		}
	}

	t.foreignKeys = parseForeignKeys(t.definition, t.name.Schema)
	t.isVersioned = versioned.MatchString(t.definition)
	if t.isVersioned && !explicitPeriod.MatchString(t.definition) {
		t.hiddenColumns += 2 // These are row_start and row_end.
	}
	if r.conn.server.isMariaDB && !inMemory.MatchString(t.definition) {
		// MariaDB adds a hidden column for the hash of each such key.
		t.hiddenColumns += len(hashedUniqueKey.FindAllString(t.definition, -1))
	}
	return nil
}

// charset returns the character set with the given name, or nil for a column that holds no text.
func (r *catalogReader) charset(ctx context.Context, name string) (column.Charset, error) {
	if known, found := r.charsets[name]; found || name == "" || name == "binary" {
		return known, nil
	}
	query := fmt.Sprintf("SELECT CAST(encoded AS BINARY), CONVERT(encoded USING utf8mb4) "+
		"FROM (SELECT CONVERT(? USING %s) AS encoded) AS repertoire", mysqlsql.Name(name))
	row, err := r.conn.queryRow(ctx, 2, query, column.Repertoire())
	if err != nil {
		return nil, err
	}
	r.charsets[name] = column.NewCharset(row[0], row[1])
	return r.charsets[name], nil
}

// checkKeys returns the value for source.TableState.KeyErrs.
func (t *table) checkKeys(keys []source.KeyColumn) (errs []error) {
	columns := make([]source.Column, len(t.columns))
	for i, c := range t.columns {
		columns[i] = c.Column
	}
	for _, key := range keys {
		_, err := mysqlsql.Dialect.Column(t.name, columns, key)
		errs = append(errs, err)
	}
	return errs
}
