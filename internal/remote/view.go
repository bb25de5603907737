package remote

import (
	"time"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/mono"
)

// A View is how far this instance has seen a cache's writes. Every hit asks it, so it is
// apart from L2, where a call would cost more.
type View struct {
	MaxLag   time.Duration
	Strict   bool
	Marks    ledger.Marks // when tags were last deleted
	Followed ledger.Followed

	ledger *ledger.Ledger // set by Open; nil if nobody else writes
}

// AsOf returns a time by which this instance had applied every write. It must be
// read before the thing that it is to vouch for.
func (v *View) AsOf() mono.Time {
	if v.ledger == nil {
		return mono.Forever
	}
	return v.ledger.AsOf()
}

// Use is AsOf and Followed.Lapse for a read of the cache, which keeps the ledger from resting.
func (v *View) Use() (asOf, lapse mono.Time) {
	if v.ledger == nil {
		return mono.Forever, v.Followed.Lapse()
	}
	v.ledger.Use()
	return v.ledger.AsOf(), v.Followed.Lapse()
}

// AsOfForStale is AsOf for a value that stands in for a load. That is the one exception to Fresh:
// unless Strict, the ledger need not vouch for it, so long as it has not been at rest.
func (v *View) AsOfForStale() mono.Time {
	if v.ledger == nil || !v.Strict && !v.ledger.Unchecked() {
		return mono.Forever
	}
	return v.ledger.AsOf()
}

// Current reports whether, at now, the ledger vouches for all that no record has
// removed. Under Strict that is while the read lease is held.
func (v *View) Current(asOf, now mono.Time) bool { return now < asOf.Add(v.MaxLag) }

// Fresh is the one rule for L1 hits, L2 hits and flights: a value may be served if the
// ledger vouches for it or, unless Strict, if its load began less than MaxLag ago.
func (v *View) Fresh(since, asOf, now mono.Time) bool {
	return v.Current(asOf, now) || !v.Strict && now < since.Add(v.MaxLag)
}
