package source

import (
	"fmt"
	"slices"
)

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
