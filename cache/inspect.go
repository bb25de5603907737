package cache

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
)

var (
	errNoEntry    = errors.New("there is no entry")
	errUnproved   = errors.New("the entry is older than MaxLag, and this instance has not heard from Redis for that long")
	errUnfollowed = errors.New("the entry is older than MaxLag, and nobody is following its database")
)

// EntryInfo describes what a cache has of one key. Where both levels have an entry, it is of the
// one that a read would get.
type EntryInfo struct {
	Local, Remote bool          // it is in this instance's L1; in L2. One that a write has removed is in neither
	Age, TTL      time.Duration // since its load began; until it goes stale, or negative
	Absent        bool          // it records that there is no such value
	Size          int           // its bytes in L2
	NotServed     string        // why a read would not get it as fresh, for people to read; "" if it would
	Loading       bool          // a load or a Set of the key is under way
	Loader        string        // the Instance that is at it; "" for one of a release that does not say
}

// Inspect describes key's entry. It changes nothing, loads nothing, and counts as no read. With
// ErrUnavailable it still says what L1 has.
func (c *Cache[K, V]) Inspect(ctx context.Context, key K) (EntryInfo, error) {
	ref, err := c.keyOf(key)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return EntryInfo{}, err
	}
	if !c.tasks.Enter() {
		return EntryInfo{}, ErrClosed
	}
	defer c.tasks.Leave()

	found, err := c.l2.Inspect(ref)
	if err != nil {
		err = unavailable(err)
	}
	info := c.describeL2(&found)
	c.describeL1(&ref, &info)
	info.Loading = found.Loading
	info.Loader = found.Loader
	if !info.Loading && c.flights.Any(flightKey(&ref), func(f *singleflight.Flight[cargo[K, V]]) bool { return f.Data.loader.Load() != nil }) {
		info.Loading = true
		info.Loader = c.client.opts.Instance
	}
	return info, err
}

func (c *Cache[K, V]) describeL2(found *l2.Inspection) EntryInfo {
	i := slices.IndexFunc(found.Entries, func(e l2.InspectedEntry) bool { return e.Own })
	switch {
	case i < 0 && len(found.Entries) > 0:
		return EntryInfo{NotServed: cmp.Or(found.Unreadable, store.ErrOtherType).Error()}
	case i < 0:
		return EntryInfo{NotServed: cmp.Or(found.Unreadable, errNoEntry).Error()}
	case found.Entries[i].Removed != nil:
		return EntryInfo{NotServed: found.Entries[i].Removed.Error()}
	}
	e, now := &found.Entries[i], monotime.Now()
	fetched := e.Entry(now)
	it, err := c.decode(new(l2.Attempt), &fetched)
	if err != nil {
		return EntryInfo{NotServed: err.Error()}
	}
	return EntryInfo{Remote: true, Age: e.Age, TTL: e.TTL, Absent: e.Absent, Size: e.Size, NotServed: c.refusal(&it.Value, monotime.Forever, now)}
}

func (c *Cache[K, V]) describeL1(ref *store.Key, info *EntryInfo) {
	asOf := c.view.Watermark()
	e, now := c.l1.resident(ref), monotime.Now()
	if e == nil || now >= e.expires.Add(c.l1.graceOf(e)) {
		return
	}
	refusal := c.refusal(e, asOf, now)
	info.Local = true
	if refusal == "" || !info.Remote {
		info.Age = now.Sub(e.since)
		info.TTL = e.expires.Sub(now)
		info.Absent = e.absent
		info.NotServed = refusal
	}
}

// refusal returns why e is not fresh, or "".
func (c *Cache[K, V]) refusal(e *entry[V], asOf, now monotime.Time) string {
	switch {
	case now >= e.expires:
		return l2.ErrStale.Error()
	case !c.view.Fresh(e.since, asOf, now):
		return errUnproved.Error()
	case !c.followed(e, c.view.Follower.StaleAt(), now):
		return errUnfollowed.Error()
	}
	return ""
}
