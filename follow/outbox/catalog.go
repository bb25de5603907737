package outbox

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/corral/corral/follow/internal/source"
)

// A route connects outbox rows to a followed table, as of one catalogue reading. It is immutable.
type route struct {
	store       *store
	index       int          // index is the table's index in Plan.Tables.
	want        source.Table // want is what the rules need from the table.
	table       *table
	hasTriggers bool // hasTriggers is false for a table in Options.WithoutTriggers.
	layout      string

	times      []string // times lists PostgreSQL's timestamp columns.
	localTimes []string // localTimes lists the columns recorded in each writer's own time zone.

	// These errors say why an update's changed columns are unknown. Each is built at most once,
	// because it holds a lot of SQL and may be needed for every row.
	largeValuesError, layoutError func() error
}

// readCatalog returns the state of each followed table, and updates the routes to match.
func (t *term) readCatalog(ctx context.Context) ([]source.TableState, error) {
	found, err := t.conn.describe(ctx, t.store, append(source.Names(t.Tables), t.store.outboxName()))
	if err != nil {
		return nil, err
	}
	outbox := found[len(t.Tables)]
	if outbox == nil {
		return nil, t.missingTableError(ctx, t.conn, t.store, t.store.outbox())
	}
	if outbox.unsupported != "" {
		return nil, source.NewSetupError("", "%s", outbox.unsupported)
	}
	t.ids.noteStorage(outbox.Storage)

	states := make([]source.TableState, len(t.Tables))
	routes := make(map[string][]*route)
	for i, want := range t.Tables {
		if found[i] == nil {
			states[i].Err = t.store.syntax().Missing(want.TableName, "")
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
		if r.table.legacy {
			t.warnOnce("corral: the outbox's triggers are from an older release, "+
				"and some migrations and values can make them fail a write: "+
				"run outbox.SetupSQL again, on MySQL as an administrator", "table", r.table.String())
		}
	}
	return states, t.reroute(ctx, routes)
}

// reroute replaces the routes. If a table has gone, its outbox rows will be dropped, so the lease
// must first forbid a successor to continue from any earlier position.
func (t *term) reroute(ctx context.Context, routes map[string][]*route) error {
	last := t.routes
	t.routes = routes
	if last == nil || maps.EqualFunc(last, routes, func(a, b []*route) bool { return len(a) == len(b) }) {
		return nil
	}
	t.minRound.Store(t.round + 1)
	return t.renew(ctx)
}

func (t *term) newRoute(index int, found *table) *route {
	want := t.Tables[index]
	r := &route{
		store: t.store, index: index, want: want, table: found,
		hasTriggers: t.needsTriggers(want.TableName), layout: found.layout(),
	}
	for _, c := range found.Columns {
		switch {
		case strings.HasPrefix(c.Type, "timestamp") && strings.HasSuffix(c.Type, "time zone"):
			r.times = append(r.times, c.Name)
		case c.Type == "timestamp" && found.legacy: // Only MySQL calls the type plain "timestamp".
			r.localTimes = append(r.localTimes, c.Name)
		}
	}

	r.largeValuesError = sync.OnceValue(func() error {
		plan := fixPlan(found, want)
		plan.compareLarge = true
		return source.NewSetupError(t.store.script([]tablePlan{plan}),
			"the triggers of table %s do not compare values of over 2 kB: set CompareLarge in its outbox.Table", r.name())
	})
	r.layoutError = sync.OnceValue(func() error {
		return source.NewSetupError(r.fixSQL(), "the triggers of table %s were not made for its present columns, "+
			"so they cannot say which ones an update has changed", r.name())
	})
	return r
}

func (r *route) name() string { return r.table.Quoted(r.store.syntax().Quote) }

// fixSQL returns the script for working triggers, which also record the columns in more.
func (r *route) fixSQL(more ...string) string {
	return r.store.script([]tablePlan{fixPlan(r.table, r.want, more...)})
}

// check returns an error if the table needs triggers and has no working ones.
func (r *route) check() error {
	switch {
	case !r.hasTriggers:
	case r.table.unsupported != "":
		return source.NewSetupError("", "%s", r.table.unsupported)
	case r.table.fault != "":
		return source.NewSetupError(r.fixSQL(), "%s", r.table.fault)
	}
	return nil
}

// checkKey returns an error if a rule cannot read key from the table's outbox rows.
func (r *route) checkKey(key source.KeyColumn) error {
	_, err := r.store.syntax().Column(r.table.TableName, r.table.Columns, key)
	triggersWork := r.hasTriggers && r.table.fault == ""
	if err == nil && triggersWork && !r.table.records(key.Name) {
		return r.missingValueError(key.Name)
	}
	return err
}

// missingValueError explains why an outbox row has no value for a column.
func (r *route) missingValueError(column string) error {
	name := r.store.syntax().Quote(column)
	switch {
	case !r.table.has(column):
		return r.store.syntax().NoColumn(r.table.TableName, column)
	case r.hasTriggers && slices.Contains(r.table.virtual, column):
		return virtualColumnError(r.table, column)
	case slices.Contains(r.localTimes, column):
		return source.NewSetupError(r.fixSQL(column),
			"the triggers of table %s record column %s in each writer's own time zone", r.name(), name)
	case !r.hasTriggers || r.table.records(column):
		return fmt.Errorf("a row of the outbox lacks column %s", name)
	}
	return source.NewSetupError(r.fixSQL(column),
		"the triggers of table %s leave out column %s, which belongs in the Columns of its outbox.Table", r.name(), name)
}
