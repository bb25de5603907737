package cache

// This file makes entries, from L2's bytes or from the values of a loader or a Set.

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/value/deepcopy"
	"github.com/corral/corral/internal/value/roundtrip"
)

var errStaysLocked = errors.New("a value cannot be copied, because a mutex in it stays locked")

// A builtEntry is a value from a loader or a Set, ready to be stored.
type builtEntry[V any] struct {
	item    *item[V]
	encoded []byte // encoded starts with room for the header. It is nil if Redis gets nothing.
	ttl     time.Duration

	localOnly error // localOnly says why the value is for L1 alone, if it is.
	err       error // err says why the value cannot be cached at all, if it cannot.
}

// isCached reports whether the entry is to enter L1 or L2.
func (b *builtEntry[V]) isCached() bool { return b.encoded != nil || b.localOnly != nil }

// decode turns an entry from L2 into an item for L1. Only the decoded value shows whether it stands
// for "no row". If it does, and a row may have been inserted since, the error is l2.ErrTagDeleted.
func (c *Cache[K, V]) decode(attempt *l2.Attempt, found *l2.Entry) (*item[V], error) {
	it := new(item[V])
	e := &it.Value
	e.absent = found.Absent
	e.tags = found.Tags
	e.formsDeferred = found.FormsDeferred
	e.loadBegan = found.LoadBegan
	e.revision = found.Revision
	e.setInputs(found.Inputs)
	c.schedule(e, found.Expires, found.TTL, found.LoadTime)
	e.expireBy(found.Recheck)
	if !e.absent {
		if err := c.codec.Decode(found.Value, found.Checked, &e.value); err != nil {
			return nil, err
		}
	}

	if c.addAbsenceTag(e) {
		before, valid := c.l2.CheckAbsence(attempt, *found)
		if !valid {
			return nil, l2.ErrTagDeleted
		}
		found.OnlyForReadsBefore = before
	}
	return it, nil
}

// schedule sets when e expires and when it is refreshed. With RefreshAhead, each instance adds a
// random time to the lead, in proportion to the load's time, so that one tends to go first.
func (c *Cache[K, V]) schedule(e *entry[V], expires monotime.Time, ttl, loadTime time.Duration) {
	var lead time.Duration
	if c.opts.RefreshAhead {
		random := time.Duration(float64(loadTime) * rand.ExpFloat64() / 4)
		lead = min(max(ttl/20, 2*loadTime)+random, ttl/2)
	}
	e.expires = expires
	e.refreshAt.Store(expires.Add(-lead))
}

// buildAbsence builds the entry of a key with no value. ownTTL, unless nil, replaces NotFoundTTL.
func (c *Cache[K, V]) buildAbsence(ownTTL *time.Duration) builtEntry[V] {
	built := builtEntry[V]{item: new(item[V]), ttl: c.jitter(c.opts.NotFoundTTL)}
	built.item.Value.absent = true
	if ownTTL != nil && built.ttl > 0 {
		built.ttl = c.jitter(*ownTTL)
	}
	if built.ttl > 0 {
		built.encoded = store.NewEntryBuffer(0, store.Flags{OwnTTL: ownTTL != nil}, 0)
	}
	return built
}

// buildValue builds the entry of v. ownTTL, unless nil, replaces TTL and TTLFunc.
func (c *Cache[K, V]) buildValue(key K, v V, ownTTL *time.Duration) builtEntry[V] {
	ttl := c.opts.TTL
	if ownTTL != nil {
		ttl = *ownTTL
	} else if c.opts.TTLFunc != nil {
		ttl = c.opts.TTLFunc(key, v)
	}
	var tags []string
	if c.opts.Tags != nil {
		tags = c.opts.Tags(key, v)
	}

	built := builtEntry[V]{item: new(item[V]), ttl: c.jitter(ttl)}
	built.item.Value.tags = l2.StoredTags(tags)
	switch {
	case built.ttl <= 0:
		c.setUncached(&built.item.Value, v)
	case len(tags) > store.MaxTags:
		built.err = fmt.Errorf("a value has %d tags, over the limit of %d", len(tags), store.MaxTags)
		c.setUncached(&built.item.Value, v)
	default:
		c.encode(&built, &v, ownTTL != nil)
	}
	return built
}

// encode encodes v, decodes it again, and decides from the result where v can be cached. The entry
// gets the decoded value if nothing was lost, and else a copy of v. Either way, the loader cannot
// change it afterwards.
func (c *Cache[K, V]) encode(built *builtEntry[V], v *V, ownTTL bool) {
	const usualSize = 400
	e := &built.item.Value
	buffer := store.NewEntryBuffer(len(e.tags), store.Flags{OwnTTL: ownTTL, Checked: c.codec.MarksChecked()}, usualSize)
	encoded, outcome, err := c.codec.Encode(buffer, v, &e.value)
	built.encoded = encoded
	switch {
	case outcome == roundtrip.Equal:
	case outcome == roundtrip.WithoutHandles:
		if withHandles, copied := deepcopy.With(deepcopy.Stored, *v); copied {
			e.value = withHandles
		}
	case outcome == roundtrip.LocalOnly && c.l1.sizeOf != nil:
		var copied bool
		if e.value, copied = deepcopy.With(deepcopy.Stored, *v); copied {
			built.localOnly = err
		} else {
			e.uncopyable = true
			built.err = errStaysLocked
		}
	default:
		c.setUncached(e, *v)
		built.err = err
	}
}

// setUncached gives v to an entry that only the callers of one load will see. They copy the entry's
// value without taking the mutexes in it, so the entry needs a copy that the loader cannot change.
func (c *Cache[K, V]) setUncached(e *entry[V], v V) {
	e.value = v
	if !c.opts.Shared {
		var copied bool
		e.value, copied = deepcopy.With(deepcopy.Detached, v)
		e.uncopyable = !copied
	}
}

func (c *Cache[K, V]) jitter(ttl time.Duration) time.Duration {
	if ttl <= 0 {
		return 0
	}
	ttl = min(ttl, monotime.Longest)
	return ttl - time.Duration(float64(ttl)*c.opts.Jitter*rand.Float64())
}
