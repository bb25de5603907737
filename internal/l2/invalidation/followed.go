package invalidation

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

// A FollowerRules is the rules by which one follower of a database keeps a cache, and how far it
// may lag.
type FollowerRules struct {
	Rules  []string
	MaxLag time.Duration // mono.Longest for none
}

// FollowerProgress is how far the database's changes are known to have left a cache. The zero value
// is that of a cache which nobody here follows, and which so never lapses.
type FollowerProgress struct {
	shortOf atomic.Int64 // mono.Forever less the time of the lapse
	bound   atomic.Int64
	doubted atomic.Int64 // a mono.Time, or 0

	mu        sync.Mutex
	needs     []*FollowerRules
	sum       *FollowerRules // of those; nil if there are none
	asOf      monotime.Time
	checkedAt monotime.Time
}

// Add makes the cache depend on need until remove is called.
func (f *FollowerProgress) Add(need *FollowerRules) (remove func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.needs = append(f.needs, need)
	f.asOf = monotime.Never
	f.checkedAt = monotime.Never
	f.sumLocked()
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.needs = slices.DeleteFunc(f.needs, func(other *FollowerRules) bool { return other == need })
		f.sumLocked()
	}
}

func (f *FollowerProgress) sumLocked() {
	sum := &FollowerRules{MaxLag: monotime.Longest}
	for _, need := range f.needs {
		sum.Rules, sum.MaxLag = append(sum.Rules, need.Rules...), min(sum.MaxLag, need.MaxLag)
	}
	f.sum = sum
	if len(f.needs) == 0 {
		f.sum = nil
	}
	f.bound.Store(int64(sum.MaxLag))
	f.publishLocked()
}

func (f *FollowerProgress) publishLocked() {
	lapse := monotime.Forever
	if f.sum != nil && f.sum.MaxLag < monotime.Longest {
		lapse = f.asOf.Add(f.sum.MaxLag)
	}
	f.shortOf.Store(int64(monotime.Forever - lapse))
}

// EverFollowed reports whether the cache has ever had a Need.
func (f *FollowerProgress) EverFollowed() bool { return f.bound.Load() != 0 }

// Rules returns the sum of the needs, or nil.
func (f *FollowerProgress) Rules() *FollowerRules {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.sum
}

// Advance notes that all of need's rules had been applied as of a time. This instance must have
// applied the records that they made.
func (f *FollowerProgress) Advance(need *FollowerRules, asOf monotime.Time) {
	if need == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if need == f.sum {
		f.asOf = max(f.asOf, asOf)
		f.checkedAt = monotime.Now()
		f.publishLocked()
	}
}

// Watermark returns a time by which every change had left the cache.
func (f *FollowerProgress) Watermark() monotime.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.sum == nil {
		return monotime.Forever
	}
	return f.asOf
}

// StaleAt returns when following stops vouching for the cache, unless more is learnt. Like
// Ledger.AsOf, it must be read before what it is to vouch for.
func (f *FollowerProgress) StaleAt() monotime.Time {
	return monotime.Forever - monotime.Time(f.shortOf.Load())
}

// EntryStaleAt returns when a value whose load began at since goes stale, for all that lapse says.
func (f *FollowerProgress) EntryStaleAt(since, lapse monotime.Time) monotime.Time {
	return max(lapse, since.Add(time.Duration(f.bound.Load())))
}

// SuspectRollback notes that Redis may come back with an earlier state, and so with entries that
// changes had removed.
func (f *FollowerProgress) SuspectRollback() {
	if f.Rules() != nil {
		f.doubted.Store(int64(monotime.Now()))
	}
}

// FollowerNeedsPoll reports whether this instance has not asked since a Doubt, or not lately while
// following has lapsed.
func (l *Log) FollowerNeedsPoll(now monotime.Time) bool {
	f := l.Follower
	if doubted := monotime.Time(f.doubted.Load()); doubted != 0 && l.Watermark() < doubted {
		return true
	}
	if now < f.StaleAt() {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return now.Sub(f.checkedAt) >= l.interval()
}
