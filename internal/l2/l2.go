// Package l2 is a cache's L2: its entries, the load locks beside them, the ledger that
// keeps L1 coherent, and the writes that have yet to be delivered. There are two versions, one
// over Redis and one that holds nothing, and the cache drives both alike.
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
	"github.com/corral/corral/internal/l2/store"
)

// A Conn is what the caches of one Client share.
type Conn interface {
	// Open returns a cache's L2. It does not wait for Redis.
	Open(Config) L2
	// Reachable reports whether no node is known to be down.
	Reachable() bool
	// Undelivered counts what its L2s have pending, also those that have closed.
	Undelivered() int
	// DeleteTagsElsewhere carries out a TagDelete. What fails is retried, and counts as
	// Undelivered.
	DeleteTagsElsewhere(context.Context, TagDelete) error
	// Wait is cycle.Fleet.Wait.
	Wait(has, wants []string) (_ *cycle.Cycle, done func(), err error)
	// Election returns a follower's way to the board called name. hear gets its hints until leave
	// is called, and must not block.
	Election(name string, hear func(body string)) (_ *election.Election, leave func())
	// Close follows that of each L2.
	Close()
}

// Config describes a cache to its L2.
type Config struct {
	Name         string
	View         *View
	Local        Local
	Fingerprints store.Fingerprints
	KeyFormat    string // from keytext.Spelling
	LockLease    time.Duration
	LoadTimeout  time.Duration
	Grace        time.Duration // how long a value stays past its TTL
	// These also cut short what was stored with longer ones, unless it has a TTL of its own.
	TTL, NotFoundTTL time.Duration
	Tagging
	// If MaxFleetLoads is positive and there is a fleet, Gate gets its places from that.
	MaxFleetLoads int
	Limiter       fleetlimit.LocalLimiter
	// OnError hears of Redis's errors that reach no caller, and OnBadEntry of each entry that
	// cannot be opened.
	OnError, OnBadEntry func(error)
}

// Local is what the instance has of a cache: L1 and the flights.
type Local interface {
	Drop(ids []keyid.ID, record int64) // a write of those keys
	DropAll()
	Wake(ids []keyid.ID) // their load locks may be free
	WakeAll()
}

// An L2 is safe for concurrent use. Each Fetch, Attempt and Write is one goroutine's at a time.
type L2 interface {
	// ExpectsHits reports whether the first fetch of that many keys had better be a Glance.
	ExpectsHits(keys int, now monotime.Time) bool
	// Send starts a Fetch. If mayBlock, it may also wait for the replies, which saves two goroutine
	// switches.
	Send(f *Fetch, mayBlock bool)
	// Receive waits for the replies. If they cannot be judged without another round trip,
	// it makes that if mayAsk, and else reports false, to be called again.
	Receive(f *Fetch, mayAsk bool) bool
	// Classify says what follows for one key of a Fetch that has been received. overtaken says
	// that a write has come since it was sent.
	Classify(f *Fetch, a *Attempt, overtaken bool) (FetchResult, Entry)
	// CheckAbsence reports whether an Entry that Judge has returned still stands, now that its
	// value has turned out to carry the tag Absence. It returns the Entry's new Before. A pointer
	// in place of that would move every fetched Entry to the heap.
	CheckAbsence(a *Attempt, e Entry) (before monotime.Time, stands bool)
	// PollInterval returns how long a key that is Held may wait for a wake-up, which can be lost.
	PollInterval() time.Duration
	// HasLocks reports whether two flights of one key would meet at its load lock.
	HasLocks() bool

	// Position returns the newest write that is known here. A load that starts now comes after it.
	Position() invalidation.Position
	// CatchUp applies every write from before t.
	CatchUp(t monotime.Time) error
	// Finish stores the results of a load and frees their locks. It returns a Redis error, if there
	// was one.
	Finish(Load) error

	// These remove things from L2 and this instance, and tell the others.
	Delete(w *Write, keys []store.Key)
	DeleteTags(w *Write, tags []keyid.ID)
	Clear(w *Write)
	// BeginSet begins a Set of up to MaxSeized keys. It takes their load locks, or sets their Err,
	// and returns a position past every earlier write.
	BeginSet(w *Write, attempts []*Attempt) invalidation.Position
	// CommitSet ends it as Finish ends a load, tells the others, and returns the number of that
	// record.
	CommitSet(w *Write, l Load) (record int64)
	// EndWrite has what failed retried, or else waits for Strict readers as long as ctx lets it.
	EndWrite(ctx context.Context, w *Write) error

	// Inspect changes nothing.
	Inspect(store.Key) (Inspection, error)

	// These are ledger.Ledger's.
	Checkpoints(rules []string) (now int64, _ []invalidation.Checkpoint, _ error)
	SaveCheckpoints([]invalidation.Checkpoint) error

	Stats() Stats
	// Close gives up the Strict lease, so L1 must be empty, and frees the name. What is pending is
	// still delivered.
	Close()
}

// Stats describe an L2.
type Stats struct {
	Errors  uint64        // keys whose fetch, store or write Redis did not carry out
	Pending int           // invalidations still to be delivered
	Lag     time.Duration // since this instance was last proved current
}
