package cache

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/corral/corral/cache/internal/l1"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// An entry is a decoded value, or the fact that a key has none. Once other goroutines can see it,
// only its atomic fields change.
type entry[V any] struct {
	// The fields that a hit reads come first, so that they share CPU cache lines.
	shortKey      [24]byte // shortKey holds the bytes of key if they fit.
	key           string   // L1 is indexed by ID, and IDs can collide, so a hit compares key too.
	expires       monotime.Time
	refreshAt     monotime.Atomic // From this time on, a read starts a refresh.
	loadBegan     monotime.Time
	inputs        *l2.Inputs // inputs is nil unless the entry's loader has read caches.
	inputSummary  l2.InputSummary
	absent        bool
	uncopyable    bool // The value is the loader's own, because a mutex in it stayed locked.
	formsDeferred bool // tags still lacks the key's form tags: see l2.Tagging.ImpliedSoFar.
	value         V

	tagsCheckedAt atomic.Uint64 // No tag of the entry was deleted up to this tombstone version.
	tags          []keyid.ID
	revision      store.Revision
	recheck       l2.Recheck // recheck is set if the entry is provisional: see recheck.go.
	failedLoads   atomic.Uint32
	backoffUntil  monotime.Atomic // Until this time, the entry is served in place of a load.
}

// An item is an entry together with L1's bookkeeping, in one allocation.
type item[V any] = l1.Item[entry[V]]

// setKey sets e.key, and returns how many bytes outside e that keeps alive.
func (e *entry[V]) setKey(key *store.Key) int {
	if len(key.Text) > len(e.shortKey) {
		e.key = key.Text
		return key.Size()
	}
	e.key = unsafe.String(&e.shortKey[0], copy(e.shortKey[:], key.Text))
	return 0
}

// setInputs makes e a derived entry, unless inputs is nil.
func (e *entry[V]) setInputs(inputs *l2.Inputs) {
	e.inputs = inputs
	e.inputSummary.Init(inputs)
}

// allTags returns the tags whose deletion would remove e, which is the entry of key.
func (e *entry[V]) allTags(tombstones *invalidation.Tombstones, key string) []keyid.ID {
	if e.formsDeferred {
		return l2.WithDeferred(tombstones, key, e.tags)
	}
	return e.tags
}

// withinTTL reports whether e is young enough for a read that accepts values up to maxStale past
// their TTL. That is never allowed for absence, or past the recheck of a provisional value.
func (e *entry[V]) withinTTL(now monotime.Time, maxStale time.Duration) bool {
	return now < e.expires || !e.absent && now < e.expires.Add(maxStale) && !e.recheck.IsDue(now)
}

// loadFailed starts a backoff after a load has failed to replace e. Each is longer than the last.
func (e *entry[V]) loadFailed() {
	earlierFailures := int64(e.failedLoads.Add(1)) - 1
	e.backOff(l2.Backoff(earlierFailures))
}

// backOff keeps this instance from loading or refreshing e's key for a while.
func (e *entry[V]) backOff(pause time.Duration) {
	until := monotime.Now().Add(pause)
	e.backoffUntil.Store(until)
	e.refreshAt.Store(max(e.refreshAt.Load(), until))
}

func (e *entry[V]) backingOff(now monotime.Time) bool { return now < e.backoffUntil.Load() }
