package l2

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

// MaxSetKeys is the most keys in one Seize.
const MaxSetKeys = invalidation.MaxIDs

func (r *redisL2) BeginSet(w *Write, attempts []*Attempt) invalidation.Position {
	// Listing the cache may clear it, which must not remove what this Set stores.
	if err := r.ensureListed(); err != nil {
		r.failSet(w, attempts, err)
		return invalidation.Position{}
	}

	sent, head := monotime.Now(), r.ledger.Head()
	ops := []*redisx.Op{&head}
	for _, a := range attempts {
		a.op = r.store.ForceAcquire(&a.Key)
		ops = append(ops, &a.op)
	}
	r.conn.link.Do(ops...)

	var failed []store.Key
	for _, a := range attempts {
		a.reply = store.ParseReply(&a.op)
		if a.reply.Status == store.Acquired {
			r.keepGrant(a, sent)
		} else if a.Err = a.reply.Err; r.failed(w, a.Err, 1) {
			failed = append(failed, a.Key)
		}
	}
	r.keepPending(failed)
	if invalidation.HasOtherKeyFormat(&head) && !w.clearedOthers {
		r.clearBeforeSet(w)
	}
	return r.ledger.PositionFromHead(&head)
}

// failSet ends a Set that has taken no lock. The older values are then removed in the background.
func (r *redisL2) failSet(w *Write, attempts []*Attempt, err error) {
	keys := make([]store.Key, len(attempts))
	for i, a := range attempts {
		a.Err = err
		keys[i] = a.Key
	}
	if r.failed(w, err, len(keys)) {
		r.keepPending(keys)
	}
}

func (r *redisL2) CommitSet(w *Write, l Load) (record int64) {
	if len(l.Results) == 0 {
		return invalidation.NoRecord
	}
	keys := make([]store.Key, len(l.Results))
	ops := make([]redisx.Op, len(l.Results))
	bytes := 0
	var longestLife time.Duration
	for i := range l.Results {
		res := &l.Results[i]
		entry, life := r.seal(&l, res)
		longestLife = max(longestLife, life)
		keys[i] = res.Key
		ops[i] = r.store.Replace(&res.Key, res.grant.token, res.grant.at, entry, life)
		bytes = bytes + len(entry)
	}
	record = r.invalidate(w, keys, ops, bytes <= redisx.SmallBytes, longestLife)
	for i := range l.Results {
		res := &l.Results[i]
		res.grant.hold.Stop()
		res.Refused = store.Refused(&ops[i])
		res.Failed = ops[i].Err != nil
	}
	return record
}
