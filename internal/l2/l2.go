// Package l2 is the side of a cache that is in Redis. Package cache calls it to fetch entries, to
// take and release their load locks, and to invalidate them on every instance.
//
// A Conn belongs to a cache.Client, and opens an L2 for each cache. Both have a version for Redis
// (conn.go and open.go), and one that stores nothing (noredis.go).
//
//   - A read is in fetch.go, and classify.go decides what its reply means. wait.go is for a key
//     that another instance is loading, and finish.go stores the values of a load or a Set.
//   - A write is in write.go. It changes the entries, and appends a record to the invalidation log.
//     Other instances get the record in conn.route. A write that fails is retried in pending.go.
//   - view.go has the rule that says whether a value is fresh.
//   - inputs.go is for a value that was built from other cached values, and recheck.go is for one
//     that was loaded soon after a write.
//
// Package store has the format of entries and the scripts for them, and package invalidation has
// the log. The other packages under this one coordinate the fleet through Redis.
package l2

import (
	"context"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/cycle"
	"github.com/corral/corral/internal/l2/election"
	"github.com/corral/corral/internal/l2/fleetlimit"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/overload"
	"github.com/corral/corral/internal/l2/store"
)

// A Conn is what the caches of one Client share.
type Conn interface {
	// Open returns a cache's L2. It does not wait for Redis.
	Open(Config) L2
	// Reachable reports whether no Redis node is known to be down.
	Reachable() bool
	// Pending counts the invalidations that are being retried, for closed caches too.
	Pending() int
	// DeleteTagsElsewhere carries out r in each cache with tags that is not in reached, and adds it
	// to reached. The writes are concurrent, and each goes through run. Whatever fails becomes
	// pending. If the caches cannot be listed, run gets a write with that error and the name "".
	DeleteTagsElsewhere(ctx context.Context, r *Removal, reached map[string]bool, run WriteRunner) error
	// RegisterWait records in Redis, until done is called, that the loader of some keys is waiting
	// for other keys. It returns the cycle that this wait would close, if there is one.
	RegisterWait(loading, awaited []string) (_ *cycle.Cycle, done func(), err error)
	// Election returns the named election of a database's followers. notify gets that election's
	// notifications until leave is called, and must not block.
	Election(name string, notify func(body string)) (_ *election.Election, leave func())
	// Signal tells all instances that a cache's database is overloaded. It does not wait.
	Signal(cache string, signal overload.Signal)
	// CanSignal reports whether signals are likely to pass between this instance and the others.
	CanSignal() bool
	// Close must be called after each L2 has been closed.
	Close()
}

// Config describes a cache to its L2.
type Config struct {
	Tagging
	Local
	Name         string
	View         *View
	Fingerprints store.Fingerprints
	KeyFormat    string // KeyFormat comes from keytext.Format.
	LockLease    time.Duration
	LoadTimeout  time.Duration
	Grace        time.Duration // A value stays in Redis this long past its TTL.
	ReplicaLag   time.Duration // ReplicaLag is 0 if loaders never read old data.
	// TTL and NotFoundTTL also cut short the entries that were stored under longer options.
	TTL, NotFoundTTL time.Duration
	// If MaxFleetLoads is positive, each permit of Limiter also needs one of the fleet's.
	MaxFleetLoads int
	Limiter       fleetlimit.LocalLimiter
	OnError       func(error) // OnError gets the Redis errors that reach no caller.
	OnBadEntry    func(error) // OnBadEntry gets the error of each entry that cannot be read.
}

// Local is the part of a cache that is in this process: its L1 and its flights. Package cache
// passes its singleflight.Table (cache/internal/singleflight/table.go).
type Local interface {
	// Drop applies a write of some keys. record is the sequence number of the write's log record.
	Drop(ids []keyid.ID, record int64)
	DropAll()
	// Wake says that the load locks of some keys may have been released.
	Wake(ids []keyid.ID)
	WakeAll()
}

// An L2 is one cache's entries in Redis. It is safe for concurrent use, but each Fetch, Attempt and
// Write belongs to one goroutine at a time. A miss uses the methods up to Finish, in this order.
type L2 interface {
	// ExpectsHits reports whether a first fetch of that many keys should be a plain read.
	ExpectsHits(keys int, now monotime.Time) bool
	// Send starts a fetch. If mayBlock, it may also wait for the replies on this goroutine.
	Send(f *Fetch, mayBlock bool)
	// Receive waits for the replies. Some need another round trip before they can be classified.
	// Unless mayBlock, Receive then reports false, and must be called again.
	Receive(f *Fetch, mayBlock bool) (done bool)
	// Classify says what to do about one key of a received fetch. invalidated says that the key has
	// been written since the fetch was sent.
	Classify(f *Fetch, a *Attempt, invalidated bool) (FetchResult, Entry)
	// CheckAbsence reports whether an Entry is still valid, now that its value has turned out to
	// stand for "no row". It returns the Entry's new OnlyForReadsBefore. (Taking a pointer instead
	// would move every fetched Entry to the heap.)
	CheckAbsence(a *Attempt, e Entry) (onlyForReadsBefore monotime.Time, valid bool)

	// HasLocks reports whether there are load locks, which an L2 without Redis lacks.
	HasLocks() bool
	// LockRetryInterval returns how long to wait for a notification that a lock is released.
	LockRetryInterval() time.Duration

	// Position returns the newest position in the log that is known here. A load that starts now
	// sees every write up to that position.
	Position() invalidation.Position
	// LastKeyWrite returns when the key that is about to be loaded may last have been written. It
	// may return 0 for a write that is older than ReplicaLag.
	LastKeyWrite(*Attempt) monotime.Time
	// Finish stores the results of a load, and releases their locks.
	Finish(Load) error

	// remove is Removal.ApplyTo. Like BeginSet and CommitSet, it leaves its error in the Write.
	remove(*Write, targets)
	// BeginSet force-acquires the load locks of up to MaxSetKeys keys, and returns a position past
	// every earlier write. A key that fails gets an Err, and is deleted in the background.
	BeginSet(w *Write, attempts []*Attempt) invalidation.Position
	// CommitSet stores the values of a Set, and returns the sequence number of its log record.
	CommitSet(w *Write, load Load) (record int64)
	// EndWrite starts to retry whatever has failed, and returns the Write's error. If nothing has
	// failed, it waits until Strict instances have applied the write, or ctx ends.
	EndWrite(ctx context.Context, w *Write) error

	// CatchUp returns once this instance has applied every write from before t.
	CatchUp(t monotime.Time) error
	// Checkpoints returns the time by the log's clock, and the checkpoint of each follower rule.
	Checkpoints(rules []string) (now int64, _ []invalidation.Checkpoint, _ error)
	// SaveCheckpoints records how far a follower's rules have been applied.
	SaveCheckpoints([]invalidation.Checkpoint) error

	Inspect(store.Key) (Inspection, error)
	Stats() Stats
	// Close gives up the Strict lease, so L1 must already be empty. Pending invalidations are still
	// retried, and the L2 still takes writes.
	Close()
}

// Stats describe an L2.
type Stats struct {
	Errors  uint64        // Errors counts the keys that Redis failed to fetch, store or invalidate.
	Pending int           // Pending counts the invalidations that are being retried.
	Lag     time.Duration // Lag is the time since this instance last confirmed that it was current.
}
