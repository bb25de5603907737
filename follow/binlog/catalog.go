package binlog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/follow/binlog/internal/column"
	"github.com/corral/corral/follow/internal/mysqlsql"
	"github.com/corral/corral/follow/internal/source"
)

// A catalog is one reading of the server's catalogue. It is immutable once the stream runs. Its
// names are in the form that serverInfo.key gives, and its slices in the Plan's order.
type catalog struct {
	routes  map[source.TableName]*route
	origins [][]source.TableName // A table's origins are itself and those that cascade to it.
	states  []source.TableState
}

// A route says what the changes of a table mean for the followed tables.
type route struct {
	table       *table
	planIndexes []int // planIndexes has the table's indexes in the Plan, which may name it in two ways.
	cascades    []cascade
}

// A catalogReader reads the catalogue for a term. It is safe for concurrent use.
type catalogReader struct {
	conn   *controlConn
	latest atomic.Pointer[catalog]

	mu       sync.Mutex // mu is held through a reading, so that none replaces a later one.
	charsets map[string]column.Charset
}

func newCatalogReader(conn *controlConn) *catalogReader {
	r := &catalogReader{conn: conn, charsets: maps.Clone(column.Unicode)}
	r.latest.Store(new(catalog))
	return r
}

func (r *catalogReader) current() *catalog { return r.latest.Load() }

// refresh reads the catalogue. A table whose definition is as before keeps its columns, unless it
// is among the changed ones: it may have been altered, and altered back.
func (r *catalogReader) refresh(ctx context.Context, changed map[source.TableName]bool) (*catalog, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := &catalog{routes: make(map[source.TableName]*route)}
	var described []*table
	routeOf := func(name source.TableName) (*route, error) {
		if known := next.routes[name]; known != nil {
			return known, nil
		}
		var last *table
		if lastRoute := r.current().routes[name]; lastRoute != nil {
			last = lastRoute.table
		}
		t, err := r.readTable(ctx, name, last, changed[name])
		if err != nil {
			return nil, err
		}
		if t != last {
			described = append(described, t)
		}
		next.routes[name] = &route{table: t}
		return next.routes[name], nil
	}
	for i := range r.conn.Tables {
		if err := r.trace(next, i, routeOf); err != nil {
			return nil, err
		}
	}

	// Any statement that has shaped these definitions is in the log by now.
	status, err := r.conn.readLogStatus(ctx)
	if err != nil {
		return nil, err
	}
	for _, t := range described {
		t.validAfter = status.end
	}
	unlogged, err := r.conn.unloggedChanges(ctx)
	if err != nil {
		return nil, err
	}
	for i := range r.conn.Tables {
		state := r.stateOf(next, i, &status)
		state.Signature += unlogged
		next.states = append(next.states, state)
	}
	r.latest.Store(next)
	return next, nil
}

// trace adds the routes of a followed table, and of every table whose changes cascade to it.
func (r *catalogReader) trace(c *catalog, planIndex int, routeOf func(source.TableName) (*route, error)) error {
	name := r.conn.Tables[planIndex].TableName
	name.Schema = cmp.Or(name.Schema, r.conn.schema)
	origins := []source.TableName{r.conn.server.key(name)}
	own, err := routeOf(origins[0])
	if err != nil {
		return err
	}
	own.planIndexes = append(own.planIndexes, planIndex)

	// The list grows as the loop finds the parents of its tables.
	for i := 0; i < len(origins); i++ {
		for _, key := range c.routes[origins[i]].table.foreignKeys {
			key.parent = r.conn.server.key(key.parent)
			parent, err := routeOf(key.parent)
			if err != nil {
				return err
			}
			parent.cascades = append(parent.cascades, cascade{key, planIndex})
			if !slices.Contains(origins, key.parent) {
				origins = append(origins, key.parent)
			}
		}
	}
	c.origins = append(c.origins, origins)
	return nil
}

// stateOf returns the state of a followed table.
func (r *catalogReader) stateOf(c *catalog, planIndex int, status *logStatus) source.TableState {
	origins := c.origins[planIndex]
	own := c.routes[origins[0]].table
	if own.err != nil {
		return source.TableState{Err: own.err}
	}

	state := source.TableState{KeyErrs: own.checkKeys(r.conn.Tables[planIndex].Keys)}
	for _, name := range origins {
		t := c.routes[name].table
		state.Signature += t.definition
		state.Err = cmp.Or(state.Err, status.checkFilters(name.Schema))
		if t.err != nil && !t.isMissing { // A foreign key may refer to a table that is yet to be created.
			state.Err = cmp.Or(state.Err, fmt.Errorf("table %s has a cascading foreign key whose parent cannot be followed: %w",
				own.name.Quoted(mysqlsql.Name), t.err))
		}
	}
	if state.Err == nil && len(status.logged)+len(status.ignored) > 0 {
		r.conn.warnOnce("corral: the server has binlog_do_db or binlog_ignore_db, " +
			"so a TRUNCATE is missed if its writer's default database is left out of the log")
	}
	return state
}

// trustSinceCheckpoints lets the first catalog decode the rows that a resumed dump replays. It is
// given the checkpoints at which each followed table had the signature that it has now. Such a
// table has its present definition from there on, at least until the dump shows a change of it.
func (r *catalogReader) trustSinceCheckpoints(checkpoints [][]string) {
	first := r.current()
	for planIndex, origins := range first.origins {
		for _, name := range origins {
			if len(checkpoints[planIndex]) > 0 {
				first.routes[name].table.validAfter = position{}
			}
		}
	}
}
