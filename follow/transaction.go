package follow

import (
	"errors"
	"fmt"

	"github.com/corral/corral/follow/internal/relay"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/l2"
)

// A transaction collects what one database transaction removes. It implements source.Changes.
type transaction struct {
	rules       *ruleSet
	removals    []l2.Removal       // Each cache has a removal, once any rule has run.
	relay       *relay.Transaction // relay is nil unless standbys subscribe.
	interrupted bool               // The Follower closed while a rule ran, so removals are missing.
}

// Begin starts a transaction.
func (s *ruleSet) Begin() source.Changes { return &transaction{rules: s, relay: s.sender.Begin()} }

// Row runs the table's rules on a changed row.
func (tx *transaction) Row(table int, before, after *source.Row) {
	tx.rules.progress.Add(1)
	if tx.relay.Wants(table) {
		tx.applyAndRelay(table, before, after)
		return
	}
	for _, r := range tx.rules.byTable[table] {
		switch {
		case tx.removalFor(r).All:
			// The cache will be cleared anyway.
		case tx.rules.isRelayed:
			tx.applyToRelayedRow(r, before, after)
		default:
			removal, err := r.apply(tx.rules.ctx, before, after)
			tx.add(r, removal, err)
		}
	}
}

// removalFor returns what the transaction removes from r's cache so far.
func (tx *transaction) removalFor(r *boundRule) *l2.Removal {
	if tx.removals == nil {
		tx.removals = make([]l2.Removal, len(tx.rules.caches))
	}
	return &tx.removals[r.cacheIndex]
}

// add records the results of r.apply.
func (tx *transaction) add(r *boundRule, removal l2.Removal, err error) {
	if err != nil && tx.rules.ctx.Err() != nil {
		tx.interrupted = true
		return
	}
	tx.removalFor(r).Add(&removal, tx.rules.maxKeys)
	if errors.Is(err, errHung) {
		tx.rules.hung.Store(true)
	}
	if err != nil {
		tx.rules.onFailure(r, fmt.Errorf("%s failed, so that cache was cleared: %w", r.describe(), err))
	}
}

// Table makes the transaction clear the caches of all the table's rules.
func (tx *transaction) Table(table int) {
	tx.rules.progress.Add(1)
	tx.relay.Table(table)
	for _, r := range tx.rules.byTable[table] {
		*tx.removalFor(r) = l2.Removal{All: true}
	}
}

// Len returns the number of removals. A clear counts as one, and rows to relay count by their size.
func (tx *transaction) Len() (n int) {
	for i := range tx.removals {
		n += tx.removals[i].Len()
		if tx.removals[i].All {
			n++
		}
	}
	return n + tx.relay.Len()
}

// Deliver merges the removals of committed transactions, and applies them to the caches.
func (s *ruleSet) Deliver(transactions ...source.Changes) error {
	merged := make([]l2.Removal, len(s.caches))
	for _, changes := range transactions {
		tx := changes.(*transaction)
		// Nothing is confirmed after Close, so the next leader makes these removals, or clears.
		if tx.interrupted {
			return ErrClosed
		}
		s.sender.Deliver(tx.relay)
		for i, removal := range tx.removals {
			if removal.Len() > s.maxKeys {
				removal.Compact(s.maxKeys)
			}
			// MaxKeys applies to each transaction. The source limits how many it delivers at once.
			merged[i].Add(&removal, unlimitedKeys)
		}
	}

	return s.eachCache(func(i int, c *followedCache) error {
		merged[i].Compact(unlimitedKeys)
		return c.remove(&merged[i])
	})
}
