package postgres

import (
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/corral/corral/follow/internal/source"
)

// A decoder gives the rows of pgoutput's messages to the rules.
type decoder struct {
	*term
	relations map[uint32]*relation
	open      *commit

	marks      bool          // The open transaction is a marker, of this term or of an earlier one.
	lastMarker pglogrepl.LSN // This is where the last such transaction ended.
}

// A relation is the stream's description of a table, as it was at that point of the WAL.
type relation struct {
	columns  []string
	identity []bool

	// What one catalog makes of it.
	catalog *catalog
	routes  []*route
}

// A route leads a relation's rows to one of the Plan's tables.
type route struct {
	index   int // This is the table's place in the Plan.
	table   *table
	columns []string
	logsOld []bool // by column
	lacks   func(column string) error
}

func (d *decoder) decode(message pglogrepl.Message) (ended *commit) {
	switch m := message.(type) {
	case *pglogrepl.RelationMessage:
		r := new(relation)
		for _, column := range m.Columns {
			r.columns, r.identity = append(r.columns, column.Name), append(r.identity, column.Flags&1 != 0)
		}
		d.relations[m.RelationID] = r
	case *pglogrepl.BeginMessage:
		d.open = &commit{xid: m.Xid, lastMarker: d.lastMarker, changes: d.sink.Begin()}
		d.marks = false
	case *pglogrepl.InsertMessage:
		d.row(m.RelationID, nil, m.Tuple, true)
	case *pglogrepl.UpdateMessage:
		d.row(m.RelationID, m.OldTuple, m.NewTuple, false)
	case *pglogrepl.DeleteMessage:
		d.row(m.RelationID, m.OldTuple, nil, false)
	case *pglogrepl.TruncateMessage:
		for _, oid := range m.RelationIDs {
			for _, table := range d.catalog.Load().byOID[oid] {
				d.open.changes.Table(table)
			}
		}
	case *pglogrepl.LogicalDecodingMessage:
		if !m.Transactional || m.Prefix != d.messagePrefix() {
			break
		}
		d.marks = true
		if awaited := d.marker.Load(); awaited != nil && string(m.Content) == awaited.content {
			d.open.marker = awaited
		}
	case *pglogrepl.CommitMessage:
		return d.end(m.TransactionEndLSN)
	}
	return nil
}

// end returns the open transaction, unless there is nothing to deliver for it.
func (d *decoder) end(at pglogrepl.LSN) *commit {
	d.open.end = at
	if d.marks {
		d.lastMarker = at
	}
	switch {
	case d.open.marker != nil:
		d.caughtUp = true
		return d.open
	case d.marks:
		d.replayed.add(at)
	case d.open.changes.Len() > 0:
		return d.open
	}
	return nil
}

func (d *decoder) row(oid uint32, oldTuple, newTuple *pglogrepl.TupleData, inserted bool) {
	r := d.relations[oid]
	r.updateRoutes(oid, d.catalog.Load())
	for _, route := range r.routes {
		var before, after *source.Row
		if newTuple != nil {
			after = route.newRow(valuesOf(newTuple))
		}
		if !inserted {
			if oldTuple != nil {
				before = route.newRow(valuesOf(oldTuple))
			} else { // the replica identity has not changed
				before = route.newRow(slices.Clone(after.Values))
			}
			for i, logged := range route.logsOld {
				if !logged { // it comes as NULL
					before.Values[i] = source.Value{}
				} else if after != nil && !after.Values[i].Known { // a large value that has not changed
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
		d.open.changes.Row(route.index, before, after)
	}
}

func (r *route) newRow(values []source.Value) *source.Row {
	return &source.Row{Columns: r.columns, Values: values, Lacks: r.lacks, Inexact: r.table.inexact}
}

// changed returns the columns that an update may have changed.
func (r *route) changed(before, after *source.Row) ([]string, error) {
	var changed []string
	for i, column := range r.columns {
		if !r.logsOld[i] {
			return nil, r.table.lacksOld(column)
		}
		if before.Values[i] != after.Values[i] {
			changed = append(changed, column)
		}
	}
	// A generated column that the stream leaves out goes by the columns that it is computed from.
	for _, input := range r.table.inputs {
		known := slices.Contains(r.columns, input.Of) || slices.Contains(changed, input.Of)
		if !known && slices.Contains(changed, input.Column) {
			changed = append(changed, input.Of)
		}
	}
	return changed, nil
}

// updateRoutes makes r's routes agree with c. A table that c has yet to know of gets no route, and
// its caches are cleared once a catalog has it.
func (r *relation) updateRoutes(oid uint32, c *catalog) {
	if r.catalog == c {
		return
	}
	r.catalog = c
	r.routes = nil
	for _, i := range c.byOID[oid] {
		t, logsOld := c.tables[i], slices.Clone(r.identity)
		// A partition's rows may come under its root, whose identity is not theirs.
		viaRoot := !slices.ContainsFunc(t.Members, func(m member) bool { return m.OID == oid && m.Kind == "r" })
		for j, column := range r.columns {
			logsOld[j] = (viaRoot || logsOld[j]) && t.logsOld(column)
		}
		r.routes = append(r.routes, &route{
			index: i, table: t, columns: r.columns, logsOld: logsOld, lacks: t.lacks,
		})
	}
}

func valuesOf(tuple *pglogrepl.TupleData) []source.Value {
	values := make([]source.Value, len(tuple.Columns))
	for i, column := range tuple.Columns {
		values[i] = source.Value{
			Text: string(column.Data), Known: column.DataType != pglogrepl.TupleDataTypeToast, Null: column.DataType == pglogrepl.TupleDataTypeNull,
		}
	}
	return values
}
