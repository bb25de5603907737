package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

const (
	// fixLockTimeout is how long the SQL in an error waits for locks, in total. It is well within
	// the default deadlock_timeout, so in a deadlock the fix fails, and not the application's
	// transaction.
	fixLockTimeout = 300 * time.Millisecond
	// maxFixedMembers is how many partitions one error has SQL for. The next error covers the rest.
	maxFixedMembers = 30
)

// A fault is a problem with a table's set-up, and its fix. The zero value means no problem.
type fault struct {
	cause      string
	statements []string // statements fix the fault. It is empty if there is no harmless fix.
	rewrites   bool     // rewrites means that the statements rewrite the table.
}

// err returns f as a source.SetupError, or nil for the zero fault.
func (f fault) err() error {
	switch {
	case f.cause == "":
		return nil
	case len(f.statements) == 0:
		return &source.SetupError{Cause: f.cause}
	case f.rewrites:
		return source.NewSetupError("SET statement_timeout = '1s'; "+withLockTimeout(f.statements...)+" RESET statement_timeout;",
			"%s (the SQL below rewrites the table, and gives up after a second, "+
				"so a large table needs a planned migration)", f.cause)
	}
	return source.NewSetupError(withLockTimeout(f.statements...), "%s", f.cause)
}

// withLockTimeout wraps statements in a one-line DO block, which runs all of them, or none if it
// cannot get their locks within fixLockTimeout.
func withLockTimeout(statements ...string) string {
	wait := max(fixLockTimeout.Milliseconds()/int64(len(statements)), 1)
	body := fmt.Sprintf("BEGIN SET LOCAL lock_timeout = %d; %s END", wait, strings.Join(statements, " "))
	return "DO " + strings.ReplaceAll(pgsql.DollarQuote(body), "\n"+body+"\n", " "+body+" ") + ";"
}

// firstFault calls find for t's members, and returns the first fault with the fixes for all. A
// fault that has no fix, or whose fix rewrites the table, is returned alone.
func (t *table) firstFault(find func(*member) fault) error {
	var first fault
	fixed := 0
	for i := 0; i < len(t.Members) && fixed < maxFixedMembers; i++ {
		f := find(&t.Members[i])
		switch {
		case f.cause == "":
			continue
		case len(f.statements) == 0 || f.rewrites:
			return f.err()
		case first.cause == "":
			first = f
		default:
			first.statements = append(first.statements, f.statements...)
		}
		fixed++
	}
	return first.err()
}

// memberFault returns what keeps m's changes out of the stream, or makes its writes fail.
func (t *table) memberFault(m *member) fault {
	publication := pgsql.Name(t.publication)
	switch {
	case m.Kind == "p": // A partitioned table has no rows of its own.
		return fault{}
	case m.Kind != "r":
		return fault{cause: m.Name + " is a view or a foreign table, which has no changes of its own: " +
			"name the tables under it"}
	}

	// Whatever else is wrong, the table must be writable once it is published.
	f := t.identityFault(m)
	if f.cause != "" && len(f.statements) == 0 {
		return f
	}

	var cause string
	if len(m.Published) == 0 {
		cause = fmt.Sprintf("table %s is not in publication %s", m.Name, publication)
		f.statements = append(f.statements, t.alterPublication("ADD TABLE ONLY "+m.Name))
	} else if len(m.Narrowed) > 0 && f.cause == "" {
		cause = fmt.Sprintf("publication %s has a row filter or a list of columns for table %s", publication, m.Name)
		f.statements = append(f.statements,
			t.alterPublication("DROP TABLE ONLY "+m.Narrowed[0]), t.alterPublication("ADD TABLE ONLY "+m.Narrowed[0]))
	}
	if !m.Logged {
		cause = fmt.Sprintf("table %s is unlogged", m.Name)
		f.statements = slices.Insert(f.statements, 0, "ALTER TABLE "+m.Name+" SET LOGGED;")
		f.rewrites = true
	}
	if cause != "" && f.cause != "" {
		cause += ", and "
	}
	f.cause = cause + f.cause
	return f
}

// identityFault returns any fault that makes m's updates and deletes fail while it is published.
func (t *table) identityFault(m *member) fault {
	const fails = ", so its updates and deletes fail while it is published"
	switch {
	case m.Full && m.FullFault != "":
		f := fault{cause: fmt.Sprintf("table %s has REPLICA IDENTITY FULL though %s%s", m.Name, m.FullFault, fails)}
		if m.HasKey {
			f.statements = t.setIdentity(m, "DEFAULT")
			return f
		}
		f.cause += ": give it a primary key, or use follow/outbox"
		if m.Virtual && m.Listed {
			f.cause += ", and meanwhile take it out of the publication"
			f.statements = []string{t.alterPublication("DROP TABLE ONLY " + m.Name)}
		}
		return f
	case !m.Full && len(m.Identity) == 0:
		cause := "table " + m.Name + " has no replica identity" + fails
		f := t.needsFullIdentity(m, cause)
		avoidFull := len(f.statements) == 0 || t.serverVersion >= 180000
		if m.HasKey && avoidFull {
			return fault{cause: cause, statements: t.setIdentity(m, "DEFAULT")}
		}
		return f
	case m.Unsent && (m.Full || slices.ContainsFunc(m.Identity, t.isGenerated)):
		return fault{
			cause:      "table " + m.Name + " has a generated column that is not published" + fails,
			statements: t.publishGenerated(m),
		}
	}
	return fault{}
}

func (t *table) isGenerated(column string) bool {
	return slices.ContainsFunc(t.Columns, func(c source.Column) bool { return c.Name == column && c.Generated })
}

