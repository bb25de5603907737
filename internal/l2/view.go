package l2

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/invalidation"
)

// A View is how far this instance has applied a cache's writes. Every L1 hit consults it, so it is
// a concrete type apart from the L2 interface, and its methods can be inlined.
type View struct {
	MaxLag     time.Duration
	Strict     bool
	Tombstones invalidation.Tombstones
	Follower   invalidation.FollowerProgress
	History    invalidation.History
	WriteTimes invalidation.WriteTimes

	// Conn.Open sets these fields. Without Redis, log and conn are nil.
	log  *invalidation.Log
	conn *conn
	name string
}

// BeginInput must be called before a read whose result may become the input of a derived value. It
// makes the cache keep a History from then on.
func (v *View) BeginInput() {
	if v.log == nil {
		v.History.Start()
	} else {
		v.log.StartHistory()
	}
}

// FillGap applies the records that this instance lacks from before its newest one. It makes a round
// trip only if there are any.
func (v *View) FillGap() error {
	if v.log == nil {
		return nil
	}
	return v.log.FillGap()
}

// Watermark returns the time before which every write has been applied here. It must be read before
// the entry that it is to validate, because a later watermark may cover that entry's removal.
func (v *View) Watermark() monotime.Time {
	if v.log == nil {
		return monotime.Forever
	}
	return v.log.Watermark()
}

// BeginLookup returns Watermark and Follower.StaleAt for a read of L1. It also marks the cache as
// being read, so that its log does not go idle.
func (v *View) BeginLookup() (watermark, followerStaleAt monotime.Time) {
	if v.log == nil {
		return monotime.Forever, v.Follower.StaleAt()
	}
	v.log.MarkActive()
	return v.log.Watermark(), v.Follower.StaleAt()
}

// WatermarkForStale is Watermark for a value that StaleIfError is to serve. Such a value may be
// served while Redis is down, so the result is Forever. There are two exceptions: a Strict cache,
// and one that has been idle and has not tried to poll since.
func (v *View) WatermarkForStale() monotime.Time {
	if v.log == nil || !v.Strict && !v.log.IdleSinceLastPoll() {
		return monotime.Forever
	}
	return v.log.Watermark()
}

// Current reports whether the watermark is within MaxLag of now, so that any entry which no record
// has removed may be served. For a Strict cache, that is while it holds its read lease.
func (v *View) Current(watermark, now monotime.Time) bool { return now < watermark.Add(v.MaxLag) }

// Fresh is the one rule for L1 hits, L2 hits and flights. A value may be served if this instance is
// current. Unless the cache is Strict, it may also be served if its load began within MaxLag.
func (v *View) Fresh(loadBegan, watermark, now monotime.Time) bool {
	return v.Current(watermark, now) || !v.Strict && now < loadBegan.Add(v.MaxLag)
}

// WithinFollowerLag reports whether a value may still be served. Once the database's follower has
// fallen too far behind, which happens at followerStaleAt, only recently loaded values qualify.
func (v *View) WithinFollowerLag(loadBegan, followerStaleAt, now monotime.Time) bool {
	return now < followerStaleAt || now < v.Follower.EntryStaleAt(loadBegan, followerStaleAt)
}

// FollowerStaleAt returns when a value goes stale, unless the database's follower advances.
func (v *View) FollowerStaleAt(loadBegan monotime.Time) monotime.Time {
	return v.Follower.EntryStaleAt(loadBegan, v.Follower.StaleAt())
}
