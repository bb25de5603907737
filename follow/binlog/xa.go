package binlog

import (
	"context"
	"sync"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/corral/corral/follow/internal/source"
)

// The rows of an XA transaction are logged when it is prepared. Its commit comes later, as a
// statement with no rows.

// maxPreparedWeight limits the prepared transactions that a term holds, as maxBatchWeight does a
// batch. The commit of any further one clears every cache.
const maxPreparedWeight = 1 << 20

// prepareXA keeps the transaction's changes for its commit.
func (r *reader) prepareXA(ctx context.Context, event *replication.BinlogEvent) error {
	// MySQL uses the same event for XA COMMIT ... ONE PHASE, and says so in the first byte.
	if isOnePhase := event.RawData[replication.EventHeaderSize] != 0; !isOnePhase {
		r.prepared.put(r.tx.preparedXID, r.tx.changes)
		r.tx.changes = nil
	}
	return r.finish(ctx)
}

// commitXA queues the changes of a prepared transaction.
func (r *reader) commitXA(ctx context.Context, xid string) error {
	changes, isKnown := r.prepared.take(xid)
	r.tx.xid = xid
	r.tx.changes = changes
	if !isKnown {
		r.changeEverything("an XA transaction has committed that was prepared before this instance led, " +
			"or while too many others were prepared")
	}
	return r.finish(ctx)
}

// A preparedSet holds the changes of prepared transactions, by their identifiers. The changes are
// nil for a transaction that has written no followed table. It is safe for concurrent use.
type preparedSet struct {
	mu      sync.Mutex
	changes map[string]source.Changes
	weight  int
}

func weightOf(changes source.Changes) int {
	if changes == nil {
		return commitWeight
	}
	return commitWeight + changes.Len()
}

func (s *preparedSet) put(xid string, changes source.Changes) {
	s.take(xid) // The earlier transaction with this identifier may have ended outside the log.
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changes == nil {
		s.changes = make(map[string]source.Changes)
	}
	if s.weight < maxPreparedWeight {
		s.changes[xid] = changes
		s.weight += weightOf(changes)
	}
}

func (s *preparedSet) take(xid string) (source.Changes, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	changes, found := s.changes[xid]
	if found {
		delete(s.changes, xid)
		s.weight -= weightOf(changes)
	}
	return changes, found
}

func (s *preparedSet) has(xid string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, found := s.changes[xid]
	return found
}
