package follow

import (
	"slices"

	"github.com/corral/corral/follow/internal/source"
)

// A Row is one row of a table, as it was before a change or is after it. A rule is called for
// both. If the rule reads a column that the Row lacks, the rule's cache is cleared.
type Row struct {
	row   *source.Row
	reads *rowReads
}

// rowReads records what one call of a rule has read from its Row.
type rowReads struct {
	missingErr error // missingErr is the error for the first column that the Row lacked.
	inexact    []inexactValue
}

// Text returns a column's value as the database prints it, or "" for NULL. The text is the same
// from every source, whatever the writer's settings: a time that has a zone is in UTC, and bytes
// are hexadecimal.
func (r Row) Text(column string) string {
	value := r.value(column)
	if value.Known && !value.Null && slices.Contains(r.row.Inexact, column) {
		read := inexactValue{column, value.Text}
		if !slices.Contains(r.reads.inexact, read) {
			r.reads.inexact = append(r.reads.inexact, read)
		}
	}
	return value.Text
}

// IsNull reports whether a column is NULL.
func (r Row) IsNull(column string) bool { return r.value(column).Null }

// value returns a column's value. If the Row lacks the column, value records the error.
func (r Row) value(column string) source.Value {
	if r.row == nil {
		return source.Value{Null: true}
	}
	if i := slices.Index(r.row.Columns, column); i >= 0 && r.row.Values[i].Known {
		if r.row.OnRead != nil {
			r.row.OnRead(i)
		}
		return r.row.Values[i]
	}
	if r.reads.missingErr == nil {
		r.reads.missingErr = r.row.MissingColumnError(column)
	}
	return source.Value{}
}
