package postgres

import (
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/corral/corral/internal/feed"
)

// A decoder gives the rows of pgoutput's messages to the rules.
type decoder struct {
	*term
	relations map[uint32]*relation
	open      *commit
}

// A relation is the stream's description of a table, as it was at that point of the WAL.
type relation struct {
	columns  []string
	identity []bool

	// What one catalog makes of it.
	catalog *catalog
	routes  []route
}

// A route leads a relation's rows to one of the Plan's tables.
type route struct {
	table   int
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
		d.open = &commit{xid: m.Xid, at: m.FinalLSN, changes: d.sink.Begin()}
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
		if awaited := d.marker.Load(); m.Transactional && awaited != nil && string(m.Content) == awaited.content {
			d.open.marker = awaited
		}
	case *pglogrepl.CommitMessage:
		if d.open.end = m.TransactionEndLSN; d.open.marker != nil || d.open.changes.Len() > 0 {
			return d.open
		}
	}
	return nil
}

func (d *decoder) row(oid uint32, oldTuple, newTuple *pglogrepl.TupleData, inserted bool) {
	r := d.relations[oid]
	r.follow(oid, d.catalog.Load())
	for _, route := range r.routes {
		var before, after *feed.Row
		if newTuple != nil {
			after = &feed.Row{Columns: r.columns, Values: valuesOf(newTuple), Lacks: route.lacks}
		}
		if !inserted {
			before = &feed.Row{Columns: r.columns, Lacks: route.lacks}
			if oldTuple != nil {
				before.Values = valuesOf(oldTuple)
			} else { // the replica identity has not changed
				before.Values = slices.Clone(after.Values)
			}
			for i, logged := range route.logsOld {
				if !logged { // it comes as NULL
					before.Values[i] = feed.Value{}
				} else if after != nil && !after.Values[i].Known { // a large value that has not changed
					after.Values[i] = before.Values[i]
				}
			}
		}
		d.open.changes.Row(route.table, before, after)
	}
}

// follow brings r's routes up to date. A table that the catalog has yet to know of gets none, and its
// caches are cleared once it does.
func (r *relation) follow(oid uint32, c *catalog) {
	if r.catalog == c {
		return
	}
	r.catalog, r.routes = c, nil
	for _, i := range c.byOID[oid] {
		t, logsOld := c.tables[i], slices.Clone(r.identity)
		// A partition's rows may come under its root, whose identity is not theirs.
		viaRoot := !slices.ContainsFunc(t.Members, func(m member) bool { return m.OID == oid && m.Kind == "r" })
		for j, column := range r.columns {
			logsOld[j] = (viaRoot || logsOld[j]) && t.logsOld(column)
		}
		r.routes = append(r.routes, route{i, logsOld, t.lacks})
	}
}

func valuesOf(tuple *pglogrepl.TupleData) []feed.Value {
	values := make([]feed.Value, len(tuple.Columns))
	for i, column := range tuple.Columns {
		values[i] = feed.Value{
			Text: string(column.Data), Known: column.DataType != pglogrepl.TupleDataTypeToast, Null: column.DataType == pglogrepl.TupleDataTypeNull,
		}
	}
	return values
}
