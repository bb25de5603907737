package l2

import (
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

// MaxSetKeys is the most keys that one BeginSet takes.
const MaxSetKeys = invalidation.MaxIDs

// BeginSet is the first of two steps, so that a Set is harmless if go-redis sends either twice, or
// late. It takes the load locks, and CommitSet stores a value only if no later write has come.
func (r *redisL2) BeginSet(w *Write, attempts []*Attempt) invalidation.Position {
	fail := func(a *Attempt, err error) {
		a.Err = err
		r.noteOutcome(w, targets{keys: []store.Key{a.Key}}, 0, err)
	}

	// Listing the cache in the directory may clear it, which must happen before the values are in.
	if err := r.ensureListed(); err != nil {
		for _, a := range attempts {
			fail(a, err)
		}
		return invalidation.Position{}
	}

	sent, head := monotime.Now(), r.log.Head()
	ops := []*redisx.Op{&head}
	for _, a := range attempts {
		a.op = r.store.ForceAcquire(&a.Key)
		ops = append(ops, &a.op)
	}
	r.conn.executor.Do(ops...)
	for _, a := range attempts {
		a.reply = store.ParseReply(&a.op)
		if a.reply.Status == store.Acquired {
			r.holdLock(a, sent)
		} else {
			fail(a, a.reply.Err)
		}
	}

	// Only a Clear reaches the entries of another key format. It is made now, since one in place of
	// the Set's record would remove the new values too. If it fails, that record clears after all.
	if invalidation.HasOtherKeyFormat(&head) && !w.clearedForKeyFormats {
		if err := r.appendRecord(w, invalidation.Clear, nil); err == nil {
			r.noteClearForKeyFormats(w)
		}
	}
	return r.log.PositionFromHead(&head)
}

func (r *redisL2) CommitSet(w *Write, load Load) (record int64) {
	if len(load.Results) == 0 {
		return invalidation.NoRecord
	}
	n := len(load.Results)
	sets := keyWrites{keys: make([]store.Key, n), ops: make([]redisx.Op, n), markerLife: r.log.FleetReplicaLag()}
	var bytes int
	for i := range load.Results {
		result := &load.Results[i]
		entry, life := r.seal(&load, result)
		sets.keys[i] = result.Key
		sets.ops[i] = r.store.Replace(&result.Key, result.lock.token, result.lock.acquiredAt, entry, life, sets.markerLife)
		bytes += len(entry)
		sets.life = max(sets.life, life)
	}
	sets.small = bytes <= redisx.SmallBytes
	record = r.writeKeys(w, &sets)
	for i := range load.Results {
		load.Results[i].endLease(&sets.ops[i])
	}
	return record
}
