package follow

import (
	"errors"
	"fmt"

	"github.com/corral/corral/follow/internal/relay"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/l2"
)

// A sink is a Follower in its role as the source.Sink of its terms.
type sink struct{ *Follower }

// A transaction collects what one database transaction removes. It implements source.Changes.
type transaction struct {
	*Follower
	removals    []l2.Removal       // removals is in the order of Follower.caches.
	relay       *relay.Transaction // relay is nil unless standbys subscribe.
	interrupted bool               // The Follower closed while a rule ran, so removals are missing.
}

func (s sink) Begin() source.Changes {
	return &transaction{Follower: s.Follower, removals: make([]l2.Removal, len(s.caches)), relay: s.sender.Begin()}
}

// Row runs the table's rules on a changed row. If standbys subscribe, it relays the columns that
// the rules have read, and no others: anyone who can write to Redis could ask for a password hash.
func (tx *transaction) Row(table int, before, after *source.Row) {
	tx.progress.Add(1)
	var readBefore, readAfter []string
	for _, r := range tx.byTable[table] {
		// If the cache will be cleared anyway, the rule runs only to learn which columns to relay.
		needless := tx.removals[r.cacheIndex].All && !tx.relay.Wants(table)
		if needless || r.suspension.Load() != nil {
			continue
		}
		result, err := r.apply(tx.ctx, before, after)
		if r.suspension.Load() != nil {
			continue
		}
		if err != nil {
			tx.fail(r, err)
			continue
		}
		tx.removals[r.cacheIndex].Add(&result.removal, tx.maxKeys)
		readBefore = append(readBefore, result.readBefore...)
		readAfter = append(readAfter, result.readAfter...)
	}
	if tx.relay.Wants(table) {
		tx.relay.Row(table, before, after, readBefore, readAfter)
	}
}

// fail makes the transaction clear the cache of a rule that has failed.
func (tx *transaction) fail(r *boundRule, err error) {
	tx.relay.Table(r.tableIndex) // The rule may have failed before it read a column that standbys need.
	if tx.ctx.Err() != nil {
		tx.interrupted = true
		return
	}
	tx.removals[r.cacheIndex] = l2.Removal{All: true}
	if errors.Is(err, errHung) {
		tx.ruleHung.Store(true)
	}
	tx.recordRuleFailure(r, fmt.Errorf("%s failed, so that cache was cleared: %w", r.describe(), err))
}

// Table makes the transaction clear the caches of all the table's rules.
func (tx *transaction) Table(table int) {
	tx.progress.Add(1)
	tx.relay.Table(table)
	for _, r := range tx.byTable[table] {
		tx.removals[r.cacheIndex] = l2.Removal{All: true}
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
func (s sink) Deliver(transactions ...source.Changes) error {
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
