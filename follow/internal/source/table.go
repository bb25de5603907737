package source

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	validName = regexp.MustCompile(`^[a-z0-9_]{1,40}$`)
	tableName = regexp.MustCompile(`(?s)^(?:("(?:[^"]|"")+"|[^".]+)\.)?(.+)$`)
	quoted    = regexp.MustCompile(`(?s)^"(?:[^"]|"")+"$`)
)

// CheckName checks a follower's name, which becomes part of the names of database objects.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("the Name %q is not 1 to 40 of a-z, 0-9 and '_'", name)
	}
	return nil
}

// A TableName names a table. An empty Schema means the connection's default schema.
type TableName struct{ Schema, Name string }

// ParseTable parses "table" or "schema.table". Each part is literal, and may be in double quotes.
func ParseTable(text string) TableName {
	unquote := func(part string) string {
		if !quoted.MatchString(part) {
			return part
		}
		return strings.ReplaceAll(part[1:len(part)-1], `""`, `"`)
	}
	parts := tableName.FindStringSubmatch(text)
	if parts == nil {
		return TableName{}
	}
	return TableName{unquote(parts[1]), unquote(parts[2])}
}

// Quoted returns t as SQL, with each part quoted by quote.
func (t TableName) Quoted(quote func(string) string) string {
	if t.Schema == "" {
		return quote(t.Name)
	}
	return quote(t.Schema) + "." + quote(t.Name)
}

func (t TableName) String() string { return t.Quoted(func(name string) string { return name }) }

// A Table is a table that rules follow.
type Table struct {
	TableName
	Keys []KeyColumn // Keys has the columns that the table's follow.Keys rules read.
}

// Names returns the names of tables, in order.
func Names(tables []Table) []TableName {
	names := make([]TableName, len(tables))
	for i, t := range tables {
		names[i] = t.TableName
	}
	return names
}

// A KeyColumn is a column that is read into a cache key, or into a field of one.
type KeyColumn struct {
	Name   string
	Kind   Kind
	GoType string `json:"-"` // The relay leaves GoType out, as it may differ between builds.
}

// A Kind is a class of column types or Go types.
type Kind string

// The kinds' values are part of the relay's format.
const (
	Integer Kind = "integer"
	Decimal Kind = "decimal"
	Text    Kind = "text"
	UUID    Kind = "uuid"
	Bytes   Kind = "bytes"
	Bool    Kind = "bool"
	Date    Kind = "date"
	Other   Kind = "other"
)

// Fits reports whether a column of the given kind prints each key in one way, which c can parse.
func (c KeyColumn) Fits(column Kind) bool {
	switch c.Kind {
	case Integer:
		return column == Integer || column == Decimal
	case Text:
		return column == Text || column == Integer || column == UUID || column == Date
	case UUID:
		return column == UUID || column == Bytes || column == Text
	}
	return column == Bool || column == Integer
}

// A Column is a column as the database's catalogue describes it.
type Column struct {
	Name, Type string
	Kind       Kind
	Generated  bool
	Version    string // Version changes when the column is altered.
}

// A Dialect writes one database's SQL for the errors that all sources share.
type Dialect struct {
	// Quote quotes an identifier.
	Quote func(name string) string
	// Retype returns the clause of ALTER TABLE that changes the type of a quoted column.
	Retype func(column string, to Kind) string
}

// Missing returns the error for a table that does not exist. setup is the SQL that prepares the
// table for following, once it has been created.
func (d Dialect) Missing(t TableName, setup string) error {
	return NewSetupError(setup,
		"table %s does not exist: create it, or rename it back with ALTER TABLE ... RENAME TO %s",
		t.Quoted(d.Quote), d.Quote(t.Name))
}

// Column returns the column that key reads, or an error if it is missing or of the wrong type.
func (d Dialect) Column(t TableName, columns []Column, key KeyColumn) (Column, error) {
	table, name := t.Quoted(d.Quote), d.Quote(key.Name)
	i := slices.IndexFunc(columns, func(c Column) bool { return c.Name == key.Name })
	switch {
	case i < 0:
		return Column{}, d.NoColumn(t, key.Name)
	case !key.Fits(columns[i].Kind):
		return Column{}, NewSetupError(fmt.Sprintf("ALTER TABLE %s %s;", table, d.Retype(name, key.Kind)),
			"column %s of table %s is of type %s, which does not fit a key of type %s: "+
				"name another, use follow.KeysFunc, or change its type",
			name, table, columns[i].Type, key.GoType)
	}
	return columns[i], nil
}

// NoColumn returns the error for a column that is not in the catalogue.
func (d Dialect) NoColumn(t TableName, column string) error {
	table, name := t.Quoted(d.Quote), d.Quote(column)
	return NewSetupError(fmt.Sprintf("ALTER TABLE %s RENAME COLUMN its_new_name TO %s;", table, name),
		"table %s has no column %s: correct the rule, unless the column was renamed", table, name)
}
