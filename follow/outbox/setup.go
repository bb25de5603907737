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

// setupQueryLimit is how long the server may work on one of SetupSQL's catalogue queries.
const setupQueryLimit = time.Minute

var (
	idColumn     = regexp.MustCompile(`(?i:(^|_)id)$|[a-z]I[dD]$`)
	secretColumn = regexp.MustCompile(`(?i)passw|(^|_)secrets?($|_)`)
)

// A Table is one to put triggers on.
type Table struct {
	// Name is as a follow.Rule takes it.
	Name string
	// Columns are those that rules read, and the only ones whose values reach the outbox. The
	// default is the columns that are indexed, are foreign keys or are named like owner_id, and
	// those that the table's triggers record already. It leaves out those named like password or
	// secret.
	Columns []string

	// CompareLarge has PostgreSQL's trigger read values of over 2 kB, to see whether an update has
	// changed them. Without it they count as changed, so Rule.Ignore has no effect on a row
	// that has one.
	CompareLarge bool
	// RunAsCurrentUser has MySQL's triggers run as the account that makes them, which must then
	// never be dropped, or every write fails. By default they run as corral_outbox@localhost, a
	// locked account that the set-up makes, which takes an administrator.
	RunAsCurrentUser bool
}

// SetupSQL returns the statements that make the outbox of the follower called name, in db's default
// schema, and the triggers of tables. It reads db's catalogue, and changes nothing. If the
// statements could make a write fail, or on MySQL if the user lacks a right, it returns an error
// that says why.
//
// The statements change only what is missing, and give up on a lock after about a second. So a
// service may call SetupSQL and run the result at every start, on several instances at once.
// MySQL's driver needs multiStatements=true to run the script.
func SetupSQL(ctx context.Context, db *sql.DB, name string, tables ...Table) (string, error) {
	text, err := setupSQL(ctx, db, name, tables)
	if err != nil {
		return "", fmt.Errorf("corral/follow/outbox: %w", err)
	}
	return text, nil
}

func setupSQL(ctx context.Context, db *sql.DB, name string, tables []Table) (string, error) {
	if err := source.CheckName(name); err != nil {
		return "", err
	}
	if db == nil {
		return "", errors.New("the *sql.DB is nil")
	}
	b, err := openBox(ctx, db, name, setupQueryLimit)
	if err != nil {
		return "", err
	}
	b.settingUp = true
	names := make([]source.TableName, len(tables))
	for i, want := range tables {
		names[i] = source.ParseTable(want.Name)
	}
	found, err := b.describe(ctx, db, names)
	if err != nil {
		return "", err
	}
	var plans []tablePlan
	for i, want := range tables {
		if err := b.checkTable(found[i], want); err != nil {
			return "", err
		}
		plans = addPlan(plans, setupPlan(found[i], want))
	}
	if plans, err = b.approve(ctx, db, plans); err != nil {
		return "", err
	}
	return b.script(plans), nil
}

func (b *box) checkTable(t *table, want Table) error {
	switch {
	case t == nil:
		return fmt.Errorf("table %q does not exist", want.Name)
	case b.owns(t.TableName):
		return fmt.Errorf("table %q is the outbox's own, and cannot be followed", want.Name)
	case t.unfit != "":
		return errors.New(t.unfit)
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

// A tablePlan is the triggers that one table should have.
type tablePlan struct {
	*table
	columns       []string // The triggers record these.
	listed        bool     // The user has asked for those columns by name.
	compareLarge  bool
	asCurrentUser bool
	definer       string // On MySQL the triggers run as this account. It is empty for the default.
}

func setupPlan(t *table, want Table) tablePlan {
	plan := tablePlan{table: t, listed: len(want.Columns) > 0, compareLarge: want.CompareLarge, asCurrentUser: want.RunAsCurrentUser}
	if plan.listed {
		plan.columns = t.inOrder(want.Columns)
		return plan
	}
	// The columns that are recorded already stay, since a rule may be reading them.
	plan.columns = t.inOrder(t.likelyColumns(), t.keptColumns())
	plan.compareLarge = plan.compareLarge || t.comparesLarge
	return plan
}

// repairPlan returns triggers that record what they did before, the rules' keys, and more columns.
func repairPlan(t *table, want source.Table, more ...string) tablePlan {
	for _, key := range want.Keys {
		more = append(more, key.Name)
	}
	if len(t.Triggers) == 0 {
		more = append(more, t.likelyColumns()...)
	}
	return tablePlan{table: t, columns: t.inOrder(t.keptColumns(), more), compareLarge: t.comparesLarge, definer: t.definer}
}

// addPlan merges the plans of a table that is listed twice.
func addPlan(plans []tablePlan, plan tablePlan) []tablePlan {
	i := slices.IndexFunc(plans, func(other tablePlan) bool { return other.TableName == plan.TableName })
	if i < 0 {
		return append(plans, plan)
	}
	plans[i].columns = plan.inOrder(plans[i].columns, plan.columns)
	plans[i].listed = plans[i].listed || plan.listed
	plans[i].compareLarge = plans[i].compareLarge || plan.compareLarge
	return plans
}

// likelyColumns returns the columns that a rule is likely to read.
func (t *table) likelyColumns() (names []string) {
	for _, c := range t.Columns {
		if t.looksUpBy(c.Name) && !secretColumn.MatchString(c.Name) {
			names = append(names, c.Name)
		}
	}
	return names
}

// keptColumns returns the recorded columns that new triggers take over. The triggers of commit
// 81049aa recorded every column by default, so a secret is dropped unless rows are looked up by it.
func (t *table) keptColumns() []string {
	return slices.DeleteFunc(slices.Clone(t.recorded), func(column string) bool {
		return t.outdated && secretColumn.MatchString(column) && !t.looksUpBy(column)
	})
}

func (t *table) looksUpBy(column string) bool {
	return slices.Contains(t.indexed, column) || idColumn.MatchString(column)
}

// inOrder returns the columns that a trigger can record, of those in any list, in the table's
// order.
func (t *table) inOrder(lists ...[]string) (names []string) {
	listed := slices.Concat(lists...)
	for _, c := range t.Columns {
		if slices.Contains(listed, c.Name) && !slices.Contains(t.virtual, c.Name) {
			names = append(names, c.Name)
		}
	}
	return names
}
