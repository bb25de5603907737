package cache

import (
	"fmt"
	"math/rand/v2"
	"time"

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
}

func (m *entryMaker[K, V]) decode(found *remote.Entry) (it *item[V], err error) {
	it = new(item[V])
	e := &it.Value
	e.absent, e.tags, e.since, e.signature = found.Absent, found.Tags, found.Since, found.Signature
	if m.schedule(e, found.Expires, found.TTL, found.LoadTime); !e.absent {
		err = m.route.Decode(found.Value, &e.value)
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
	encoded []byte // with room for the header; nil if it is not to be cached
	ttl     time.Duration
	err     error // why it cannot be cached
}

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
		d.encoded = store.Draft(0, ownTTL != nil, 0)
	}
	return d
}

// value prepares v's entry. The entry holds v as decoded again, so that every
// caller sees the same value, and none shares memory with the loader.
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
	if d.ttl = m.jitter(d.ttl); d.ttl > 0 {
		d.encoded, d.err = m.roundTrip(&v, e, ownTTL != nil)
	}
	if d.encoded == nil {
		e.value = v
	}
	return d
}

func (m *entryMaker[K, V]) roundTrip(v *V, e *entry[V], ownTTL bool) ([]byte, error) {
	const usualSize = 400
	if len(e.tags) > store.MaxTags {
		return nil, fmt.Errorf("a value has %d tags, over the limit of %d", len(e.tags), store.MaxTags)
	}
	return m.route.Take(store.Draft(len(e.tags), ownTTL, usualSize), v, &e.value)
}

func (m *entryMaker[K, V]) jitter(ttl time.Duration) time.Duration {
	if ttl <= 0 {
		return 0
	}
	ttl = min(ttl, mono.Longest)
	return ttl - time.Duration(float64(ttl)*m.opts.Jitter*rand.Float64())
}
