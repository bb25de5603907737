package relay

import (
	"slices"

	"github.com/corral/corral/follow/internal/source"
)

const (
	// maxTransaction is how many bytes of rows one transaction may relay. Past that, each table
	// that it goes on to change counts as changed whole.
	maxTransaction = 2 << 20
	// bytesPerRemoval is how much of a Transaction weighs as one removal, in a source's own limits.
	bytesPerRemoval = 64
)

// A Transaction collects what one of the leader's transactions has to relay. Its tables are those
// of the leader's Plan. A nil Transaction wants nothing.
type Transaction struct {
	subscriptions []*Subscription // These are the ones that there were when it began.
	rows          []change
	whole         []int // Any row of these tables may have changed.
	size          int
}

// Wants reports whether the rows of a table are to be added.
func (t *Transaction) Wants(table int) bool {
	if t == nil || slices.Contains(t.whole, table) {
		return false
	}
	return slices.ContainsFunc(t.subscriptions, func(s *Subscription) bool { return slices.Contains(s.sources, table) })
}

// Row adds a changed row of a table that t Wants. Every Known value of it goes to Redis.
func (t *Transaction) Row(table int, before, after *source.Row) {
	c := change{table, packRow(before), packRow(after)}
	if t.size+c.size() > maxTransaction {
		t.Table(table)
		return
	}
	t.rows = append(t.rows, c)
	t.size += c.size()
}

// Table adds a change of any of a table's rows.
func (t *Transaction) Table(table int) {
	if t.Wants(table) {
		t.whole = append(t.whole, table)
	}
}

// Len returns the weight of t in removals. It is 0 only if there is nothing to relay.
func (t *Transaction) Len() int {
	if t == nil {
		return 0
	}
	return len(t.whole) + (t.size+bytesPerRemoval-1)/bytesPerRemoval
}

// changesFor returns what t means to a subscription.
func (t *Transaction) changesFor(s *Subscription) (changes []change) {
	if t == nil || !slices.Contains(t.subscriptions, s) { // It began too early to keep its rows.
		return s.everything()
	}
	for _, table := range t.whole {
		if at := slices.Index(s.sources, table); at >= 0 {
			changes = append(changes, change{Table: at})
		}
	}
	for _, c := range t.rows {
		if at := slices.Index(s.sources, c.Table); at >= 0 && !slices.Contains(t.whole, c.Table) {
			changes = append(changes, change{at, c.Before, c.After})
		}
	}
	return changes
}
