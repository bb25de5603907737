package cache

// These are the types of the miss path, which is in miss.go:
//
//	                     one key    all the keys of one call
//	private to a caller  read       call
//	shared by callers    flight     miss

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/cache/internal/adaptive"
	"github.com/corral/corral/cache/internal/limiter"
	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/cycle"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// A call is one call of Get, GetOrLoad or their batch forms, or one background refresh.
type call[K comparable, V any] struct {
	cache  *Cache[K, V]
	loader anyLoader[K, V] // A call with no loader only reads L2.

	maxStale       time.Duration // The call accepts values this far past their TTL.
	prefetch       bool          // A call that loads the same keys will follow this one.
	continuesBatch bool          // An earlier part of the same batch has been loaded.
	background     bool          // Nobody waits for the call, which is a refresh or an audit.

	began        monotime.Time
	deadline     monotime.Time
	softDeadline monotime.Time // From this time on, the call accepts a value within StaleIfError.

	// These fields are for a call that a loader makes. nested.go uses them.
	parent       *loadContext
	unshared     bool // The call joins no flight, and loads without the lock.
	inBatchCycle bool // The call's wait was part of a cycle through a batch's loader.
}

// A read is one key of a call. (A flight "reads" while it waits for L2 or for the loader.)
type read[K comparable, V any] struct {
	key      K
	storeKey store.Key // An L1 hit leaves storeKey empty.
	skipL2   bool      // Redis has already cost this read a timeout.

	flight *flight[K, V] // flight is nil once the read is answered.
	leads  bool
	// joinedAt is the tombstone version when the read joined its first flight.
	joinedAt invalidation.TombstoneVersion
	// wasCurrent says that the instance was current when the read joined its flight, so any write
	// that the read must see would already have invalidated that flight.
	wasCurrent bool

	entry *entry[V]
	// entryVersion, unless it is 0, is a tombstone version up to which entry reflects every write.
	entryVersion invalidation.TombstoneVersion
	shed         bool
	needsAudit   bool
}

// A flight holds one key's progress and result while the key is fetched or loaded. All callers
// that miss the key meanwhile share it.
type flight[K comparable, V any] struct {
	singleflight.State[*flight[K, V]]

	// These fields are set before the flight starts, so any goroutine may read them.
	key        K           // key is a private copy, made only if the flight may load.
	miss       *miss[K, V] // A Set's flight has no miss.
	refreshing *entry[V]   // A refresh replaces this entry.

	// Waiting callers read these fields.
	fallback atomic.Pointer[staleFallback[V]]
	running  atomic.Pointer[adaptive.Load] // running is nil until the loader is called.
	loader   cycle.Node                    // The cycle detector finds the running loader here.

	// Only the goroutine that fetches or loads the flight uses these fields.
	attempt        l2.Attempt
	contested      bool          // The flight loads without the lock, and caches nothing.
	ignoresBackoff bool          // The flight's stale value has gone, so it must load.
	writesAtRead   uint32        // This was Writes() when the flight last began to read.
	writtenAt      monotime.Time // The key was last written then, as far as ReplicaLag is concerned.

	// These fields are the result, which callers may read once the flight is complete.
	entry  *entry[V]
	err    error
	origin origin
	stale  bool
	shed   bool
	// onlyForReadsBefore, unless it is 0, limits entry to the reads that began before that time.
	onlyForReadsBefore monotime.Time
	// tombstonesAtRead is the tombstone version when the flight last began to read.
	tombstonesAtRead invalidation.TombstoneVersion
}

// An origin says where a flight's entry came from, for Stats.
type origin uint8

const (
	fromNowhere origin = iota
	fromL2
	fromOthersLoad
	fromOwnLoad
)

// A miss takes the flights that one call leads through L2, the load lock and the loader. It goes
// on after that caller has left, since others may have joined. One goroutine at a time runs it.
type miss[K comparable, V any] struct {
	cache      *Cache[K, V]
	call       call[K, V]      // This is a copy of the leading call.
	values     context.Context // The loader gets this context's values, but not its deadline.
	leaderLeft atomic.Bool

	// Each flight is on the list of what it needs next, until its load starts or it is complete.
	toFetch         []*flight[K, V]
	fetching        []*flight[K, V]
	toLoad          []*flight[K, V]
	failedElsewhere []*flight[K, V] // Other instances' loads of these keys keep failing.
	backingOff      []*flight[K, V] // A load has just failed, and a stale value will do.
	needPermit      []*flight[K, V] // L2 lacks these keys, and the limiter had no permit free.
	lockedElsewhere []*flight[K, V]

	fetch         l2.Fetch
	request       limiter.Request
	refreshPermit limiter.Permit

	// Most misses have one flight, and these fields save them two allocations.
	firstFlight flight[K, V]
	firstList   [1]*flight[K, V]
}

