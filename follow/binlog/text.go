package binlog

import (
	"context"
	"slices"
	"strings"
	"unicode"

	"github.com/corral/corral/follow/binlog/internal/statement"
	"github.com/corral/corral/follow/internal/source"
)

// handleStatement handles a statement that is logged as text. The text itself is never put into an
// error or a log message, because it may hold secrets.
func (r *reader) handleStatement(ctx context.Context, s statement.Statement) error {
	switch s.Kind {
	case statement.Begin:
		r.tx.hasEnd = true
	case statement.End: // A table without transactions, such as MyISAM, keeps even what is rolled back.
		return r.finish(ctx)
	case statement.EndXA:
		r.tx.preparedXID = s.XID
	case statement.CommitXA:
		return r.commitXA(ctx, s.XID)
	case statement.RollbackXA:
		r.prepared.take(s.XID)
		return r.finish(ctx)
	case statement.CreateTable, statement.ChangeTable:
		r.tx.ddl = append(r.tx.ddl, s)
	case statement.Unknown:
		r.changeEverything("the log has a statement whose effect is unknown, such as a write whose session's binlog_format is not ROW")
		if !r.tx.hasEnd { // A statement outside a transaction may have altered any table.
			r.tx.ddl = append(r.tx.ddl, s)
		}
	case statement.Harmless:
	}
	return r.endStatement(ctx)
}

// applyDDL clears the tables that the transaction's DDL has changed, and reads the catalogue again.
// The reader waits meanwhile, since the next row may have the new columns.
func (r *reader) applyDDL(ctx context.Context) error {
	if len(r.tx.ddl) == 0 {
		return nil
	}
	old := r.catalog.current()
	// This has each table that a statement names, and is false for one that was only created.
	changed := make(map[source.TableName]bool)
	for name := range old.routes {
		for _, s := range r.tx.ddl {
			if r.mayName(s, name) {
				changed[name] = changed[name] || s.Kind != statement.CreateTable
			}
		}
	}
	if len(changed) == 0 {
		return nil
	}

	// Until the statement is visible, the catalogue shows the tables as they were before it.
	if err := r.awaitCommits(ctx, r.tx.end, gtidSet{}.with(r.tx.gtid)); err != nil {
		return err
	}
	found, err := r.catalog.refresh(ctx, changed)
	if err != nil {
		return err
	}

	isChanged := func(name source.TableName) bool { return changed[name] }
	for table, state := range found.states {
		if state.Signature != old.states[table].Signature || slices.ContainsFunc(old.origins[table], isChanged) {
			r.changes().Table(table)
		}
	}
	return nil
}

// mayName reports whether a statement may be about a table.
func (r *reader) mayName(s statement.Statement, table source.TableName) bool {
	return s.Kind == statement.Unknown || slices.ContainsFunc(s.Tables, func(name source.TableName) bool {
		name = r.server.key(name)
		return mayEqual(name.Schema, table.Schema) && (mayEqual(name.Name, table.Name) || name.Name == "")
	})
}

// mayEqual compares a name in the writer's character set with one in UTF-8. Only their ASCII is
// sure to have the same bytes.
func mayEqual(written, name string) bool {
	isNotASCII := func(r rune) bool { return r > unicode.MaxASCII }
	return written == name || strings.ContainsFunc(written, isNotASCII) && strings.ContainsFunc(name, isNotASCII)
}
