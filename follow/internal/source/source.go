// Package source is what package follow and its sources have in common.
package source

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

// ErrTaken means that the database has another leader of this name.
var ErrTaken = errors.New("another process leads: it is handing over, is cut off, or serves another Redis or Prefix and needs a Name of its own")

// A Plan is what a follower wants of a database.
type Plan struct {
	Name            string
	Tables          []Table
	BarrierInterval time.Duration // between two calls of Barrier, at most, while all is well
	IdleTimeout     time.Duration // after which silence is taken for a cut
	Logger          *slog.Logger
}

// A Database is one follower's way to its source.
type Database interface {
	// Identity returns what the settings say of the database: its name, which is the same on every
	// instance, or ""; and its server, which tells two apart within a process.
	Identity() (name, server string)
	// Probe reports whether this instance could lead.
	Probe(context.Context) error
	// Lead makes this instance the leader, or fails with ErrTaken.
	Lead(context.Context, Sink) (Term, error)
}

// A Term is one time as the leader. Stream runs beside the next four methods, and the last two
// follow all.
type Term interface {
	// Stream delivers changes until it fails or its context ends. It delivers none before other
	// connections can see it, and takes each by a catalogue that some Barrier reports.
	Stream(context.Context) error

	// Barrier returns once all that was committed before the call has been delivered.
	Barrier(context.Context) (Snapshot, error)
	// Continues reports whether this Term delivers all that came after a Position of an earlier
	// one.
	Continues(position string) bool
	// Writers names the open transactions that may have changed a table without that being
	// delivered.
	Writers(ctx context.Context, table int) ([]string, error)
	// Confirm lets the database forget what came before a Position.
	Confirm(position string)

	// Resign lets another lead.
	Resign(context.Context)
	// Close frees all. Until its context ends, it first waits for a successor to take what that
	// needs to continue.
	Close(context.Context)
}

// A Snapshot is where a Barrier stood.
type Snapshot struct {
	Position string       // with no space
	Tables   []TableState // as in the Plan; read during the Barrier
}

// A TableState is what the catalogue says of a table.
type TableState struct {
	Signature string  // it differs if rows may have changed unseen
	Err       error   // why the table cannot be followed
	KeyErrs   []error // why each of its Keys cannot be read; none if it does not exist
}

// A Sink turns changes into removals.
type Sink interface {
	// Begin returns the Changes of a new transaction.
	Begin() Changes
	// Deliver makes the removals. After an error they are retried for as long as the process lives.
	Deliver(...Changes) error
}

// Changes are one goroutine's at a time. A table is named by its index in the Plan.
type Changes interface {
	// Row adds a changed row. before is nil for an insert, and after for a delete.
	Row(table int, before, after *Row)
	// Table adds a change of any of a table's rows.
	Table(table int)
	// Len returns how many removals there are.
	Len() int
}

// A Row has a value for each of some columns.
type Row struct {
	Columns []string
	Values  []Value
	// Lacks returns the error for a column that is not Known.
	Lacks func(column string) error
	// Inexact lists the columns that a query finds under more than one spelling, such as those
	// that ignore case. It includes every column that is not text, since "007" finds the number 7.
	Inexact []string
	// Changed may be set on the new row of an update. It returns the columns whose values the
	// update may have changed, among all of the table's, or else why the source cannot tell.
	Changed func() ([]string, error)
	// OnRead, unless it is nil, is told the index of each Known column that a rule reads. Package
	// follow sets it, and no source does.
	OnRead func(column int)
}

// A Value is a column's, as text.
type Value struct {
	Text  string
	Known bool
	Null  bool
}
