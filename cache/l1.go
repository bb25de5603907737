package cache

import (
	"cmp"
	"time"

	"github.com/corral/corral/cache/internal/l1"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/value/typeinfo"
)

const defaultLocalBytes = 64 << 20

// A localCache is L1. It adds keys' texts and tags to package l1, which knows only IDs.
type localCache[V any] struct {
	*l1.Cache[entry[V]]
	tombstones *invalidation.Tombstones
	sizeOf     func(*V) int64 // sizeOf is nil if L1 is turned off.
	grace      time.Duration  // A value is kept this long past its TTL, to be served stale.
}

// openL1 makes L1, with a budget of its own or else with a share of the Client's.
func (c *Cache[K, V]) openL1() {
	c.l1 = localCache[V]{tombstones: &c.view.Tombstones, grace: max(c.opts.StaleWhileRevalidate, c.opts.StaleIfError)}
	bytes := cmp.Or(c.opts.LocalBytes, c.client.opts.LocalBytes, defaultLocalBytes)
	if bytes > 0 {
		c.l1.sizeOf = typeinfo.Sizer[V]()
	}
	if c.opts.LocalBytes == 0 && c.client.opts.LocalBytes > 0 {
		c.l1.Cache = l1.Within[entry[V]](c.client.budget)
	} else {
		c.l1.Cache = l1.New[entry[V]](max(bytes, 0))
	}
}

func (l *localCache[V]) item(id keyid.ID, text string) *item[V] {
	if it := l.Get(uint64(id)); it != nil && it.Value.key == text {
		return it
	}
	return nil
}

// resident returns the entry of key, whatever its age, unless one of its tags has been deleted. It
// does not check the entry's inputs.
func (l *localCache[V]) resident(key *store.Key) *entry[V] {
	if it := l.item(key.ID, key.Text); it != nil && l.tagsIntact(&it.Value, key.Text) {
		return &it.Value
	}
	return nil
}

// tagsIntact reports whether none of the tags of e, which is the entry of key, has been deleted.
func (l *localCache[V]) tagsIntact(e *entry[V], key string) bool {
	version := l.tombstones.Version()
	checkedAt := invalidation.TombstoneVersion(e.tagsCheckedAt.Load())
	if version <= checkedAt || len(e.tags) == 0 && !e.formsDeferred {
		return true
	}
	if l.tombstones.DeletedSince(checkedAt, e.allTags(l.tombstones, key)) {
		return false
	}
	// The next hit need not look again, and the entry survives when old tombstones are forgotten.
	e.tagsCheckedAt.Store(uint64(version))
	return true
}

// prepare readies an item for put, and returns its size. readAt is the tombstone version when its
// read began. Sizing is too slow to be done in put, under the flight table's mutex.
func (l *localCache[V]) prepare(it *item[V], key *store.Key, readAt invalidation.TombstoneVersion) int64 {
	const bytesPerTag = 8
	e := &it.Value
	e.tagsCheckedAt.Store(uint64(readAt))
	if l.sizeOf == nil {
		return 0
	}
	return l.sizeOf(&e.value) + int64(e.setKey(key)+bytesPerTag*cap(e.tags)+e.inputs.Size())
}

// put runs under the flight table's mutex. Its caller must call Trim later, outside that mutex.
func (l *localCache[V]) put(id keyid.ID, it *item[V], size int64) {
	if l.sizeOf != nil {
		l.Put(uint64(id), it, size, it.Value.expires.Add(l.graceOf(&it.Value)))
	}
}

// graceOf returns how long e is kept past its TTL. Absence is never served stale, so it gets none.
func (l *localCache[V]) graceOf(e *entry[V]) time.Duration {
	if e.absent {
		return 0
	}
	return l.grace
}