func (t *table) alterPublication(action string) string {
	return "ALTER PUBLICATION " + pgsql.Name(t.publication) + " " + action + ";"
}

func (t *table) setIdentity(m *member, identity string) []string {
	return append(t.publishGenerated(m), "ALTER TABLE "+m.Name+" REPLICA IDENTITY "+identity+";")
}

// publishGenerated returns the statement that publishes m's stored generated columns, if needed.
func (t *table) publishGenerated(m *member) []string {
	if !m.Unsent {
		return nil
	}
	return []string{t.alterPublication("SET (publish_generated_columns = stored)")}
}

// needsFullIdentity returns a fault whose fix is REPLICA IDENTITY FULL. If that setting could break
// m's writes, the fault says why, and has no fix.
func (t *table) needsFullIdentity(m *member, cause string) fault {
	obstacle := m.FullFault
	if obstacle == "" && m.ColumnList != "" {
		obstacle = "publication " + pgsql.Name(m.ColumnList) + " has a list of columns for it"
	}
	if obstacle != "" {
		return fault{cause: fmt.Sprintf("%s, and %s cannot log whole old rows, since %s: "+
			"give it a key that has the columns which rules read, or use follow/outbox", cause, m.Name, obstacle)}
	}
	if t.serverVersion >= 180000 {
		cause += " (with REPLICA IDENTITY FULL, updates fail once the table has a virtual generated column, " +
			"or a stored one that a publication leaves out, so go back to DEFAULT before adding one)"
	}
	return fault{cause: cause, statements: t.setIdentity(m, "FULL")}
}

// checkKey returns an error if a rule cannot read key from t's old and new rows.
func (t *table) checkKey(key source.KeyColumn) error {
	column, err := pgsql.Dialect.Column(t.name, t.Columns, key)
	if wrong, ok := errors.AsType[*source.SetupError](err); ok {
		// If the column exists, the fix changes its type, which rewrites the table.
		return fault{cause: wrong.Cause, statements: []string{wrong.SQL}, rewrites: t.has(key.Name)}.err()
	}
	if err == nil && (column.Generated || !t.logsOld(key.Name)) {
		return t.missingValueError(key.Name)
	}
	return err
}

// missingValueError explains why a streamed row has no value for a column.
func (t *table) missingValueError(column string) error {
	if !t.has(column) {
		return t.checkKey(source.KeyColumn{Name: column})
	}
	if t.isGenerated(column) {
		return source.NewSetupError("", "column %s of table %s is generated, and so not in the stream: "+
			"compute it with follow.KeysFunc, or make it an ordinary one", pgsql.Name(column), t.name.Quoted(pgsql.Name))
	}
	return t.missingOldValueError(column)
}

// missingOldValueError explains why a change does not include the old value of a column.
func (t *table) missingOldValueError(column string) error {
	table := t.name.Quoted(pgsql.Name)
	name := pgsql.Name(column)
	cause := fmt.Sprintf("the replica identity of table %s leaves out column %s, so its old values are not logged", table, name)
	err := t.firstFault(func(m *member) fault {
		if !m.omitsOld(column) {
			return fault{}
		}
		return t.needsFullIdentity(m, cause)
	})
	if err == nil {
		return fmt.Errorf("a change of table %s came without column %s, which it had yet to have or to log", table, name)
	}
	return err
}

// warnOfKeylessRoot warns, once for each table, if the publication names a partitioned table that
// has no primary key. Such a set-up works only until a partition is added.
func (db *database) warnOfKeylessRoot(index int, t *table) {
	i := slices.IndexFunc(t.Members, func(m member) bool { return m.Kind == "p" && m.Listed && !m.HasKey })
	if i < 0 {
		return
	}
	if _, warned := db.warnedTables.LoadOrStore(index, true); !warned {
		db.Logger.Warn("corral: a partitioned table with no primary key is published as a whole, so the updates "+
			"of a partition that is added later will fail: run postgres.SetupSQL again", "table", t.Members[i].Name)
	}
}

// unsafeTableQuery finds a table in publication $1 whose updates might fail if the publication
// included updates.
var unsafeTableQuery = `SELECT coalesce(min(c.oid::regclass::text), '')
	FROM pg_publication p, pg_class c, LATERAL (SELECT ` + partitionLine("c.oid") + ` AS line) own
	WHERE pubname = $1::text::name AND relkind = 'r' AND relpersistence = 'p' AND c.oid >= 16384
		AND ` + publishes + ` AND (
			CASE relreplident WHEN 'f' THEN ` + fullFault("''") + ` IS NOT NULL ELSE NOT ` + identifiedByKey + ` END
			OR EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = p.oid AND prrelid = ANY (own.line)
				AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)
			OR to_jsonb(p) ->> 'pubgencols' = 'n' AND EXISTS (
				SELECT FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped AND attgenerated <> ''))`

// partialPublicationError returns the error for a publication that leaves out inserts, updates,
// deletes or truncates.
func (c *controlConn) partialPublicationError(ctx context.Context) error {
	var unsafeTable string
	if err := c.queryRow(ctx, unsafeTableQuery, []any{c.Name}, &unsafeTable); err != nil {
		return err
	}
	name := pgsql.Name(c.Name)
	if unsafeTable != "" {
		return source.NewSetupError("", "publication %s leaves out some kinds of change, and adding them could make "+
			"the updates of table %s fail: give the follower a Name, and so a publication, of its own", name, unsafeTable)
	}
	return source.NewSetupError(withLockTimeout("ALTER PUBLICATION "+name+" SET (publish = 'insert, update, delete, truncate');"),
		"publication %s leaves out some kinds of change", name)
}