// newCall returns a call that begins now. load may be empty.
func (c *Cache[K, V]) newCall(ctx context.Context, load anyLoader[K, V], maxStale time.Duration) call[K, V] {
	cl := call[K, V]{cache: c, loader: load, maxStale: maxStale, began: monotime.Now(), deadline: monotime.Forever}
	if cl.loads() && !callctx.Bypasses(ctx) {
		cl.parent = enclosingLoad(ctx)
		if deadline, ok := ctx.Deadline(); ok {
			cl.deadline = cl.began.Add(min(time.Until(deadline), monotime.Longest))
		}
	}
	cl.softDeadline = cl.firstStaleCheck()
	return cl
}

func (cl *call[K, V]) loads() bool { return cl.loader.single != nil || cl.loader.batch != nil }

// newMiss returns a miss for cl to lead, with no flights yet.
func (cl *call[K, V]) newMiss(values context.Context) *miss[K, V] {
	m, _ := cl.cache.missPool.Get().(*miss[K, V])
	if m == nil {
		m = new(miss[K, V])
	}
	m.cache = cl.cache
	m.call = *cl
	m.values = values
	m.toFetch = m.firstList[:0]
	m.request.Limiter = cl.cache.limiter
	m.request.ContinuesBatch = cl.continuesBatch
	m.request.Background = cl.background
	return m
}

// newBackgroundMiss returns a miss that no caller waits for.
func (c *Cache[K, V]) newBackgroundMiss(values context.Context, load anyLoader[K, V]) *miss[K, V] {
	cl := call[K, V]{cache: c, loader: load, background: true}
	m := cl.newMiss(values)
	m.request.AddCaller(monotime.Forever)
	m.leaderLeft.Store(true)
	return m
}

// addFlight returns a new flight of m, which the caller is to put into the singleflight table.
func (m *miss[K, V]) addFlight(key K, storeKey store.Key) *flight[K, V] {
	f := &m.firstFlight
	if f.miss == nil {
		m.request.KeyID = uint64(storeKey.ID)
	} else {
		f = new(flight[K, V])
	}
	f.miss = m
	f.attempt.Key = storeKey
	if m.call.loads() {
		f.key = m.cache.keys.Detach(key, storeKey.Text)
	}
	m.toFetch = append(m.toFetch, f)
	return f
}

// hasWork reports whether any flight is on one of m's lists.
func (m *miss[K, V]) hasWork() bool {
	return len(m.toFetch)+len(m.fetching)+len(m.toLoad)+len(m.failedElsewhere)+
		len(m.backingOff)+len(m.needPermit)+len(m.lockedElsewhere) > 0
}

// take empties a list, and returns what it held.
func take[T any](list *[]T) []T {
	taken := *list
	*list = nil
	return taken
}

// end releases what the miss holds, once it has no more work.
func (m *miss[K, V]) end() {
	m.request.Release()
	m.refreshPermit.Release()
	m.cache.l1.Trim()
	m.cache.tasks.Leave()
}

// recycle keeps a miss for a later call, which gives 256 goroutines 18% more L2 hits (go run
// ./bench peers -only l2). The miss must have ended in start, so that no load or lease points into
// it, and its leader must have read the result of its only flight.
func (m *miss[K, V]) recycle() {
	// A caller that has joined, or the cycle detector of a nested call, may still use the flight.
	if m.call.parent == nil && !m.firstFlight.Joined() {
		pool := &m.cache.missPool
		*m = miss[K, V]{}
		pool.Put(m)
	}
}

// beginRead marks flights as about to read from L2 or the loader, and returns the time.
func (c *Cache[K, V]) beginRead(flights []*flight[K, V]) monotime.Time {
	version := invalidation.CurrentVersion()
	for _, f := range flights {
		f.tombstonesAtRead = version
		f.writesAtRead = f.Writes()
	}
	return c.flights.BeginRead(flights)
}

// fail completes flights with a stale value if StaleIfError allows, and else with err.
func (m *miss[K, V]) fail(flights []*flight[K, V], err error) {
	if m.call.background {
		for _, f := range flights {
			f.refreshing.loadFailed()
		}
		m.abandon(flights...)
		return
	}
	startBackoff := func(f *flight[K, V]) {
		if !f.shed {
			f.entry.loadFailed()
		}
	}
	for _, f := range m.completeWithStale(flights, startBackoff) {
		f.err = err
		m.cache.flights.Complete(f, nil)
	}
}

// shed completes flights whose load has been refused or cancelled because of an overload.
func (m *miss[K, V]) shed(flights []*flight[K, V]) {
	if m.call.background {
		m.abandon(flights...)
		return
	}
	for _, f := range flights {
		f.shed = true
	}
	m.fail(flights, ErrOverloaded)
}

// abandon completes flights with no result. A caller that has only just joined one starts again.
func (m *miss[K, V]) abandon(flights ...*flight[K, V]) {
	for _, f := range flights {
		f.err = errAbandoned
		m.cache.flights.Complete(f, nil)
	}
}

func anyCallers[K comparable, V any](flights []*flight[K, V]) bool {
	return slices.ContainsFunc(flights, (*flight[K, V]).HasCallers)
}

func flightKey(key *store.Key) singleflight.Key { return singleflight.Key{ID: key.ID, Text: key.Text} }
