package cache

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/value/deepcopy"
	"github.com/corral/corral/internal/value/roundtrip"
)

// An entryMaker makes a cache's entries, of what L2 has or of what a loader returns.
type entryMaker[K comparable, V any] struct {
	opts    *Options[K, V]
	route   *roundtrip.CheckedCodec
	tagging l2.Tagging
	hasL1   bool
}

func (m *entryMaker[K, V]) decode(found *l2.Entry) (it *item[V], err error) {
	it = new(item[V])
	e := &it.Value
	e.absent = found.Absent
	e.tags = found.Tags
	e.since = found.LoadBegan
	e.signature = found.Revision
	e.unfolded = found.FormsDeferred
	m.schedule(e, found.Expires, found.TTL, found.LoadTime)
	if !e.absent {
		err = m.route.Decode(found.Value, found.Checked, &e.value)
	}
	return it, err
}

// schedule sets when e expires and when it is refreshed. Early refresh is drawn
// from an exponential distribution, scaled by the time that the load took, so
// that one instance tends to go first.
func (m *entryMaker[K, V]) schedule(e *entry[V], expires monotime.Time, ttl, loadTime time.Duration) {
	e.expires = expires
	var lead time.Duration
	if m.opts.RefreshAhead {
		lead = min(max(ttl/20, 2*loadTime)+time.Duration(float64(loadTime)*rand.ExpFloat64()/4), ttl/2)
	}
	e.refreshAt.Store(int64(expires.Add(-lead)))
}

// A draft is a value on its way into the cache.
type draft[V any] struct {
	item    *item[V]
	encoded []byte // It has room for the header, and is nil if the value is not to go to Redis.
	ttl     time.Duration

	localOnly error // It says why the value is for L1 alone, if it is.
	err       error // It says why the value cannot be cached at all, if it cannot.
}

// isCached reports whether d is to enter either level.
func (d *draft[V]) isCached() bool { return d.encoded != nil || d.localOnly != nil }

// absence prepares the entry of an absent key. ownTTL, unless nil, replaces the options'.
func (m *entryMaker[K, V]) absence(ownTTL *time.Duration) draft[V] {
	d := draft[V]{item: new(item[V]), ttl: m.jitter(m.opts.NotFoundTTL)}
	if ownTTL != nil && d.ttl > 0 {
		d.ttl = m.jitter(*ownTTL)
	}
	d.item.Value.absent = true
	if d.ttl > 0 {
		d.encoded = store.NewEntryBuffer(0, store.Flags{OwnTTL: ownTTL != nil}, 0)
	}
	return d
}

// value prepares v's entry.
func (m *entryMaker[K, V]) value(key K, v V, ownTTL *time.Duration) draft[V] {
	d := draft[V]{item: new(item[V]), ttl: m.opts.TTL}
	if ownTTL != nil {
		d.ttl = *ownTTL
	} else if m.opts.TTLFunc != nil {
		d.ttl = m.opts.TTLFunc(key, v)
	}
	e := &d.item.Value
	var tags []string
	if m.opts.Tags != nil {
		tags = m.opts.Tags(key, v)
	}
	e.tags = tagIDs(tags)
	d.ttl = m.jitter(d.ttl)
	if len(tags) > store.MaxTags && d.ttl > 0 {
		d.err = fmt.Errorf("a value has %d tags, over the limit of %d", len(tags), store.MaxTags)
	}
	if d.ttl <= 0 || d.err != nil {
		m.fillUncached(e, v)
		return d
	}
	m.encode(&d, &v, ownTTL != nil)
	return d
}

// tagIDs returns what is stored of a value's tags. The tags of their canonical forms are stored
// too, because a reader sees only IDs, and so could not imply them.
func tagIDs(tags []string) []keyid.ID {
	var ids []keyid.ID
	for _, tag := range tags {
		ids = append(ids, keyid.Of(tag))
	}
	for _, tag := range tags {
		ids = l2.AppendFormTags(ids, tag)
	}
	return ids
}

// implyAbsence adds the tag Absence to an entry whose value stands for "no row", and reports
// whether it did. A value that is locked is still the loader's, so it must not be read.
func (m *entryMaker[K, V]) implyAbsence(e *entry[V]) bool {
	if !m.tagging.Tagged || e.locked || slices.Contains(e.tags, l2.AbsenceTag[0]) {
		return false
	}
	if !standsForNoRow(reflect.ValueOf(&e.value)) {
		return false
	}
	e.tags = slices.Concat(e.tags, l2.AbsenceTag)
	return true
}

// encode decides where v can be cached, and fills in d's entry. The entry gets the decoded value if
// nothing was lost on the way, and else a copy of v, so that the loader cannot change it.
func (m *entryMaker[K, V]) encode(d *draft[V], v *V, ownTTL bool) {
	const usualSize = 400
	e := &d.item.Value
	header := store.NewEntryBuffer(len(e.tags), store.Flags{OwnTTL: ownTTL, Checked: m.route.MarksChecked()}, usualSize)
	encoded, outcome, err := m.route.Encode(header, v, &e.value)
	d.encoded = encoded
	switch {
	case outcome == roundtrip.Whole:
	case outcome == roundtrip.WithoutHandles:
		if withHandles, copied := deepcopy.With(deepcopy.Stored, *v); copied {
			e.value = withHandles
		}
	case outcome == roundtrip.LocalOnly && m.hasL1:
		var copied bool
		if e.value, copied = deepcopy.With(deepcopy.Stored, *v); copied {
			d.localOnly = err
		} else {
			e.locked = true
			d.err = errStaysLocked
		}
	default:
		m.fillUncached(e, *v)
		d.err = err
	}
}

var errStaysLocked = errors.New("a value cannot be copied, because a mutex in it stays locked")

// fillUncached gives v to an entry that only the callers of one load see. Each of them copies the
// entry's value without taking its locks, so that must not be the loader's own.
func (m *entryMaker[K, V]) fillUncached(e *entry[V], v V) {
	e.value = v
	if !m.opts.Shared {
		var copied bool
		e.value, copied = deepcopy.With(deepcopy.Detached, v)
		e.locked = !copied
	}
}

func (m *entryMaker[K, V]) jitter(ttl time.Duration) time.Duration {
	if ttl <= 0 {
		return 0
	}
	ttl = min(ttl, monotime.Longest)
	return ttl - time.Duration(float64(ttl)*m.opts.Jitter*rand.Float64())
}
