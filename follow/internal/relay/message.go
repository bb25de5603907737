// Package relay passes changed rows from the leader of a database's followers to an instance whose
// rules the leader lacks, as during a rollout. Functions cannot be compared, so only an instance
// that has a rule may run it and vouch for it.
//
// The leader's side is a [Sender]. The other side is a [Source], which a follower reads as if it
// were the database. Between them is a board.Queue for each set of rules. Its entries hold
// transactions and checkpoints. A checkpoint echoes a token that the Source posted before the
// leader began a barrier, so all that was committed before the token comes before the checkpoint.
//
// A run of entries with nothing left out is a stream. A new leader, or one that finds the queue
// lost, starts a new stream. That changes every table's signature, and so clears the caches.
package relay

import (
	"errors"
	"slices"

	"github.com/corral/corral/follow/internal/source"
)

// Format numbers the layout of a queue and its entries. Instances relay only in a Format that they
// share.
const Format = 1

// An entry is one element of a queue, as JSON.
type entry struct {
	Transactions [][]change  `json:",omitempty"`
	Checkpoint   *checkpoint `json:",omitempty"` // It comes after the transactions.
}

// A change with neither row is of the whole table.
type change struct {
	Table  int  // It is an index among the subscribed tables.
	Before *row `json:",omitempty"`
	After  *row `json:",omitempty"`
}

type row struct {
	Columns []column `json:",omitempty"`
	Update  *update  `json:",omitempty"` // It is nil if feed.Row.Changed is.
}

type column struct {
	Name    string
	Text    []byte `json:",omitempty"` // A string's JSON would spoil bytes that are not UTF-8.
	Null    bool   `json:",omitempty"`
	Inexact bool   `json:",omitempty"`
}

// An update is what feed.Row.Changed returned.
type update struct {
	Columns []string `json:",omitempty"`
	Problem *problem `json:",omitempty"`
}

type checkpoint struct {
	Token  string
	Tables []tableState
}

type tableState struct {
	Signature string
	Settled   bool
	Problem   *problem   `json:",omitempty"`
	Keys      []*problem `json:",omitempty"`
}

// A problem is an error. A nil one is none.
type problem struct {
	Text  string
	Setup bool `json:",omitempty"`
}

func problemOf(err error) *problem {
	if err == nil {
		return nil
	}
	return &problem{err.Error(), source.IsSetup(err)}
}

func (p *problem) err() error {
	switch {
	case p == nil:
		return nil
	case p.Setup:
		return &source.SetupError{Cause: p.Text}
	}
	return errors.New(p.Text)
}

// packRow copies the Known values of r. It returns nil for nil.
func packRow(r *source.Row) *row {
	if r == nil {
		return nil
	}
	packed := new(row)
	for i, name := range r.Columns {
		if v := r.Values[i]; v.Known {
			packed.Columns = append(packed.Columns, column{name, []byte(v.Text), v.Null, slices.Contains(r.Inexact, name)})
		}
	}
	if r.Changed != nil {
		changed, err := r.Changed()
		// The SQL can take kilobytes for each row, and a transaction that is too large clears
		// caches.
		packed.Update = &update{slices.Clone(changed), problemOf(source.WithoutSQL(err))}
	}
	return packed
}

func (r *row) unpack() *source.Row {
	if r == nil {
		return nil
	}
	unpacked := &source.Row{Lacks: notRelayed}
	for _, c := range r.Columns {
		unpacked.Columns = append(unpacked.Columns, c.Name)
		unpacked.Values = append(unpacked.Values, source.Value{Text: string(c.Text), Known: true, Null: c.Null})
		if c.Inexact {
			unpacked.Inexact = append(unpacked.Inexact, c.Name)
		}
	}
	if u := r.Update; u != nil {
		unpacked.Changed = func() ([]string, error) { return u.Columns, u.Problem.err() }
	}
	return unpacked
}

// size returns about how many bytes c takes as JSON.
func (c change) size() int { return 32 + c.Before.size() + c.After.size() }

func (r *row) size() (n int) {
	if r == nil {
		return 0
	}
	for _, c := range r.Columns {
		n += 40 + len(c.Name) + len(c.Text)*4/3
	}
	if r.Update != nil {
		for _, name := range r.Update.Columns {
			n += 4 + len(name)
		}
		if r.Update.Problem != nil {
			n += len(r.Update.Problem.Text)
		}
	}
	return 16 + n
}
