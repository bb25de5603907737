package cache

import (
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/corral/corral/internal/contain"
	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/local"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

const never mono.Time = math.MaxInt64 / 2

// An entry is a decoded value, or absence. Once it is shared, only its atomic
// fields change.
type entry[V any] struct {
	// What a hit reads comes first, to share cache lines.
	shortKey  [24]byte     // backs key if that fits
	key       string       // its text: IDs can collide
	expires   mono.Time    // past this it is stale
	refreshAt atomic.Int64 // a mono.Time: from then on, a read starts a refresh
	since     mono.Time    // its load began no earlier
	absent    bool
	value     V

	tick     atomic.Uint64 // a ledger.Tick: none of its tags was deleted up to then
	tags     []hint.ID
	print    store.Print   // of its L2 form, if it has one
	failures atomic.Uint32 // refreshes of it that failed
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

type item[V any] = local.Item[entry[V]]

// grace is how long an entry is kept past its TTL. Absence is never served stale.
func (c *Cache[K, V]) grace(e *entry[V]) time.Duration {
	if e.absent {
		return 0
	}
	return max(c.opts.StaleWhileRevalidate, c.opts.StaleIfError)
}

// servable reports whether e may be served at now, by a read that accepts
// values up to stale past their TTL.
func (e *entry[V]) servable(now mono.Time, stale time.Duration) bool {
	return now < e.expires || !e.absent && now < e.expires.Add(stale)
}

// schedule sets when e expires and when it is refreshed. Early refresh is drawn
// from an exponential distribution, scaled by the time that the load took, so
// that one instance tends to go first.
func (c *Cache[K, V]) schedule(e *entry[V], expires mono.Time, ttl, loadTime time.Duration) {
	e.expires = expires
	var lead time.Duration
	if c.opts.RefreshAhead {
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

// draftAbsence prepares the entry of an absent key.
func (c *Cache[K, V]) draftAbsence() draft[V] {
	d := draft[V]{item: new(item[V]), ttl: c.jitter(c.opts.NotFoundTTL)}
	d.item.Value.absent = true
	if d.ttl > 0 {
		d.encoded = store.Draft(0, 0)
	}
	return d
}

// draftValue prepares v's entry. The entry holds v as decoded again, so that every
// caller sees the same value, and none shares memory with the loader.
func (c *Cache[K, V]) draftValue(key K, v V) draft[V] {
	d := draft[V]{item: new(item[V]), ttl: c.opts.TTL}
	if c.opts.TTLFunc != nil {
		d.ttl = c.opts.TTLFunc(key, v)
	}
	e := &d.item.Value
	if c.opts.Tags != nil {
		for _, tag := range c.opts.Tags(key, v) {
			e.tags = append(e.tags, hint.IDOf(tag))
		}
	}
	if d.ttl = c.jitter(d.ttl); d.ttl > 0 {
		d.encoded, d.err = c.roundTrip(&v, e)
	}
	if d.encoded == nil {
		e.value = v
	}
	return d
}

func (c *Cache[K, V]) roundTrip(v *V, e *entry[V]) (encoded []byte, err error) {
	const usualSize = 400
	if len(e.tags) > store.MaxTags {
		return nil, fmt.Errorf("a value has %d tags, over the limit of %d", len(e.tags), store.MaxTags)
	}
	defer contain.Recover(&err)
	header := store.Draft(len(e.tags), usualSize)
	whole, err := c.opts.Codec.Append(header, v)
	if err != nil {
		return nil, err
	}
	if size := len(whole) - len(header); size > c.opts.MaxValueBytes {
		return nil, fmt.Errorf("a value of %d bytes is over MaxValueBytes, %d", size, c.opts.MaxValueBytes)
	}
	if err := c.opts.Codec.Decode(whole[len(header):], &e.value); err != nil {
		return nil, err
	}
	return whole, nil
}

func (c *Cache[K, V]) jitter(ttl time.Duration) time.Duration {
	if ttl <= 0 {
		return 0
	}
	ttl = min(ttl, mono.Longest)
	return ttl - time.Duration(float64(ttl)*c.opts.Jitter*rand.Float64())
}

// decode fills e with the value of an L2 entry.
func (c *Cache[K, V]) decode(e *entry[V], encoded []byte) (err error) {
	defer contain.Recover(&err)
	return c.opts.Codec.Decode(encoded, &e.value)
}
