package l2

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/invalidation"
)

// A View is how far this instance has seen a cache's writes. Every hit asks it, so it is
// apart from L2, where a call would cost more.
type View struct {
	MaxLag     time.Duration
	Strict     bool
	Tombstones invalidation.Tombstones // when tags were last deleted
	Follower   invalidation.FollowerProgress

	ledger *invalidation.Log // set by Open; nil if nobody else writes
}

// Watermark returns a time by which this instance had applied every write. It must be
// read before the thing that it is to vouch for.
func (v *View) Watermark() monotime.Time {
	if v.ledger == nil {
		return monotime.Forever
	}
	return v.ledger.Watermark()
}

// Use is AsOf and Followed.Lapse for a read of the cache, which keeps the ledger from resting.
func (v *View) Use() (asOf, lapse monotime.Time) {
	if v.ledger == nil {
		return monotime.Forever, v.Follower.StaleAt()
	}
	v.ledger.MarkActive()
	return v.ledger.Watermark(), v.Follower.StaleAt()
}

// WatermarkForStale is AsOf for a value that stands in for a load. That is the one exception to
// Fresh: unless Strict, the ledger need not vouch for it, so long as it has not been at rest.
func (v *View) WatermarkForStale() monotime.Time {
	if v.ledger == nil || !v.Strict && !v.ledger.Unchecked() {
		return monotime.Forever
	}
	return v.ledger.Watermark()
}

// Current reports whether, at now, the ledger vouches for all that no record has
// removed. Under Strict that is while the read lease is held.
func (v *View) Current(asOf, now monotime.Time) bool { return now < asOf.Add(v.MaxLag) }

// Fresh is the one rule for L1 hits, L2 hits and flights: a value may be served if the
// ledger vouches for it or, unless Strict, if its load began less than MaxLag ago.
func (v *View) Fresh(since, asOf, now monotime.Time) bool {
	return v.Current(asOf, now) || !v.Strict && now < since.Add(v.MaxLag)
}
