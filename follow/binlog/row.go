package binlog

import (
	"bytes"
	"fmt"
	"iter"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/corral/corral/follow/internal/mysqlsql"
	"github.com/corral/corral/follow/internal/source"
)

// cascadesAreLogged is the flag by which MySQL 9.6 and later say that the rows which a cascade
// changes have events of their own.
const cascadesAreLogged = 1 << 4

// hiddenColumn stands for the columns that MariaDB logs and its catalogue does not show.
const hiddenColumn = "(hidden)"

// omitted takes the place of a value that a row image leaves out. The library gives nil for that,
// as it does for NULL.
type omitted struct{}

// An image has the values of a row before or after a change, as the library has decoded them.
type image []any

func (r *reader) routeOf(e *replication.RowsEvent) *route {
	name := source.TableName{Schema: string(e.Table.Schema), Name: string(e.Table.Table)}
	return r.catalog.current().routes[r.server.key(name)]
}

// decodeRows is called by the parser. It decodes only the rows that matter, so that other tables
// cost little and cannot stop the dump. An event that is not decoded is left with no rows.
func (r *reader) decodeRows(e *replication.RowsEvent, data []byte) error {
	offset, err := e.DecodeHeader(data)
	if err != nil {
		return err
	}
	if r.routeOf(e) != nil && e.DecodeData(offset, data) != nil {
		e.Rows = nil
	}
	return nil
}

// handleRows passes changed rows to the rules, and clears the tables that they cascade to.
func (r *reader) handleRows(e *replication.RowsEvent) {
	route := r.routeOf(e)
	if route == nil {
		return
	}
	t := route.table
	cascades := route.cascades
	if e.Type() == replication.EnumRowsEventTypeInsert || e.Flags&cascadesAreLogged != 0 && !r.server.isMariaDB {
		cascades = nil
	}

	if !r.canDecode(t, e) {
		for _, follower := range route.followers {
			r.changes().Table(follower)
		}
		for _, c := range cascades {
			r.changes().Table(c.follower)
		}
		return
	}
	for before, after := range changedRows(e) {
		for _, follower := range route.followers {
			r.changes().Row(follower, t.row(before), t.newRow(before, after))
		}
		for _, c := range cascades {
			if c.isFiredBy(t, before, after) {
				r.changes().Table(c.follower)
			}
		}
	}
}

// canDecode reports whether an event's rows have the columns that the catalogue shows.
func (r *reader) canDecode(t *table, e *replication.RowsEvent) bool {
	if t.err != nil || !t.validAfter.before(r.dump.at) {
		return false
	}
	fits := len(e.Rows) > 0 && len(e.Table.ColumnType) == len(t.columns)+t.hiddenColumns
	for i := 0; fits && i < len(t.columns); i++ {
		fits = t.columns[i].IsLoggedAs(e.Table.ColumnType[i])
	}
	if !fits {
		r.warnOnce("corral: the rows of a table cannot be read from the binary log, so its changes clear its caches: "+
			"it may have a COMPRESSED column, or have been altered outside the log", "table", t.name.String())
	}
	return fits
}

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
		if !mayHaveChanged(i, before, after) {
			filled[i] = before[i]
		}
	}
	row := t.row(filled)
	row.Changed = func() (columns []string, _ error) {
		for i := range after {
			switch {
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
