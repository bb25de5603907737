package source

import (
	"fmt"
	"slices"
)

// A Column is what a catalogue says of one.
type Column struct {
	Name, Type string
	Kind       Kind
	Generated  bool
	Version    string // it differs after the column is altered
}

// Dialect is how a database's SQL says what the checks need.
type Dialect struct {
	Quote  func(name string) string
	Retype func(column string, to Kind) string // the end of an ALTER TABLE
}

// Missing returns the error for a table that is not in the catalogue. setup is the SQL for a new
// one.
func (s Dialect) Missing(t TableName, setup string) error {
	return NewSetupError(setup, "table %s does not exist: create it, or rename it back with ALTER TABLE ... RENAME TO %s", t.Quoted(s.Quote), s.Quote(t.Name))
}

// Column returns the one that key reads, or an error if that is missing or does not fit.
func (s Dialect) Column(t TableName, columns []Column, key KeyColumn) (Column, error) {
	table, name := t.Quoted(s.Quote), s.Quote(key.Name)
	i := slices.IndexFunc(columns, func(c Column) bool { return c.Name == key.Name })
	switch {
	case i < 0:
		return Column{}, s.NoColumn(t, key.Name)
	case !key.Fits(columns[i].Kind):
		return Column{}, NewSetupError(fmt.Sprintf("ALTER TABLE %s %s;", table, s.Retype(name, key.Kind)),
			"column %s of table %s is of type %s, which does not fit a key of type %s: name another, use follow.KeysFunc, or change its type",
			name, table, columns[i].Type, key.GoType)
	}
	return columns[i], nil
}

// NoColumn returns the error for a column that is not in the catalogue.
func (s Dialect) NoColumn(t TableName, column string) error {
	table, name := t.Quoted(s.Quote), s.Quote(column)
	return NewSetupError(fmt.Sprintf("ALTER TABLE %s RENAME COLUMN its_new_name TO %s;", table, name),
		"table %s has no column %s: correct the rule, unless the column was renamed", table, name)
}
