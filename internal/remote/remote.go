// Package remote is a cache's L2: its entries, the load locks beside them, the ledger that
// keeps L1 coherent, and the writes that have yet to be delivered. There are two versions, one
// over Redis and one that holds nothing, and the cache drives both alike.
package remote

import (
	"context"
	"time"

	"github.com/corral/corral/internal/board"
	"github.com/corral/corral/internal/cycle"
	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/quota"
	"github.com/corral/corral/internal/store"
)

// A Conn is what the caches of one Client share.
type Conn interface {
	// Open returns a cache's L2. It does not wait for Redis.
	Open(Config) L2
	// Reachable reports whether no node is known to be down.
	Reachable() bool
	// Undelivered counts what its L2s have pending, also those that have closed.
	Undelivered() int
	// DeleteTagsElsewhere carries out a TagDelete. What fails is retried, and counts as Undelivered.
	DeleteTagsElsewhere(context.Context, TagDelete) error
	// Wait is cycle.Fleet.Wait.
	Wait(has, wants []string) (_ *cycle.Cycle, done func(), err error)
	// Board returns a follower's way to the board called name. hear gets its hints until leave is called, and must not block.
	Board(name string, hear func(body string)) (_ *board.Board, leave func())
	// Close follows that of each L2.
	Close()
}

// Config describes a cache to its L2.
type Config struct {
	Name         string
	View         *View
	Local        Local
	Fingerprints store.Fingerprints
	KeySpelling  string // from keytext.Spelling
	LockLease    time.Duration
	LoadTimeout  time.Duration
	Grace        time.Duration // how long a value stays past its TTL
	// These also cut short what was stored with longer ones, unless it has a TTL of its own.
	TTL, NotFoundTTL time.Duration
	Tagging
	// If MaxFleetLoads is positive and there is a fleet, Gate gets its places from that.
	MaxFleetLoads int
	Gate          quota.Gate
	// OnError hears of Redis's errors that reach no caller, and OnBadEntry of each entry that cannot be opened.
	OnError, OnBadEntry func(error)
}

// Local is what the instance has of a cache: L1 and the flights.
type Local interface {
	Drop(ids []hint.ID, record int64) // a write of those keys
	DropAll()
	Wake(ids []hint.ID) // their load locks may be free
	WakeAll()
}

// An L2 is safe for concurrent use. Each Fetch, Attempt and Write is one goroutine's at a time.
type L2 interface {
	// ExpectsHits reports whether the first fetch of that many keys had better be a Glance.
	ExpectsHits(keys int, now mono.Time) bool
	// Send starts a Fetch. If mayBlock, it may also wait for the replies, which saves two goroutine switches.
	Send(f *Fetch, mayBlock bool)
	// Receive waits for the replies. If they cannot be judged without another round trip,
	// it makes that if mayAsk, and else reports false, to be called again.
	Receive(f *Fetch, mayAsk bool) bool
	// Judge says what follows for one key of a Fetch that has been received. overtaken says
	// that a write has come since it was sent.
	Judge(f *Fetch, a *Attempt, overtaken bool) (Verdict, Entry)
	// JudgeAsAbsence reports whether an Entry that Judge has returned still stands, now that its
	// value has turned out to carry the tag Absence. It returns the Entry's new Before. A pointer
	// in place of that would move every fetched Entry to the heap.
	JudgeAsAbsence(a *Attempt, e Entry) (before mono.Time, stands bool)
	// PollInterval returns how long a key that is Held may wait for a wake-up, which can be lost.
	PollInterval() time.Duration
	// HasLocks reports whether two flights of one key would meet at its load lock.
	HasLocks() bool

	// Position returns the newest write that is known here. A load that starts now comes after it.
	Position() ledger.Position
	// CatchUp applies every write from before t.
	CatchUp(t mono.Time) error
	// Finish stores the results of a load and frees their locks. It returns a Redis error, if there was one.
	Finish(Load) error

	// These remove things from L2 and this instance, and tell the others.
	Delete(w *Write, keys []store.Key)
	DeleteTags(w *Write, tags []hint.ID)
	Clear(w *Write)
	// Seize begins a Set of up to MaxSeized keys. It takes their load locks, or sets their Err, and
	// returns a position past every earlier write.
	Seize(w *Write, attempts []*Attempt) ledger.Position
	// Replace ends it as Finish ends a load, tells the others, and returns the number of that record.
	Replace(w *Write, l Load) (record int64)
	// EndWrite has what failed retried, or else waits for Strict readers as long as ctx lets it.
	EndWrite(ctx context.Context, w *Write) error

	// Inspect changes nothing.
	Inspect(store.Key) (Inspection, error)

	// These are ledger.Ledger's.
	Vouchers(rules []string) (now int64, _ []ledger.Voucher, _ error)
	Vouch([]ledger.Voucher) error

	Stats() Stats
	// Close gives up the Strict lease, so L1 must be empty, and frees the name. What is pending is still delivered.
	Close()
}

// Stats describe an L2.
type Stats struct {
	Errors  uint64        // keys whose fetch, store or write Redis did not carry out
	Pending int           // invalidations still to be delivered
	Lag     time.Duration // since this instance was last proved current
}
