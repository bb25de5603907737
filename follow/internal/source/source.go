// Package source is the interface between package follow and its sources of changes:
// follow/postgres, follow/binlog, follow/outbox and the relay. Start with source.go.
//
// A follower opens a [Database] with a [Plan]. While the follower leads, it has a [Term], which
// streams committed rows to the follower's [Sink]. A barrier is a wait until everything that was
// committed before it has been delivered to the Sink.
package source

import (
	"context"
	"log/slog"
	"slices"
	"time"
)

// A Plan tells a source what a follower needs.
type Plan struct {
	Name   string
	Tables []Table
	// BarrierInterval is the longest time between two calls of Barrier, while all is well.
	BarrierInterval time.Duration
	// IdleTimeout is how long a connection may be silent before it counts as broken.
	IdleTimeout time.Duration
	Logger      *slog.Logger
}

// A Database is one follower's handle on its source.
type Database interface {
	// Identity describes the database from the source's settings alone. The name is the same on
	// every instance, and may be "". The server tells two databases apart within one process.
	Identity() (name, server string)
	// Probe returns an error if this instance would be unable to lead.
	Probe(context.Context) error
	// Lead makes this instance the leader. It fails with ErrTaken if another instance leads.
	Lead(context.Context, Sink) (Term, error)
}

// A Term is one period as the leader. Stream runs concurrently with Barrier, Continues, Writers and
// Confirm. Resign and then Close are called after all of those have returned.
type Term interface {
	// Stream delivers changes until it fails or its context ends. It never delivers a change before
	// other connections can see it. The follower must learn of every table definition that was
	// used: either a Barrier has read it, or Stream has reported a change of the whole table.
	Stream(context.Context) error

	// Barrier returns once everything that was committed before the call has been delivered.
	Barrier(context.Context) (BarrierResult, error)
	// Continues reports whether this Term delivers every change after an earlier Term's position.
	Continues(position string) bool
	// Writers names the open transactions that may have made changes to a table which Stream will
	// not deliver.
	Writers(ctx context.Context, table int) ([]string, error)
	// Confirm lets the database discard the changes before a position that Barrier has returned.
	Confirm(position string)

	// Resign lets another instance lead.
	Resign(context.Context)
	// Close frees the Term's resources. It first waits, until its context ends at most, for a
	// successor to take over whatever the successor needs in order to continue from this Term.
	Close(context.Context)
}

// A BarrierResult is the result of a barrier.
type BarrierResult struct {
	Position string       // Position is the barrier's position in the stream. It has no spaces.
	Tables   []TableState // Tables is in the Plan's order, and was read during the barrier.
}

// A TableState is a table as the database's catalogue describes it.
type TableState struct {
	// Signature changes whenever rows may have changed without being delivered.
	Signature string
	// Err says why the table cannot be followed, or is nil.
	Err error
	// KeyErrs says for each of the Table's Keys why it cannot be read, or has nil. KeyErrs is empty
	// if the table does not exist.
	KeyErrs []error
}

// A Sink turns changes into removals from caches.
type Sink interface {
	// Begin returns the Changes of a new transaction.
	Begin() Changes
	// Deliver makes the removals of committed transactions. If Redis fails, Deliver returns an
	// error, and the removals are retried in the background for as long as the process lives.
	Deliver(...Changes) error
	// Positions is for a source whose database does not remember how far it has been read. It
	// returns, for each table, the positions at which earlier terms have left the table's rules. It
	// leaves out those at which the table had another signature, and those that cannot be read.
	Positions(tables []TableState) [][]string
}

// Changes collects the changes of one transaction. It is not safe for concurrent use. A table is
// given as its index in the Plan.
type Changes interface {
	// Row adds a changed row. before is nil for an insert, and after is nil for a delete.
	Row(table int, before, after *Row)
	// Table records that any row of a table may have changed.
	Table(table int)
	// Len returns the number of removals so far.
	Len() int
}

// A Row has the values of some of a row's columns.
type Row struct {
	Columns []string
	Values  []Value
	// Decode may be set in place of Values, so that only the columns that rules read are decoded.
	Decode func(column int) Value
	// MissingColumnError returns the error for reading a column that is absent or not Known.
	MissingColumnError func(column string) error
	// Inexact lists the columns whose values have variants that a query treats as equal, such as
	// columns that ignore case. It has every column that is not text, as "007" finds the number 7.
	Inexact []string
	// Changed may be set on the new row of an update. It returns which of all the table's columns
	// the update may have changed, or an error that says why the source cannot tell.
	Changed func() ([]string, error)
}

// Value returns the value of the column with the given index.
func (r *Row) Value(column int) Value {
	if r.Decode != nil {
		return r.Decode(column)
	}
	return r.Values[column]
}

// A Value is the value of a column, as text.
type Value struct {
	Text  string
	Known bool // Known is false if the source did not receive the value.
	Null  bool
}

const writersCheckInterval = 5 * time.Millisecond

// A WriterWait waits for the transactions that were writing a table at its first Check. Their
// changes may never be delivered, so the table's caches must be cleared after they have ended: a
// value that is loaded earlier could miss one of their commits.
type WriterWait struct {
	started bool
	writers []string
}

// Started reports whether Check has listed the transactions.
func (w *WriterWait) Started() bool { return w.started }

// Done reports whether all of the transactions have ended.
func (w *WriterWait) Done() bool { return w.started && len(w.writers) == 0 }

// Check finds which of the transactions are still open. The first call keeps checking for up to
// timeout, since most transactions are short. Later calls check once.
func (w *WriterWait) Check(ctx context.Context, term Term, table int, timeout time.Duration) error {
	if w.started {
		timeout = 0
	}
	deadline := time.Now().Add(timeout)
	for !w.Done() {
		writers, err := term.Writers(ctx, table)
		if err != nil {
			return err
		}
		if w.started {
			writers = slices.DeleteFunc(writers, func(name string) bool { return !slices.Contains(w.writers, name) })
		}
		w.started = true
		w.writers = writers
		if w.Done() || !time.Now().Before(deadline) {
			break
		}
		time.Sleep(writersCheckInterval)
	}
	return nil
}
