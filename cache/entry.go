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

// An entry is a decoded value, or absence. Once it is shared, only its atomic
// fields change.
type entry[V any] struct {
	// What a hit reads comes first, to share cache lines.
	shortKey  [24]byte      // backs key if that fits
	key       string        // its text: IDs can collide
	expires   monotime.Time // past this it is stale
	refreshAt atomic.Int64  // a mono.Time: from then on, a read starts a refresh
	since     monotime.Time // its load began no earlier
	absent    bool
	locked    bool // value is the loader's own, which could not be copied
	unfolded  bool // tags lacks those of the key's forms: see remote.Tagging.ImpliedSoFar
	value     V

	tick      atomic.Uint64 // a ledger.Tick: none of its tags was deleted up to then
	tags      []keyid.ID
	signature store.Revision // of its L2 form, if it has one
	failures  atomic.Uint32  // loads that failed to replace it
	retryAt   atomic.Int64   // a mono.Time: until then, it stands in for another try
}

// setKey returns the bytes that the key keeps alive outside e.
func (e *entry[V]) setKey(key *store.Key) int {
	if len(key.Text) > len(e.shortKey) {
		e.key = key.Text
		return key.Size()
	}
	e.key = unsafe.String(&e.shortKey[0], copy(e.shortKey[:], key.Text))
	return 0
}

// allTags returns the tags to look up in marks for e, which is the entry of key.
func (e *entry[V]) allTags(marks *invalidation.Tombstones, key string) []keyid.ID {
	if e.unfolded {
		return l2.WithDeferred(marks, key, e.tags)
	}
	return e.tags
}

type item[V any] = l1.Item[entry[V]]

// servable reports whether e may be served at now, by a read that accepts
// values up to stale past their TTL.
func (e *entry[V]) servable(now monotime.Time, stale time.Duration) bool {
	return now < e.expires || !e.absent && now < e.expires.Add(stale)
}

// loadFailed starts the next backoff.
func (e *entry[V]) loadFailed() { e.backOff(l2.Backoff(int64(e.failures.Add(1)) - 1)) }

func (e *entry[V]) backOff(pause time.Duration) {
	at := int64(monotime.Now().Add(pause))
	e.retryAt.Store(at)
	e.refreshAt.Store(max(e.refreshAt.Load(), at))
}

func (e *entry[V]) backingOff(now monotime.Time) bool { return now < monotime.Time(e.retryAt.Load()) }
