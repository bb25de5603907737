package l2

// A Set takes two steps, so that it is harmless if go-redis sends either of them twice, or late.
// BeginSet takes the load locks, and CommitSet stores a value only if no later write has come.

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

// MaxSetKeys is the most keys that one BeginSet takes.
const MaxSetKeys = invalidation.MaxIDs

func (r *redisL2) BeginSet(w *Write, attempts []*Attempt) invalidation.Position {
	// Listing the cache in the directory may clear it, which must happen before the values are in.
	if err := r.ensureListed(); err != nil {
		for _, a := range attempts {
			a.Err = err
		}
		r.deleteFailed(w, attempts)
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
		a.Err = a.reply.Err
		if a.reply.Status == store.Acquired {
			r.holdLock(a, sent)
		}
	}
	r.deleteFailed(w, attempts)

	// Only a Clear reaches the entries of another key format. It is made now, since one in place of
	// the Set's record would remove the new values too. If it fails, that record clears after all.
	if invalidation.HasOtherKeyFormat(&head) && !w.clearedForKeyFormats {
		if err := r.appendRecord(w, invalidation.Clear, nil); err == nil {
			r.noteClearForKeyFormats(w)
		}
	}
	return r.log.PositionFromHead(&head)
}

// deleteFailed has the older values removed in the background, for the attempts that got no lock.
func (r *redisL2) deleteFailed(w *Write, attempts []*Attempt) {
	var failed []store.Key
	for _, a := range attempts {
		if a.lock.token == "" {
			r.noteFailure(w, a.Err, 1)
			failed = append(failed, a.Key)
		}
	}
	r.retryKeys(w, failed)
}

func (r *redisL2) CommitSet(w *Write, load Load) (record int64) {
	if len(load.Results) == 0 {
		return invalidation.NoRecord
	}
	keys := make([]store.Key, len(load.Results))
	ops := make([]redisx.Op, len(load.Results))
	var bytes int
	var longestLife time.Duration
	for i := range load.Results {
		result := &load.Results[i]
		entry, life := r.seal(&load, result)
		keys[i] = result.Key
		ops[i] = r.store.Replace(&result.Key, result.lock.token, result.lock.acquiredAt, entry, life)
		bytes += len(entry)
		longestLife = max(longestLife, life)
	}
	record = r.writeKeys(w, keys, ops, bytes <= redisx.SmallBytes, longestLife)
	for i := range load.Results {
		load.Results[i].endLease(&ops[i])
	}
	return record
}
