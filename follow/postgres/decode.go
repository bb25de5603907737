package postgres

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pglogrepl"

	"github.com/corral/corral/follow/internal/source"
)

// A decoder turns pgoutput's messages into commits, and passes each changed row to the rules.
type decoder struct {
	*term
	relations  map[uint32]*relation
	current    *commit       // current is the transaction that is being read.
	inMarker   bool          // inMarker means that current is a marker, of this term or an earlier one.
	lastMarker pglogrepl.LSN // lastMarker is where the last marker's transaction ended.
}

// A relation is the stream's description of a table, as of one point in the WAL.
type relation struct {
	columns    []string
	inIdentity []bool // inIdentity says, for each column, whether it is in the replica identity.

	routes  []*route
	catalog *catalog // catalog is the one that routes were computed from.
}

// A route connects a relation to one of the followed tables: itself, an ancestor or a partition.
type route struct {
	*table
	index   int // index is the table's index in Plan.Tables.
	columns []string
	hasOld  []bool // hasOld says, for each column, whether the WAL has its old values.
}

// decode processes one pgoutput message. It returns a commit if the message ends a transaction that
// has something to deliver.
func (d *decoder) decode(message pglogrepl.Message) (ended *commit) {
	switch m := message.(type) {
	case *pglogrepl.RelationMessage:
		r := new(relation)
		for _, column := range m.Columns {
			r.columns = append(r.columns, column.Name)
			r.inIdentity = append(r.inIdentity, column.Flags&1 != 0)
		}
		d.relations[m.RelationID] = r
	case *pglogrepl.BeginMessage:
		d.current = &commit{xid: m.Xid, lastMarker: d.lastMarker, changes: d.sink.Begin()}
		d.inMarker = false
	case *pglogrepl.InsertMessage:
		d.addRow(m.RelationID, nil, m.Tuple)
	case *pglogrepl.UpdateMessage:
		// An update comes with no old row if the columns of the replica identity have not changed.
		d.addRow(m.RelationID, cmp.Or(m.OldTuple, m.NewTuple), m.NewTuple)
	case *pglogrepl.DeleteMessage:
		d.addRow(m.RelationID, m.OldTuple, nil)
	case *pglogrepl.TruncateMessage:
		for _, oid := range m.RelationIDs {
			for _, table := range d.catalog.Load().tablesOf(oid) {
				d.current.changes.Table(table)
			}
		}
	case *pglogrepl.LogicalDecodingMessage:
		if !m.Transactional || m.Prefix != d.messagePrefix() {
			break
		}
		d.inMarker = true
		if awaited := d.marker.Load(); awaited != nil && string(m.Content) == awaited.content {
			d.current.marker = awaited
		}
	case *pglogrepl.CommitMessage:
		return d.end(m.TransactionEndLSN)
	}
	return nil
}

// end finishes the current transaction, and returns it unless there is nothing to deliver.
func (d *decoder) end(at pglogrepl.LSN) *commit {
	d.current.end = at
	if d.inMarker {
		d.lastMarker = at
	}
	switch {
	case d.current.marker != nil:
		d.caughtUp = true
		return d.current
	case d.inMarker:
		d.replayed.add(at)
	case d.current.changes.Len() > 0:
		return d.current
	}
	return nil
}

// addRow passes a changed row to the rules of each table that it belongs to. oldTuple is nil for an
// insert, and newTuple for a delete.
func (d *decoder) addRow(oid uint32, oldTuple, newTuple *pglogrepl.TupleData) {
	r := d.relations[oid]
	r.updateRoutes(oid, d.catalog.Load())
	for _, route := range r.routes {
		before := route.newRow(oldTuple)
		after := route.newRow(newTuple)
		if before != nil {
			for i, logged := range route.hasOld {
				if !logged { // An old value that is not logged is unknown, although it may arrive as NULL.
					before.Values[i] = source.Value{}
				} else if after != nil && !after.Values[i].Known { // The new row omits an unchanged large value.
					after.Values[i] = before.Values[i]
				}
			}
		}
		if before != nil && after != nil {
			after.Changed = func() ([]string, error) { return route.changed(before, after) }
		}
		if d.asciiOnly {
			withholdNonASCII(before)
			withholdNonASCII(after)
		}
		d.current.changes.Row(route.index, before, after)
	}
}

// newRow converts a tuple to a row. It returns nil for a nil tuple.
func (r *route) newRow(tuple *pglogrepl.TupleData) *source.Row {
	if tuple == nil {
		return nil
	}
	values := make([]source.Value, len(tuple.Columns))
	for i, column := range tuple.Columns {
		values[i] = source.Value{
			Text:  string(column.Data),
			Known: column.DataType != pglogrepl.TupleDataTypeToast,
			Null:  column.DataType == pglogrepl.TupleDataTypeNull,
		}
	}
	return &source.Row{Columns: r.columns, Values: values, MissingColumnError: r.missingValueError, Inexact: r.Inexact}
}

// changed returns the columns that an update may have changed.
func (r *route) changed(before, after *source.Row) ([]string, error) {
	var changed []string
	for i, column := range r.columns {
		if !r.hasOld[i] {
			return nil, r.missingOldValueError(column)
		}
		if before.Values[i] != after.Values[i] {
			changed = append(changed, column)
		}
	}
	// A generated column that the stream omits counts as changed if any of its inputs has changed.
	for _, input := range r.Inputs {
		known := slices.Contains(r.columns, input.Of) || slices.Contains(changed, input.Of)
		if !known && slices.Contains(changed, input.Column) {
			changed = append(changed, input.Of)
		}
	}
	return changed, nil
}

// updateRoutes recomputes r's routes if c is a new catalog. A table that c does not know yet gets
// no route, and its caches are cleared once a later catalog has it.
func (r *relation) updateRoutes(oid uint32, c *catalog) {
	if r.catalog == c {
		return
	}
	r.catalog = c
	r.routes = nil
	for _, i := range c.tablesOf(oid) {
		t := (*c)[i]
		hasOld := slices.Clone(r.inIdentity)
		// A partition's rows may be published under its root, whose replica identity is not theirs.
		viaRoot := !slices.ContainsFunc(t.Members, func(m member) bool { return m.OID == oid && m.Kind == "r" })
		for j, column := range r.columns {
			hasOld[j] = (viaRoot || hasOld[j]) && t.logsOld(column)
		}
		r.routes = append(r.routes, &route{index: i, table: t, columns: r.columns, hasOld: hasOld})
	}
}

// withholdNonASCII makes row's non-ASCII values unknown. A rule that reads one clears its cache.
func withholdNonASCII(row *source.Row) {
	if row == nil {
		return
	}
	for i, value := range row.Values {
		if !strings.ContainsFunc(value.Text, func(r rune) bool { return r >= utf8.RuneSelf }) {
			continue
		}
		row.Values[i].Known = false
		lacks := row.MissingColumnError
		withheld := row.Columns[i]
		row.MissingColumnError = func(column string) error {
			if column != withheld {
				return lacks(column)
			}
			return source.NewSetupError("", "column %q has text that is not ASCII, in a database that is not UTF8: "+
				"such text can be read only if the DSN has client_encoding=UTF8, as the application's "+
				"must too, and no row has a character that UTF-8 lacks", column)
		}
	}
}
