package binlog

import (
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/corral/corral/follow/internal/source"
)

// cascadesAreLogged is the flag by which MySQL 9.6 and later say that the rows which a cascade
// changes have events of their own.
const cascadesAreLogged = 1 << 4

// encodedRows is the body of a row event, and the offset in it at which the rows begin.
type encodedRows struct {
	body   []byte
	offset int
}

// decodeHeader is called by the parser, and leaves the rows for handleRows. So other tables cost
// little and cannot stop the dump, and a compressed transaction is not decoded all at once.
func (r *reader) decodeHeader(e *replication.RowsEvent, body []byte) error {
	offset, err := e.DecodeHeader(body)
	r.undecoded[e] = encodedRows{body, offset}
	return err
}

// handleRows passes changed rows to the rules, and clears the tables that they cascade to.
func (r *reader) handleRows(e *replication.RowsEvent, eventType replication.EventType) {
	encoded := r.undecoded[e]
	delete(r.undecoded, e)
	name := source.TableName{Schema: string(e.Table.Schema), Name: string(e.Table.Table)}
	route := r.catalog.current().routes[r.server.key(name)]
	if route == nil {
		return
	}
	t := route.table
	cascades := route.cascades
	if e.Type() == replication.EnumRowsEventTypeInsert || e.Flags&cascadesAreLogged != 0 && !r.server.isMariaDB {
		cascades = nil
	}

	e = new(*e) // The decoded rows go into a copy, as a compressed transaction keeps all its events.
	if !r.decode(t, e, encoded) {
		for _, planIndex := range route.planIndexes {
			r.changes().Table(planIndex)
		}
		for _, c := range cascades {
			r.changes().Table(c.planIndex)
		}
		return
	}
	if eventType == replication.PARTIAL_UPDATE_ROWS_EVENT {
		omitUntouchedDocuments(e)
	}
	for before, after := range changedRows(e) {
		for _, planIndex := range route.planIndexes {
			r.changes().Row(planIndex, t.row(before), t.newRow(before, after))
		}
		for _, c := range cascades {
			if c.isFiredBy(t, before, after) {
				r.changes().Table(c.planIndex)
			}
		}
	}
}

// decode fills in an event's rows, and reports false unless they have the columns of t.
func (r *reader) decode(t *table, e *replication.RowsEvent, encoded encodedRows) bool {
	if t.err != nil || !t.validAfter.before(r.dump.at) {
		return false
	}
	fits := len(e.Table.ColumnType) == len(t.columns)+t.hiddenColumns
	for i := 0; fits && i < len(t.columns); i++ {
		fits = t.columns[i].IsLoggedAs(e.Table.ColumnType[i])
	}
	fits = fits && e.DecodeData(encoded.offset, encoded.body) == nil
	if !fits {
		r.warnOnce("corral: the rows of a table cannot be read from the binary log, so its changes clear its caches: "+
			"it may have a COMPRESSED column, or have been altered outside the log", "table", t.name.String())
	}
	return fits
}
