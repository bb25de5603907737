package ledger

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/mono"
)

// A Need is the rules by which one follower of a database keeps a cache, and how far it may lag.
type Need struct {
	Rules []string
	Bound time.Duration // mono.Longest for none
}

// Followed is how far the database's changes are known to have left a cache. The zero value is that
// of a cache which nobody here follows, and which so never lapses.
type Followed struct {
	shortOf atomic.Int64 // mono.Forever less the time of the lapse
	bound   atomic.Int64
	doubted atomic.Int64 // a mono.Time, or 0

	mu        sync.Mutex
	needs     []*Need
	sum       *Need // of those; nil if there are none
	asOf      mono.Time
	checkedAt mono.Time
}

// Add makes the cache depend on need until remove is called.
func (f *Followed) Add(need *Need) (remove func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.needs, f.asOf, f.checkedAt = append(f.needs, need), mono.Never, mono.Never
	f.sumLocked()
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.needs = slices.DeleteFunc(f.needs, func(other *Need) bool { return other == need })
		f.sumLocked()
	}
}

func (f *Followed) sumLocked() {
	sum := &Need{Bound: mono.Longest}
	for _, need := range f.needs {
		sum.Rules, sum.Bound = append(sum.Rules, need.Rules...), min(sum.Bound, need.Bound)
	}
	if f.sum = sum; len(f.needs) == 0 {
		f.sum = nil
	}
	f.bound.Store(int64(sum.Bound))
	f.publishLocked()
}

func (f *Followed) publishLocked() {
	lapse := mono.Forever
	if f.sum != nil && f.sum.Bound < mono.Longest {
		lapse = f.asOf.Add(f.sum.Bound)
	}
	f.shortOf.Store(int64(mono.Forever - lapse))
}

// Began reports whether the cache has ever had a Need.
func (f *Followed) Began() bool { return f.bound.Load() != 0 }

// Need returns the sum of the needs, or nil.
func (f *Followed) Need() *Need {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.sum
}

// Learn notes that all of need's rules had been applied as of a time. This instance must have
// applied the records that they made.
func (f *Followed) Learn(need *Need, asOf mono.Time) {
	if need == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if need == f.sum {
		f.asOf, f.checkedAt = max(f.asOf, asOf), mono.Now()
		f.publishLocked()
	}
}

// AsOf returns a time by which every change had left the cache.
func (f *Followed) AsOf() mono.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.sum == nil {
		return mono.Forever
	}
	return f.asOf
}

// Lapse returns when following stops vouching for the cache, unless more is learnt. Like
// Ledger.AsOf, it must be read before what it is to vouch for.
func (f *Followed) Lapse() mono.Time { return mono.Forever - mono.Time(f.shortOf.Load()) }

// LapseOf returns when a value whose load began at since goes stale, for all that lapse says.
func (f *Followed) LapseOf(since, lapse mono.Time) mono.Time {
	return max(lapse, since.Add(time.Duration(f.bound.Load())))
}

// Doubt notes that Redis may come back with an earlier state, and so with entries that changes had removed.
func (f *Followed) Doubt() {
	if f.Need() != nil {
		f.doubted.Store(int64(mono.Now()))
	}
}

// FollowingUnchecked reports whether this instance has not asked since a Doubt, or not lately while following has lapsed.
func (l *Ledger) FollowingUnchecked(now mono.Time) bool {
	f := l.Followed
	if doubted := mono.Time(f.doubted.Load()); doubted != 0 && l.AsOf() < doubted {
		return true
	}
	if now < f.Lapse() {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return now.Sub(f.checkedAt) >= l.interval()
}
