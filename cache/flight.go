package cache

import (
	"sync/atomic"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/watchdog"
)

// An origin is where a flight's entry came from.
type origin uint8

const (
	fromNowhere origin = iota
	fromL2
	fromOthersLoad
	fromOwnLoad
)

// A flight is one key on its way from L2, a loader or a Set. Callers that miss
// the key meanwhile share it: this is the singleflight.
type flight[K comparable, V any] struct {
	key K
	ref store.Key
	run *run[K, V] // nil for a Set

	// Written under the table's mutex.
	next   *flight[K, V] // of the same ID
	armed  bool          // it is reading something that a write could overtake
	void   atomic.Bool   // a write has: what it is reading must reach neither L1 nor new callers
	woken  bool
	shared bool          // a second caller has joined it
	done   chan struct{} // closed as it lands; made for the first caller that must wait
	began  mono.Time     // when it was last armed
	tick   ledger.Tick   // likewise

	attempt[V] // only its run touches this

	// The outcome, to be read once landed is set.
	landed atomic.Bool
	entry  *entry[V]
	err    error
	origin origin
	stale  bool
}

// An attempt is a flight's progress towards a value.
type attempt[V any] struct {
	op    link.Op
	reply store.Reply

	unwanted   store.Print // an L2 entry that is of no use
	rejections uint8
	reread     bool // its first hit was overtaken by a write
	offline    bool // it does without Redis

	waited       bool
	holder       string    // the token of the grant that it waits for
	holderUntil  mono.Time // when that expires if it is not renewed
	failures     int64     // the lock's count, as last seen
	failureLimit int64
	setbacks     uint8 // grants that were revoked, or had nothing to store
	alone        bool  // it loads without the lock and caches nothing

	grant      grant
	refreshing *entry[V] // the entry that a background flight replaces
}

// A grant is a load lock that this instance holds.
type grant struct {
	token    string // "" if there is none
	hold     *watchdog.Hold
	at       store.Clock // Redis's time when it was made
	received mono.Time
}

// takes reports whether a read with plan p may join f.
func (f *flight[K, V]) takes(p plan[K, V]) bool {
	switch r := f.run; {
	case r == nil || f.void.Load():
		return false
	case r.background: // L2, if there is one, may have a stale value, which needs no wait
		return r.cache.ledger == nil && !p.source.isNil()
	default:
		return r.source.isNil() == p.source.isNil() && r.stale == p.stale && r.survey == p.survey
	}
}
