package follow

import (
	"sync/atomic"

	"github.com/corral/corral/follow/internal/source"
)

// applyAndRelay runs a table's rules on a row, and relays the columns that they have read. It
// relays no other, or whoever can write to Redis could subscribe to a password hash.
func (c *changes) applyAndRelay(table int, before, after *source.Row) {
	beforeReads := watchReads(before)
	afterReads := watchReads(after)
	// A rule runs even if its cache is to be cleared, since what it reads is what is relayed.
	for _, r := range c.book.byTable[table] {
		removal, err := r.apply(c.book.life, r.guard, beforeReads.row, afterReads.row)
		c.add(r, removal, err)
		if err != nil { // The rule may have stopped short of a column that it needs.
			c.relay.Table(table)
		}
	}
	if c.relay.Wants(table) {
		c.relay.Row(table, beforeReads.onlyRead(), afterReads.onlyRead())
	}
}

// reads notes which columns of a row the rules ask for.
type reads struct {
	row  *source.Row   // The rules are given this copy. It is nil if there is no row.
	read []atomic.Bool // They are atomic, as an abandoned call may still be reading.
}

func watchReads(row *source.Row) reads {
	if row == nil {
		return reads{}
	}
	watched := *row
	r := reads{&watched, make([]atomic.Bool, len(row.Columns))}
	watched.OnRead = func(column int) { r.read[column].Store(true) }
	return r
}

// onlyRead returns the row with no Known values but those that have been read.
func (r reads) onlyRead() *source.Row {
	if r.row == nil {
		return nil
	}
	trimmed := *r.row
	trimmed.Values = make([]source.Value, len(r.read))
	for i := range r.read {
		if r.read[i].Load() {
			trimmed.Values[i] = r.row.Values[i]
		}
	}
	return &trimmed
}
