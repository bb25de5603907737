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

// level1 is L1, as a place for entries.
type level1[V any] struct {
	*l1.Cache[entry[V]]
	marks  *invalidation.Tombstones
	sizeOf func(*V) int64 // nil if L1 is off
	grace  time.Duration  // how long a value is kept past its TTL
}

const defaultLocalBytes = 64 << 20

// open makes L1 with a budget of its own, or else the Client's.
func (l *level1[V]) open(client *Client, ownBytes int64) {
	bytes := cmp.Or(ownBytes, client.opts.LocalBytes, defaultLocalBytes)
	if bytes > 0 {
		l.sizeOf = typeinfo.Sizer[V]()
	}
	if ownBytes == 0 && client.opts.LocalBytes > 0 {
		l.Cache = l1.Within[entry[V]](client.budget)
	} else {
		l.Cache = l1.New[entry[V]](max(bytes, 0))
	}
}

func (l *level1[V]) item(id keyid.ID, text string) *item[V] {
	if it := l.Get(uint64(id)); it != nil && it.Value.key == text {
		return it
	}
	return nil
}

// resident returns the entry of a key, whatever its age, unless one of its tags has been deleted.
func (l *level1[V]) resident(key *store.Key) *entry[V] {
	if it := l.item(key.ID, key.Text); it != nil && l.tagsStand(&it.Value, key.Text) {
		return &it.Value
	}
	return nil
}

// tagsStand reports whether none of the tags of key's entry e has been deleted.
func (l *level1[V]) tagsStand(e *entry[V], key string) bool {
	tick, checked := l.marks.Version(), invalidation.TombstoneVersion(e.tick.Load())
	if tick == checked || len(e.tags) == 0 && !e.unfolded {
		return true
	}
	if l.marks.DeletedSince(checked, e.allTags(l.marks, key)) {
		return false
	}
	e.tick.Store(uint64(tick)) // so that the next hit need not look, and old marks can be forgotten
	return true
}

// prepare readies an item that was read at tick, and returns its size. That takes too long
// for put, which runs under the flight table's mutex.
func (l *level1[V]) prepare(it *item[V], key *store.Key, tick invalidation.TombstoneVersion) int64 {
	e := &it.Value
	e.tick.Store(uint64(tick))
	if l.sizeOf == nil {
		return 0
	}
	return l.sizeOf(&e.value) + int64(e.setKey(key)+8*cap(e.tags))
}

// put is to be followed by Trim, outside that mutex.
func (l *level1[V]) put(id keyid.ID, it *item[V], size int64) {
	if e := &it.Value; l.sizeOf != nil {
		l.Put(uint64(id), it, size, e.expires.Add(l.graceOf(e)))
	}
}

// graceOf is none for absence, which is never served stale.
func (l *level1[V]) graceOf(e *entry[V]) time.Duration {
	if e.absent {
		return 0
	}
	return l.grace
}
