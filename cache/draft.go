package cache

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/corral/corral/internal/clone"
	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/remote"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/trip"
)

// An entryMaker makes a cache's entries, of what L2 has or of what a loader returns.
type entryMaker[K comparable, V any] struct {
	opts  *Options[K, V]
	route *trip.Route
	hasL1 bool
}

func (m *entryMaker[K, V]) decode(found *remote.Entry) (it *item[V], err error) {
	it = new(item[V])
	e := &it.Value
	e.absent, e.tags, e.since, e.signature = found.Absent, found.Tags, found.Since, found.Signature
	if m.schedule(e, found.Expires, found.TTL, found.LoadTime); !e.absent {
		err = m.route.Decode(found.Value, found.Checked, &e.value)
	}
	return it, err
}

// schedule sets when e expires and when it is refreshed. Early refresh is drawn
// from an exponential distribution, scaled by the time that the load took, so
// that one instance tends to go first.
func (m *entryMaker[K, V]) schedule(e *entry[V], expires mono.Time, ttl, loadTime time.Duration) {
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
	if d.item.Value.absent = true; m.opts.Tags != nil {
		d.item.Value.tags = remote.AbsenceTag
	}
	if d.ttl > 0 {
		d.encoded = store.Draft(0, store.Notes{OwnTTL: ownTTL != nil}, 0)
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
	if m.opts.Tags != nil {
		for _, tag := range m.opts.Tags(key, v) {
			e.tags = append(e.tags, hint.IDOf(tag))
		}
	}
	d.ttl = m.jitter(d.ttl)
	if len(e.tags) > store.MaxTags && d.ttl > 0 {
		d.err = fmt.Errorf("a value has %d tags, over the limit of %d", len(e.tags), store.MaxTags)
	}
	if d.ttl <= 0 || d.err != nil {
		e.value = m.uncached(v)
		return d
	}
	m.encode(&d, &v, ownTTL != nil)
	return d
}

// encode decides where v can be cached, and gives d's entry a value that shares no memory with v.
// That is v as decoded again, if that has all of it, and else a copy.
func (m *entryMaker[K, V]) encode(d *draft[V], v *V, ownTTL bool) {
	const usualSize = 400
	e := &d.item.Value
	header := store.Draft(len(e.tags), store.Notes{OwnTTL: ownTTL, Checked: m.route.NotesChecks()}, usualSize)
	encoded, outcome, err := m.route.Take(header, v, &e.value)
	d.encoded = encoded
	switch {
	case outcome == trip.Whole:
	case outcome == trip.WithoutHandles, outcome == trip.LocalOnly && m.hasL1:
		e.value = clone.With(clone.Stored, *v)
		d.localOnly = err
	default:
		e.value = m.uncached(*v)
		d.err = err
	}
}

// uncached returns the value for an entry that only the callers of one load see. Each of them
// copies it without taking its locks, so it must not be the loader's own.
func (m *entryMaker[K, V]) uncached(v V) V {
	if m.opts.Shared {
		return v
	}
	return clone.With(clone.Detached, v)
}

func (m *entryMaker[K, V]) jitter(ttl time.Duration) time.Duration {
	if ttl <= 0 {
		return 0
	}
	ttl = min(ttl, mono.Longest)
	return ttl - time.Duration(float64(ttl)*m.opts.Jitter*rand.Float64())
}
