package relay

import (
	"encoding/json"
	"slices"

	"github.com/corral/corral/follow/internal/source"
)

const (
	// maxTransactionBytes limits the rows that one transaction relays. A table with a row that does
	// not fit is relayed as a change of all its rows.
	maxTransactionBytes = 2 << 20
	// bytesPerRemoval converts relayed bytes to removals, by which sources limit their memory.
	bytesPerRemoval = 64
)

// A Transaction collects the rows that one database transaction has to relay. A table is given as
// its index in the leader's Plan. A nil Transaction wants no rows.
type Transaction struct {
	subscriptions []*Subscription // These subscriptions existed when the transaction began.
	rows          []change
	wholeTables   []int // Any row of these tables may have changed.
	size          int
}

// Wants reports whether the rows of a table are to be added.
func (t *Transaction) Wants(table int) bool {
	if t == nil || slices.Contains(t.wholeTables, table) {
		return false
	}
	wants := func(s *Subscription) bool { return slices.Contains(s.leaderIndexes, table) }
	return slices.ContainsFunc(t.subscriptions, wants)
}

// Row adds a changed row of a table that t Wants. Every Known value of it goes to Redis.
func (t *Transaction) Row(table int, before, after *source.Row) {
	c := change{Table: table, Before: packRow(before), After: packRow(after)}
	text, _ := json.Marshal(c) // Strings and numbers cannot fail to encode.
	c.size = len(text)
	if t.size+c.size > maxTransactionBytes {
		t.Table(table)
		return
	}
	t.rows = append(t.rows, c)
	t.size += c.size
}

// Table records that any row of a table may have changed.
func (t *Transaction) Table(table int) {
	if t.Wants(table) {
		t.wholeTables = append(t.wholeTables, table)
	}
}

// Len returns the size of t, counted in removals. It is 0 only if there is nothing to relay.
func (t *Transaction) Len() int {
	if t == nil {
		return 0
	}
	return len(t.wholeTables) + (t.size+bytesPerRemoval-1)/bytesPerRemoval
}

// changesFor returns the changes of the tables that s wants, under the reader's table indexes.
func (t *Transaction) changesFor(s *Subscription) (changes []change) {
	if t == nil || !slices.Contains(t.subscriptions, s) {
		return s.allTablesChanged() // The transaction began before s, so its rows were not kept.
	}
	for _, table := range t.wholeTables {
		if index := slices.Index(s.leaderIndexes, table); index >= 0 {
			changes = append(changes, change{Table: index})
		}
	}
	for _, c := range t.rows {
		if index := slices.Index(s.leaderIndexes, c.Table); index >= 0 && !slices.Contains(t.wholeTables, c.Table) {
			changes = append(changes, change{index, c.Before, c.After, c.size})
		}
	}
	return changes
}
