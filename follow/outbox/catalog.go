package outbox

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/follow/internal/source"
)

// A table is what the catalogue says about a followed table, the outbox or the leader table.
type table struct {
	// The JSON of the exported fields is part of the table signature. A leader compares that with
	// its predecessor's, which may be of another release. So changing an exported field, here or in
	// trigger, member or cascade, would clear every cache once.
	source.TableName // TableName always has its schema.
	Columns          []source.Column
	Storage          []string // Storage changes when the rows are truncated or rewritten.
	Triggers         []trigger
	Members          []member  `json:",omitempty"` // Members is set only on PostgreSQL.
	Cascades         []cascade `json:",omitempty"` // Cascades is set only on MySQL and MariaDB.

	definitions   string   // definitions is pgsql.Table.Definitions.
	grantsVersion string   // grantsVersion changes with each GRANT or REVOKE on the table or its schema.
	indexed       []string // indexed lists the columns that are in an index or a foreign key.
	inexact       []string // inexact is the value for source.Row.Inexact.
	virtual       []string // virtual lists the columns that PostgreSQL does not compute for a trigger.
	unsupported   string   // unsupported says why the table cannot have triggers, or serve as the outbox.

	// These fields describe the table's triggers.
	fault         string   // fault says why the triggers do not work, or is empty.
	recorded      []string // recorded lists the columns whose values reach the outbox.
	legacy        bool     // legacy means that the triggers were made by the release at commit 81049aa.
	comparesLarge bool     // comparesLarge means that the triggers were made with Table.CompareLarge.
	definer       string   // definer is the MySQL account that the triggers run as, if it exists.
	strayTriggers []string // strayTriggers names the triggers that a rename took to another table.
}

// A trigger is an enabled trigger that fills the outbox.
type trigger struct {
	Name, Table string
	Version     string // Version changes when the trigger is replaced.
	Body        string // Body is the trigger's text on MySQL, and its arguments in hex on PostgreSQL.

	definer string
}

// column returns a column by name, or the zero Column.
func (t *table) column(name string) source.Column {
	if i := slices.IndexFunc(t.Columns, func(c source.Column) bool { return c.Name == name }); i >= 0 {
		return t.Columns[i]
	}
	return source.Column{}
}

// inWritersZone reports whether the triggers record c in each writer's own time zone, as legacy
// ones do on MySQL. Only MySQL calls the type plain "timestamp".
func (t *table) inWritersZone(c source.Column) bool { return t.legacy && c.Type == "timestamp" }

func (t *table) has(column string) bool     { return t.column(column).Name != "" }
func (t *table) records(column string) bool { return slices.Contains(t.recorded, column) }

// signature returns the table signature: text that changes whenever the table's rows may have
// changed without the outbox showing it. The follower then clears the table's caches.
func (t *table) signature(outbox *table) string {
	text, _ := json.Marshal(t) // Strings cannot fail to marshal.
	signature := fmt.Sprint(outbox.Storage, string(text)) + t.definitions
	if len(t.Triggers) > 0 && !t.legacy {
		// The triggers record nothing while they lack a privilege on the outbox.
		signature += outbox.grantsVersion
	}
	return signature
}

// layout returns a digest of the table's list of columns. A trigger's change flags are positional,
// so the trigger also writes the layout that it was made for.
func (t *table) layout() string {
	var parts []string
	for _, c := range t.Columns {
		parts = append(parts, c.Name, c.Type)
	}
	return digest(parts...)
}

// digest hashes parts to 12 hexadecimal digits. The database stores them, so they must not change.
func digest(parts ...string) string {
	return fmt.Sprintf("%012x", xxhash.Sum64(fmt.Appendf(nil, "%q", parts))>>16)
}

func virtualColumnError(t *table, column string) error {
	return source.NewSetupError("",
		"column %q of table %q is virtual, so a trigger cannot read it: compute it with follow.KeysFunc", column, t.TableName)
}

// A route connects outbox rows to a followed table, as of one catalogue reading. It is immutable.
type route struct {
	store       *store
	index       int          // index is the table's index in Plan.Tables.
	want        source.Table // want is what the rules need from the table.
	table       *table
	hasTriggers bool // hasTriggers is false for a table in Options.WithoutTriggers.
	layout      string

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
	case r.table.inWritersZone(r.table.column(column)):
		return source.NewSetupError(r.fixSQL(column),
			"the triggers of table %s record column %s in each writer's own time zone", r.name(), name)
	case !r.hasTriggers || r.table.records(column):
		return fmt.Errorf("a row of the outbox lacks column %s", name)
	}
	return source.NewSetupError(r.fixSQL(column),
		"the triggers of table %s leave out column %s, which belongs in the Columns of its outbox.Table", r.name(), name)
}
