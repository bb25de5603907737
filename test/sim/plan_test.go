package sim

import (
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/history"
)

const (
	ms = time.Millisecond

	keyCount    = 16
	timeout     = 250 * ms
	loadTimeout = 3 * time.Second
	jitter      = 0.1
	recovery    = 5 * time.Second // Promise 5 allows this long to recover from a fault.
	stuckAfter  = time.Minute     // Each part of a batch can wait through several LoadTimeouts.

	// A run is calm, then has faults, then recovers, and then is calm again.
	stormStart = 6 * time.Second
	stormEnd   = stormStart + 10*time.Second
	runEnd     = stormEnd + recovery + 3*time.Second
)

// A plan is the options that a seed picked for the whole fleet.
type plan struct {
	Latency              time.Duration // This is the longest one-way delay of a frame.
	MaxLag, Lease, TTL   time.Duration
	StaleWhileRevalidate time.Duration
	StaleIfError         time.Duration
	SoftTimeout          time.Duration
	MaxFleetLoads        int
	RefreshAhead, Tags   bool
	Bystanders           int          // These extra subscribers make the fleet look large.
	Idle                 history.Span // During this span, nobody reads the last slot's cache.
	Slots                []slot

	Pool        int  // This is the number of connections to the database, or 0 for no limit.
	RandomOrder bool // The pool serves in random order.

	ReplicaLag time.Duration // This is the option, so 0 means the default.
	LateSource bool          // Commits can show late or follow their Delete, and writers can die.

	PageTTL        time.Duration // This is 0 unless the plan has derived caches.
	PagesWhileIdle bool          // Pages are still read during Idle.
}

// A slot holds the options of one instance and of the instances that replace it.
type slot struct {
	Strict             bool
	LocalBytes         int64
	MaxLoads, MaxBatch int

	PageCaches  int // The instance opens this many of the derived caches.
	PageBytes   int64
	StrictPages bool
}

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func between(rng *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(rng.Int64N(int64(most-least)))
}

func pickPlan(rng *rand.Rand) plan {
	p := plan{
		Latency:              oneOf(rng, ms/4, ms, 3*ms),
		MaxLag:               oneOf(rng, time.Second, time.Second, 2*time.Second),
		Lease:                oneOf(rng, time.Second, time.Second, 2*time.Second),
		TTL:                  oneOf(rng, 2*time.Second, 4*time.Second, time.Hour),
		StaleWhileRevalidate: oneOf(rng, 0, 0, time.Second),
		StaleIfError:         oneOf(rng, 0, 4*time.Second),
		SoftTimeout:          oneOf(rng, 0, 0, 40*ms),
		MaxFleetLoads:        oneOf(rng, 0, 0, 4),
		RefreshAhead:         oneOf(rng, false, false, true),
		Tags:                 oneOf(rng, false, true, true),
	}
	anyStrict := oneOf(rng, false, true)
	for range 3 + rng.IntN(2) {
		p.Slots = append(p.Slots, slot{
			Strict:     anyStrict && oneOf(rng, false, true, true),
			LocalBytes: oneOf[int64](rng, 1<<20, 1<<20, 1<<20, 1<<20, 2<<10, -1, -1),
			MaxLoads:   oneOf(rng, -1, -1, -1, 1, 2),
			MaxBatch:   oneOf(rng, 2, 3, 500),
		})
	}
	p.Slots[0].MaxLoads = oneOf(rng, 2, 4) // The first slot is the one that gets flooded.
	p.Bystanders = oneOf(rng, 0, 0, 300)
	if rng.IntN(2) == 0 {
		p.Idle.Start = between(rng, 0, stormStart+2*time.Second)
		p.Idle.End = p.Idle.Start + between(rng, 7*time.Second, 12*time.Second)
	}
	return p
}

// usePages adds the derived caches to p. The first slot may only write to their inputs.
func (p *plan) usePages(rng *rand.Rand) {
	p.PageTTL = oneOf(rng, 3*time.Second, time.Hour, time.Hour)
	p.PagesWhileIdle = oneOf(rng, false, true)
	for i := range p.Slots {
		s := &p.Slots[i]
		s.PageCaches = len(pageCacheNames)
		s.PageBytes = oneOf[int64](rng, 1<<20, 1<<20, 1<<20, -1)
		s.StrictPages = s.Strict && oneOf(rng, false, true)
	}
	p.Slots[0].PageCaches = oneOf(rng, 0, 0, 1, 2)
}

// pickReplicaLag sets ReplicaLag. With a late source it is mostly short, because the next write of
// a key would otherwise come before the reload.
func (p *plan) pickReplicaLag(rng *rand.Rand, lateSource bool) {
	p.LateSource = lateSource
	p.ReplicaLag = oneOf(rng, 0, 0, time.Second, -1)
	if lateSource {
		p.ReplicaLag = oneOf(rng, 0, 500*ms, 500*ms, time.Second, time.Second)
	}
}

func (p plan) options(s slot) cache.Options[int, row] {
	o := cache.Options[int, row]{
		TTL: p.TTL, NotFoundTTL: p.TTL, Jitter: jitter, MaxLag: p.MaxLag, LockLease: p.Lease, LoadTimeout: loadTimeout,
		RefreshAhead: p.RefreshAhead, StaleWhileRevalidate: p.StaleWhileRevalidate, StaleIfError: p.StaleIfError,
		Strict: s.Strict, LocalBytes: s.LocalBytes, MaxLoads: s.MaxLoads, MaxBatch: s.MaxBatch,
		SoftTimeout: p.SoftTimeout, MaxFleetLoads: p.MaxFleetLoads, ReplicaLag: p.ReplicaLag,
	}
	if p.Pool > 0 {
		o.MaxLoads = 0
	}
	if p.Tags {
		o.Tags = func(key int, _ row) []string { return tagsOf(key) }
	}
	return o
}

func (p plan) settings() history.Settings {
	return history.Settings{
		Keys: keyCount, MaxLag: p.MaxLag, Lease: p.Lease, Timeout: timeout, StuckAfter: stuckAfter, FreshFor: p.freshFor,
		ReplicaLag: p.replicaLag(), Levels: len(tiers),
	}
}

// freshFor returns how long a loaded entry is certain to be served without a reload, given how long
// its load took.
func (p plan) freshFor(took time.Duration) time.Duration {
	// The loading instance and the reading instance can each expire the entry early, by at most one
	// round trip.
	fresh := time.Duration(float64(p.TTL)*(1-jitter)) - 2*timeout
	if p.RefreshAhead {
		// Refresh-ahead starts at a random time, which is earlier than this bound twice in a
		// billion draws.
		fresh -= max(p.TTL/20, 2*took) + 5*took
	}
	return max(fresh, 0)
}

// mayBeAbsent reports whether key's row is sometimes deleted. Such keys have no tags, because
// DeleteTags does not remove a cached absence.
func mayBeAbsent(key int) bool { return key%4 == 3 }

func tagsOf(key int) []string {
	if mayBeAbsent(key) {
		return nil
	}
	return []string{"row" + strconv.Itoa(key/4), "column" + strconv.Itoa(key%4)}
}
