package l2

// This file keeps the times of recent writes to keys, and the Recheck that results from them.
// cache/recheck.go has the rule that uses them.

import (
	"cmp"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
)

// A Recheck is the time at which a provisional value expires, because it may be from before a
// write. The zero value is for a value that is not provisional.
//
// The whole fleet goes by Redis's clock, so this instance knows only two bounds. L1 stops serving
// the value at Earliest. Values that are built from it expire at Latest, so that their next loads
// are sure to find it gone.
type Recheck struct{ Earliest, Latest monotime.Time }

// IsSet reports whether r is not the zero value.
func (r Recheck) IsSet() bool { return r.Earliest != 0 }

// IsDue reports whether the value may have expired by t.
func (r Recheck) IsDue(t monotime.Time) bool { return r.IsSet() && t >= r.Earliest }

// Rechecks merges the times at which one value must expire, for its own key and for its inputs. The
// zero value has none.
//
// One write can give many inputs their own times, which differ by the jitter. A value that expired
// at the first would be built again at each of the others. So it may wait a little for the last.
type Rechecks struct{ last, deadline monotime.Time }

// Add makes the value expire at t, or up to slack later.
func (r *Rechecks) Add(t monotime.Time, slack time.Duration) {
	r.last = max(r.last, t)
	r.deadline = min(cmp.Or(r.deadline, monotime.Forever), t.Add(slack))
}

// Time returns the time at which the value is to expire, or 0 if nothing has been added.
func (r *Rechecks) Time() monotime.Time { return min(r.last, r.deadline) }

// recheckOf converts a stored Recheck to this instance's clock.
func recheckOf(at store.RedisTime, f *Fetch, reply *store.Reply) Recheck {
	if at == 0 {
		return Recheck{}
	}
	uncertainty := monotime.Now().Sub(f.sent)
	if f.PlainRead && reply.HasLogPosition { // The time in the reply is only an estimate.
		uncertainty += f.clock.received.Sub(f.clock.sent)
	}
	earliest := f.sent.Add(at.Sub(reply.Now))
	return Recheck{earliest, earliest.Add(uncertainty)}
}

func (r *redisL2) LastKeyWrite(a *Attempt) monotime.Time {
	lock := &a.lock
	switch {
	case !a.HoldsLock(): // The marker comes only with the lock, so any write must stand for it.
		return r.View.WriteTimes.AnyKey.Load()
	case lock.writtenAt == 0:
		return 0
	}
	return lock.received.Add(-max(lock.acquiredAt.Sub(lock.writtenAt), 0))
}

// RejectedTags returns the tags of the last entry that a has found to be removed.
func (a *Attempt) RejectedTags() []keyid.ID {
	if a.wait == nil {
		return nil
	}
	return a.wait.rejectedTags
}

// prolongMarkers writes the markers of keys again if the write has just shown that another instance
// needs them for longer than markerLife.
func (r *redisL2) prolongMarkers(keys []store.Key, markerLife time.Duration) error {
	needed := r.log.FleetReplicaLag()
	if needed <= markerLife {
		return nil
	}
	ops := make([]*redisx.Op, len(keys))
	for i := range keys {
		op := r.store.Mark(&keys[i], needed)
		ops[i] = &op
	}
	r.conn.executor.Do(ops...)
	for _, op := range ops {
		if op.Err != nil {
			return op.Err
		}
	}
	return nil
}
