package binlog

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/corral/corral/follow/internal/mysqlsql"
	"github.com/corral/corral/follow/internal/source"
)

var errPartialImage = errors.New("the writer's binlog_row_image is not FULL, so MariaDB may not have logged every changed column")

// hiddenColumn stands for the columns that MariaDB logs and its catalogue does not show.
const hiddenColumn = "(hidden)"

// omitted takes the place of a value that a row image leaves out. go-mysql gives nil for that,
// as it does for NULL.
type omitted struct{}

// An image has the values of a row before or after a change, as go-mysql has decoded them.
type image []any

// changedRows yields the old and the new image of each row of an event. The old one is nil for an
// insert, and the new one for a delete.
func changedRows(e *replication.RowsEvent) iter.Seq2[image, image] {
	for i, skipped := range e.SkippedColumns {
		for _, column := range skipped {
			e.Rows[i][column] = omitted{}
		}
	}
	return func(yield func(before, after image) bool) {
		for rows, more := e.Rows, true; len(rows) > 0 && more; rows = rows[1:] {
			switch e.Type() {
			case replication.EnumRowsEventTypeInsert:
				more = yield(nil, rows[0])
			case replication.EnumRowsEventTypeDelete:
				more = yield(rows[0], nil)
			default:
				more = yield(rows[0], rows[1])
				rows = rows[1:]
			}
		}
	}
}

// omitUntouchedDocuments marks the JSON columns that a partial update has not touched. Each is
// logged as an empty list of differences.
func omitUntouchedDocuments(e *replication.RowsEvent) {
	for after := 1; after < len(e.Rows); after += 2 {
		for i, value := range e.Rows[after] {
			if differences, ok := value.([]byte); ok && len(differences) == 0 && e.Table.ColumnType[i] == protocol.MYSQL_TYPE_JSON {
				e.Rows[after][i] = omitted{}
			}
		}
	}
}

// row returns an image as the rules read it, or nil for nil.
func (t *table) row(values image) *source.Row {
	if values == nil {
		return nil
	}
	return &source.Row{
		Columns: t.columnNames,
		Inexact: t.inexact,
		Decode: func(i int) source.Value {
			if values[i] == nil {
				return source.Value{Known: true, Null: true}
			}
			text, known := t.columns[i].Text(values[i])
			return source.Value{Text: text, Known: known}
		},
		MissingColumnError: func(column string) error { return t.missingValueError(column, values) },
	}
}

// newRow is like row for the new image. A minimal one has only the columns that an update has set,
// so it may lack even the primary key. The other values are then those of the old image.
func (t *table) newRow(before, after image) *source.Row {
	if before == nil || after == nil {
		return t.row(after)
	}
	filled := slices.Clone(after)
	for i := range t.columns {
		if after[i] == (omitted{}) && t.keepsValue[i] {
			filled[i] = before[i]
		}
	}
	row := t.row(filled)
	row.Changed = func() (columns []string, _ error) {
		for i := range after {
			switch {
			case after[i] == (omitted{}) && t.omitsChanges:
				return nil, errPartialImage
			case !mayHaveChanged(i, before, after):
			case i < len(t.columns):
				columns = append(columns, t.columnNames[i])
			default: // A DELETE from a table with system versioning changes only a hidden column.
				columns = append(columns, hiddenColumn)
			}
		}
		return columns, nil
	}
	return row
}

// mayHaveChanged reports whether an update may have changed the column with the given index.
func mayHaveChanged(i int, before, after image) bool {
	switch value := after[i].(type) {
	case omitted:
		return false
	case []byte:
		old, isBytes := before[i].([]byte)
		return !isBytes || !bytes.Equal(old, value)
	}
	return before[i] != after[i]
}

// missingValueError explains why a row has no value for a column.
func (t *table) missingValueError(column string, values image) error {
	i := slices.Index(t.columnNames, column)
	if i < 0 {
		return mysqlsql.Dialect.NoColumn(t.name, column)
	}
	subject := fmt.Sprintf("column %s of table %s", mysqlsql.Name(column), t.name.Quoted(mysqlsql.Name))
	switch values[i].(type) {
	case omitted:
		return fmt.Errorf("the binary log lacks %s, because the writer's binlog_row_image is not FULL", subject)
	case *replication.JsonDiff:
		return fmt.Errorf("the binary log has only a part of %s, because the writer's binlog_row_value_options is PARTIAL_JSON", subject)
	}
	return fmt.Errorf("the follower cannot tell how the server prints a value of %s, which is of type %s", subject, t.columns[i].Type)
}
