package l2

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

// After a failed load, instances that have a stale value leave its key alone for a while. This
// backoff doubles with each failure in a row.
const (
	minBackoff = 250 * time.Millisecond
	maxBackoff = 8 * time.Second
)

// Backoff returns the pause after a failed load, given how many had failed in a row before it.
func Backoff(earlierFailures int64) time.Duration {
	return min(minBackoff<<min(max(earlierFailures, 0), 8), maxBackoff)
}

// A Load is a call of a loader that has ended, or the values of a Set.
type Load struct {
	After        invalidation.Position // The load began after the write at this position.
	Began, Ended monotime.Time
	Inputs       *Inputs // Inputs are what the loader has read from caches.
	Results      []Result
}

// A Result is what a Load has for one key.
type Result struct {
	*Attempt
	Outcome store.Outcome

	// These fields describe the entry, if the Outcome is Stored.
	Encoded    []byte // Encoded is a store.NewEntryBuffer with the codec's bytes appended.
	Absent     bool
	Tags       []keyid.ID // Tags leaves out the implied tags.
	TTL, Grace time.Duration
	Recheck    Recheck // Recheck cuts the TTL short.

	// Finish and CommitSet set these fields, if the key's lock was held.
	Revision store.Revision
	Refused  bool // The entry was not stored, because a write came first or the lock was lost.
	Failed   bool // Redis gave an error or no reply, so the lock may stay until it expires.
}

func (r *redisL2) Finish(load Load) (err error) {
	var locked []*Result
	var ops []*redisx.Op
	for i := range load.Results {
		if result := &load.Results[i]; result.HoldsLock() {
			entry, life := r.seal(&load, result)
			r.log.NoteLoaded(result.TTL + result.Grace)
			result.op = r.store.Finish(&result.Key, result.lock.token, result.Outcome, entry, life)
			locked = append(locked, result)
			ops = append(ops, &result.op)
		}
	}
	if len(ops) == 0 {
		return nil
	}
	r.conn.executor.Do(ops...)

	for _, result := range locked {
		result.endLease(&result.op)
		if result.Failed {
			r.errors.Add(1)
			result.SkipL2 = true
			err = result.op.Err
		}
	}
	if err != nil {
		r.OnError(err)
	}
	return err
}

// endLease stops renewing the key's lock, once the op that releases it has ended.
func (result *Result) endLease(op *redisx.Op) {
	result.lock.lease.Stop()
	result.Refused = store.Refused(op)
	result.Failed = op.Err != nil
}

// seal writes the header of a result's entry. It returns the entry and how long Redis is to keep
// it, or after a failed load no entry and the backoff.
func (r *redisL2) seal(load *Load, result *Result) (entry []byte, life time.Duration) {
	lock := &result.lock
	switch result.Outcome {
	case store.Stored:
		// An entry's times are by Redis's clock, as read when the lock was acquired.
		header := store.Header{
			Fingerprint: r.Fingerprints.Format2,
			Absent:      result.Absent,
			Tags:        result.Tags,
			Inputs:      load.Inputs.toStore(lock),
			At:          load.After,
			LoadTime:    load.Ended.Sub(load.Began),
			Loaded:      lock.acquiredAt,
			Expires:     lock.acquiredAt.Add(load.Ended.Sub(lock.received) + result.TTL),
		}
		ttl := result.TTL
		if result.Recheck.IsSet() {
			// This time errs on the late side, so that the next load does not begin too early.
			header.Recheck = lock.acquiredAt.Add(result.Recheck.Earliest.Sub(lock.sent))
			header.Expires = min(header.Expires, header.Recheck)
			ttl = min(ttl, max(result.Recheck.Latest.Sub(load.Ended), time.Millisecond))
		}
		entry = header.Seal(result.Encoded, result.Key.ID)
		result.Revision = store.RevisionOf(entry)
		return entry, ttl + result.Grace
	case store.Failed:
		return nil, Backoff(lock.failures)
	}
	return nil, 0
}
