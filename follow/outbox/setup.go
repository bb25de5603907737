package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/corral/corral/follow/internal/source"
)

var (
	idColumn     = regexp.MustCompile(`(?i:(^|_)id)$|[a-z]I[dD]$`)
	secretColumn = regexp.MustCompile(`(?i)passw|(^|_)secrets?($|_)`)
)

// A Table is a table for [SetupSQL] to put triggers on.
type Table struct {
	// Name is the table's name, in the form that a follow.Rule takes.
	Name string
	// Columns lists the columns that rules read. Only their values reach the outbox. The default is
	// the columns that are indexed, are foreign keys or are named like owner_id, except those named
	// like password or secret, and also any that the table's triggers already record.
	Columns []string

	// CompareLarge makes PostgreSQL's trigger read values of over 2 kB, to see whether an update
	// has changed them. Without it they count as changed, so Rule.Ignore has no effect on a row
	// that has one.
	CompareLarge bool
	// RunAsCurrentUser makes MySQL's triggers run as the account that creates them. That account
	// must then never be dropped, or every write fails. By default the triggers run as
	// corral_outbox@localhost, a locked account that only an administrator's set-up can create.
	RunAsCurrentUser bool
}

// SetupSQL returns the statements that create the outbox of the follower called name, in db's
// default schema, and the triggers on tables. It reads db's catalogue, and changes nothing. If the
// statements could make a write fail, or on MySQL if the user lacks a privilege, it returns an
// error that says why.
//
// The statements change only what is missing, and give up on a lock after about a second. So an
// application may call SetupSQL and run the result at every start, on several instances at once.
// MySQL's driver needs multiStatements=true to run the script.
func SetupSQL(ctx context.Context, db *sql.DB, name string, tables ...Table) (_ string, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("corral/follow/outbox: %w", err)
		}
	}()
	if err := source.CheckName(name); err != nil {
		return "", err
	}
	if db == nil {
		return "", errors.New("the *sql.DB is nil")
	}

	s, err := openStore(ctx, db, name, time.Minute)
	if err != nil {
		return "", err
	}
	s.settingUp = true
	names := make([]source.TableName, len(tables))
	for i, want := range tables {
		names[i] = source.ParseTable(want.Name)
	}
	found, err := s.describe(ctx, db, names)
	if err != nil {
		return "", err
	}

	var plans []tablePlan
	for i, want := range tables {
		if err := s.checkTable(found[i], want); err != nil {
			return "", err
		}
		plans = addPlan(plans, setupPlan(found[i], want))
	}
	if plans, err = s.permittedPlans(ctx, db, plans); err != nil {
		return "", err
	}
	return s.script(plans), nil
}

// checkTable returns an error if t, which is nil for a missing table, cannot get want's triggers.
func (s *store) checkTable(t *table, want Table) error {
	switch {
	case t == nil:
		return fmt.Errorf("table %q does not exist", want.Name)
	case s.owns(t.TableName):
		return fmt.Errorf("table %q is the outbox's own, and cannot be followed", want.Name)
	case t.unsupported != "":
		return errors.New(t.unsupported)
	}
	for _, column := range want.Columns {
		if !t.has(column) {
			return fmt.Errorf("table %q has no column %q", want.Name, column)
		}
		if slices.Contains(t.virtual, column) {
			return virtualColumnError(t, column)
		}
	}
	return nil
}

// A tablePlan describes the triggers that one table should have.
type tablePlan struct {
	*table
	columns       []string // columns lists the columns to record.
	listed        bool     // listed means that the user gave the columns in Table.Columns.
	compareLarge  bool
	asCurrentUser bool
	definer       string // definer is the MySQL account to run as, or "" for ownDefiner.
}

// setupPlan returns the plan for a Table that was passed to SetupSQL.
func setupPlan(t *table, want Table) tablePlan {
	plan := tablePlan{table: t, listed: len(want.Columns) > 0, compareLarge: want.CompareLarge, asCurrentUser: want.RunAsCurrentUser}
	if plan.listed {
		plan.columns = t.recordable(want.Columns)
		return plan
	}
	// Columns that are already recorded stay, because a rule may be reading them.
	plan.columns = t.recordable(t.likelyColumns(), t.keptColumns())
	plan.compareLarge = plan.compareLarge || t.comparesLarge
	return plan
}

// fixPlan returns the plan for the SQL in a follower's error. The new triggers record the columns
// that are recorded already, those that the rules' keys read, and those in more.
func fixPlan(t *table, want source.Table, more ...string) tablePlan {
	for _, key := range want.Keys {
		more = append(more, key.Name)
	}
	if len(t.Triggers) == 0 {
		more = append(more, t.likelyColumns()...)
	}
	return tablePlan{table: t, columns: t.recordable(t.keptColumns(), more), compareLarge: t.comparesLarge, definer: t.definer}
}

// addPlan appends plan, or merges it into an earlier plan for the same table.
func addPlan(plans []tablePlan, plan tablePlan) []tablePlan {
	i := slices.IndexFunc(plans, func(other tablePlan) bool { return other.TableName == plan.TableName })
	if i < 0 {
		return append(plans, plan)
	}
	plans[i].columns = plan.recordable(plans[i].columns, plan.columns)
	plans[i].listed = plans[i].listed || plan.listed
	plans[i].compareLarge = plans[i].compareLarge || plan.compareLarge
	return plans
}

func (t *table) likelyColumns() (names []string) {
	for _, c := range t.Columns {
		if t.isLookupColumn(c.Name) && !secretColumn.MatchString(c.Name) {
			names = append(names, c.Name)
		}
	}
	return names
}

// keptColumns returns the recorded columns that new triggers go on recording. Legacy triggers
// recorded every column by default, so their secret columns are dropped, unless rows are looked up
// by them.
func (t *table) keptColumns() []string {
	return slices.DeleteFunc(slices.Clone(t.recorded), func(column string) bool {
		return t.legacy && secretColumn.MatchString(column) && !t.isLookupColumn(column)
	})
}

// isLookupColumn reports whether queries are likely to find rows by a column.
func (t *table) isLookupColumn(column string) bool {
	return slices.Contains(t.indexed, column) || idColumn.MatchString(column)
}

// recordable returns the columns in any of lists that a trigger can record, in the table's order.
func (t *table) recordable(lists ...[]string) (names []string) {
	listed := slices.Concat(lists...)
	for _, c := range t.Columns {
		if slices.Contains(listed, c.Name) && !slices.Contains(t.virtual, c.Name) {
			names = append(names, c.Name)
		}
	}
	return names
}
