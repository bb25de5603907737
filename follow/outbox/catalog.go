package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/corral/corral/follow/internal/source"
)

// A route leads the outbox's rows to one of the Plan's tables. It does not change.
type route struct {
	box         *box
	index       int // It is the table's place in the Plan.
	want        source.Table
	table       *table
	hasTriggers bool
	layout      string

	times      []string // These are PostgreSQL's timestamp columns.
	localTimes []string // The triggers record these columns in each writer's own time zone.

	// These say why the columns that an update has changed are not known. They hold a lot of SQL,
	// and may be asked for at every row.
	largeValuesError, layoutError func() error
}

// readCatalog returns the state of each table, and routes later rows by what it has found.
func (t *term) readCatalog(ctx context.Context) ([]source.TableState, error) {
	var found []*table
	err := t.conn.use(ctx, func(ctx context.Context, c *sql.Conn) (err error) {
		found, err = t.box.describe(ctx, c, append(source.Names(t.Tables), t.box.outboxName()))
		return err
	})
	if err != nil {
		return nil, err
	}
	outbox := found[len(t.Tables)]
	if outbox == nil {
		return nil, t.missing(ctx, t.conn, t.box, t.box.outbox())
	}
	if outbox.unfit != "" {
		return nil, source.NewSetupError("", "%s", outbox.unfit)
	}
	t.ids.noteStorage(outbox.Storage)

	states := make([]source.TableState, len(t.Tables))
	routes := make(map[string][]*route)
	for i, want := range t.Tables {
		if found[i] == nil {
			states[i].Err = t.box.spelling().Missing(want.TableName, "")
			continue
		}
		r := t.newRoute(i, found[i])
		states[i] = source.TableState{Signature: r.table.signature(outbox), Err: r.check()}
		for _, key := range want.Keys {
			states[i].KeyErrs = append(states[i].KeyErrs, r.checkKey(key))
		}
		for _, name := range []string{r.table.String(), r.table.Name} {
			routes[name] = append(routes[name], r)
		}
		if r.table.outdated {
			t.warnOnce("corral: the outbox's triggers are from an older release, and some migrations and values can make them fail a write: run outbox.SetupSQL again, on MySQL as an administrator", "table", r.table.String())
		}
	}
	return states, t.reroute(ctx, routes)
}

// reroute replaces the routes. If a table has gone, its rows are dropped from now on, so the lease
// must first say that no successor may continue from an earlier checkpoint.
func (t *term) reroute(ctx context.Context, routes map[string][]*route) error {
	last := t.routes
	t.routes = routes
	if last == nil || maps.EqualFunc(last, routes, func(a, b []*route) bool { return len(a) == len(b) }) {
		return nil
	}
	t.settled.Store(t.round + 1)
	return t.renew(ctx)
}

func (t *term) newRoute(index int, found *table) *route {
	want := t.Tables[index]
	r := &route{box: t.box, index: index, want: want, table: found, hasTriggers: t.needsTriggers(want.TableName), layout: found.layout()}
	for _, c := range found.Columns {
		switch {
		case strings.HasPrefix(c.Type, "timestamp") && strings.HasSuffix(c.Type, "time zone"):
			r.times = append(r.times, c.Name)
		case c.Type == "timestamp" && found.outdated: // This is MySQL's name for the type.
			r.localTimes = append(r.localTimes, c.Name)
		}
	}
	r.largeValuesError = sync.OnceValue(func() error {
		plan := repairPlan(found, want)
		plan.compareLarge = true
		return source.NewSetupError(t.box.script([]tablePlan{plan}), "the triggers of table %s do not compare values of over 2 kB: set CompareLarge in its outbox.Table", r.name())
	})
	r.layoutError = sync.OnceValue(func() error {
		return source.NewSetupError(r.repair(), "the triggers of table %s were not made for its present columns, so they cannot say which ones an update has changed", r.name())
	})
	return r
}

func (r *route) name() string { return r.table.Quoted(r.box.spelling().Quote) }

// repair returns the SQL for triggers that work, and that also record more columns.
func (r *route) repair(more ...string) string {
	return r.box.script([]tablePlan{repairPlan(r.table, r.want, more...)})
}

func (r *route) check() error {
	switch {
	case !r.hasTriggers:
	case r.table.unfit != "":
		return source.NewSetupError("", "%s", r.table.unfit)
	case r.table.fault != "":
		return source.NewSetupError(r.repair(), "%s", r.table.fault)
	}
	return nil
}

func (r *route) checkKey(key source.KeyColumn) error {
	_, err := r.box.spelling().Column(r.table.TableName, r.table.Columns, key)
	if err == nil && r.hasTriggers && r.table.fault == "" && !r.table.records(key.Name) {
		return r.lacks(key.Name)
	}
	return err
}

// lacks returns why a row has no value for a column.
func (r *route) lacks(column string) error {
	name := r.box.spelling().Quote(column)
	switch {
	case !r.table.has(column):
		return r.box.spelling().NoColumn(r.table.TableName, column)
	case r.hasTriggers && slices.Contains(r.table.virtual, column):
		return virtualColumnError(r.table, column)
	case slices.Contains(r.localTimes, column):
		return source.NewSetupError(r.repair(column), "the triggers of table %s record column %s in each writer's own time zone", r.name(), name)
	case !r.hasTriggers || r.table.records(column):
		return fmt.Errorf("a row of the outbox lacks column %s", name)
	}
	return source.NewSetupError(r.repair(column), "the triggers of table %s leave out column %s, which belongs in the Columns of its outbox.Table", r.name(), name)
}
