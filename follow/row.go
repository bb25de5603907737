package follow

import (
	"slices"

	"github.com/corral/corral/internal/feed"
)

// A Row is one row of a table, as it was before a change or is after it. A rule is called for
// both. If it asks for a column that the Row lacks, its cache is cleared.
type Row struct {
	row    *feed.Row
	lacked *error // the first such column
}

// Text returns a column's value as the database spells it, or "" for NULL.
func (r Row) Text(column string) string { return r.value(column).Text }

// IsNull reports whether a column is NULL.
func (r Row) IsNull(column string) bool { return r.value(column).Null }

func (r Row) value(column string) feed.Value {
	if r.row == nil {
		return feed.Value{Null: true}
	}
	if i := slices.Index(r.row.Columns, column); i >= 0 && r.row.Values[i].Known {
		return r.row.Values[i]
	}
	if *r.lacked == nil {
		*r.lacked = r.row.Lacks(column)
	}
	return feed.Value{}
}
