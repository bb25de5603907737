// Package relay passes changed rows from the leader to standbys that have rules which the leader
// lacks, as during a rollout. Only an instance that has a rule can run it and checkpoint it.
//
// Package follow uses a [Sender] on the leader, and a [Source] on the standby, where a second
// follower reads it as if it were the database. Between them is an election.Queue for each set of
// rules. Read message.go for the format, then sender.go and subscription.go, then source.go.
//
// The Source implements a barrier by storing a random token in the queue. The leader reads the
// token, completes a barrier of its own, and then sends a marker that echoes the token. So all that
// was committed before the token was stored comes before the marker.
//
// A stream is a run of messages with no gap. A new leader, or one that finds the queue lost, starts
// a new stream, which changes every table's signature and so clears the standbys' caches.
package relay

import (
	"slices"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/l2/election"
)

// Format is the version of the layout of a queue and its messages. A standby uses the relay only if
// the leader has the same Format.
const Format = 1

// A message is one element of a queue, stored as JSON. Its marker comes after its transactions.
type message struct {
	Transactions [][]change `json:",omitempty"`
	Marker       *marker    `json:",omitempty"`
}

// A change is one changed row. With neither Before nor After, any row may have changed.
type change struct {
	Table  int  // In a message, Table is an index into the subscribed tables.
	Before *row `json:",omitempty"`
	After  *row `json:",omitempty"`
	size   int  // size is the length as JSON. Only Transaction.Row sets it.
}

type row struct {
	Columns []column `json:",omitempty"`
	Update  *update  `json:",omitempty"` // Update is nil if source.Row.Changed is nil.
}

type column struct {
	Name    string
	Text    []byte `json:",omitempty"` // As a JSON string, text that is not UTF-8 would be damaged.
	Null    bool   `json:",omitempty"`
	Inexact bool   `json:",omitempty"`
}

// An update holds the results of source.Row.Changed.
type update struct {
	Columns []string         `json:",omitempty"`
	Problem election.Problem `json:",omitzero"`
}

// A marker tells the reader that the leader has completed a barrier since it read Token.
type marker struct {
	Token  string
	Tables []tableState
	id     election.MessageID // The reader sets id to that of the marker's message.
}

// A tableState is a source.TableState in a marker.
type tableState struct {
	Signature   string
	WritersDone bool               // The leader's source.WriterWait is done.
	Problem     election.Problem   `json:",omitzero"`
	Keys        []election.Problem `json:",omitempty"`
}

// packRow copies the Known values of some columns of r. It returns nil for nil.
func packRow(r *source.Row, columns []string) *row {
	if r == nil {
		return nil
	}
	packed := new(row)
	for i, name := range r.Columns {
		if !slices.Contains(columns, name) {
			continue
		}
		if v := r.Value(i); v.Known {
			inexact := slices.Contains(r.Inexact, name)
			packed.Columns = append(packed.Columns, column{name, []byte(v.Text), v.Null, inexact})
		}
	}
	if r.Changed != nil {
		changed, err := r.Changed()
		// Drop the SQL, which could add kilobytes to each row and exceed maxTransactionBytes.
		packed.Update = &update{slices.Clone(changed), source.EncodeError(source.WithoutSQL(err))}
	}
	return packed
}

func (r *row) unpack() *source.Row {
	if r == nil {
		return nil
	}
	unpacked := &source.Row{MissingColumnError: notRelayed}
	for _, c := range r.Columns {
		unpacked.Columns = append(unpacked.Columns, c.Name)
		unpacked.Values = append(unpacked.Values, source.Value{Text: string(c.Text), Known: true, Null: c.Null})
		if c.Inexact {
			unpacked.Inexact = append(unpacked.Inexact, c.Name)
		}
	}
	if u := r.Update; u != nil {
		unpacked.Changed = func() ([]string, error) { return u.Columns, source.DecodeError(u.Problem) }
	}
	return unpacked
}
