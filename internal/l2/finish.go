package l2

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

// After a failed load, those who have an older value leave its key alone for a while.
// The pause doubles with each failure in a row.
const (
	firstBackoff = 250 * time.Millisecond
	lastBackoff  = 8 * time.Second
)

// Backoff returns the pause after a failure that followed that many others.
func Backoff(earlier int64) time.Duration {
	return min(firstBackoff<<min(max(earlier, 0), 8), lastBackoff)
}

// A Load is one call of a loader, or one part of a SetMany, that has ended.
type Load struct {
	After        invalidation.Position // it began after this write
	Began, Ended monotime.Time
	Results      []Result
}

// A Result is what a Load has for one key.
type Result struct {
	*Attempt
	Outcome store.Outcome

	// Of a value to be Stored.
	Encoded    []byte // from store.Draft, with the codec's bytes
	Absent     bool
	Tags       []keyid.ID    // without those that are implied
	TTL, Grace time.Duration // the entry stays for both

	// Set by Finish or Replace, for a key that had a grant.
	Revision store.Revision
	Refused  bool // a write came first, or the lock was lost
	Failed   bool // Redis gave an error or no answer; a lock that is left expires
}

func (r *redisL2) Finish(l Load) (err error) {
	ops := make([]*redisx.Op, 0, len(l.Results))
	for i := range l.Results {
		if res := &l.Results[i]; res.grant.token != "" {
			entry, life := r.seal(&l, res)
			r.ledger.NoteLoaded(res.TTL + res.Grace)
			res.op = r.store.Finish(&res.Key, res.grant.token, res.Outcome, entry, life)
			ops = append(ops, &res.op)
		}
	}
	if len(ops) == 0 {
		return nil
	}
	r.conn.link.Do(ops...)
	for i := range l.Results {
		res := &l.Results[i]
		if res.grant.token == "" {
			continue
		}
		res.grant.hold.Stop()
		res.Refused = store.Refused(&res.op)
		res.Failed = res.op.Err != nil
		if res.Failed {
			r.errors.Add(1)
			res.SkipL2 = true
			err = res.op.Err
		}
	}
	if err != nil {
		r.OnError(err)
	}
	return err
}

// seal returns the entry of a result, if it has one, and how long that or its failure lasts.
func (r *redisL2) seal(l *Load, res *Result) (entry []byte, life time.Duration) {
	switch g := &res.grant; res.Outcome {
	case store.Stored:
		h := store.Header{
			Fingerprint: r.Fingerprints.Format2, Absent: res.Absent, Tags: res.Tags, At: l.After, LoadTime: l.Ended.Sub(l.Began),
			Loaded: g.at, Expires: g.at.Add(l.Ended.Sub(g.received) + res.TTL),
		}
		h.Seal(res.Encoded, res.Key.ID)
		entry = res.Encoded
		res.Revision = store.RevisionOf(res.Encoded)
		life = res.TTL + res.Grace
	case store.Failed:
		life = Backoff(g.failures)
	}
	return entry, life
}
