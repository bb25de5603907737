package cache

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
)

var (
	errNoEntry    = errors.New("there is no entry")
	errNotCurrent = errors.New("the entry is older than MaxLag, and this instance has not reached Redis for that long")
	errUnfollowed = errors.New("the entry is older than MaxLag, and nobody is following its database")
)

// EntryInfo describes what a cache has of one key. If both L1 and L2 have an entry, it describes
// the one that a read would get.
type EntryInfo struct {
	// Local and Remote say whether the entry is in this instance's L1, and in L2. An entry that a
	// write has removed is in neither.
	Local, Remote bool
	// Age is the time since the entry's load began. TTL is the time until the entry goes stale, and
	// is negative once it has.
	Age, TTL time.Duration
	// Absent says that the entry records that the key has no value.
	Absent bool
	// Size is the entry's size in L2, in bytes.
	Size int
	// NotServed explains why a read would not get the entry as fresh. It is "" if a read would.
	// If a write to an input has invalidated the entry, it names that input.
	NotServed string
	// DependsOn lists the keys that the entry's loader has read from caches, directly or through
	// other loaders, as in `prices: "7", "8"; users: "ann"`. It is "" if there are none. A key
	// whose text is not kept with the entry appears as # and its hash. A cache with too many inputs
	// to list has "every key".
	DependsOn string
	// Loading says that a load or a Set of the key is under way.
	Loading bool
	// Loader is the ClientOptions.Instance that is loading the key, or "" if that is unknown.
	Loader string
}

// Inspect describes key's entry. It changes nothing, loads nothing, and does not count as a read.
// With ErrUnavailable it still says what L1 has.
func (c *Cache[K, V]) Inspect(ctx context.Context, key K) (EntryInfo, error) {
	storeKey, err := c.keyOf(key)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return EntryInfo{}, err
	}
	if !c.tasks.Enter() {
		return EntryInfo{}, ErrClosed
	}
	defer c.tasks.Leave()

	found, err := c.l2.Inspect(storeKey)
	if err != nil {
		err = unavailable(err)
	}
	info := c.describeL2(&found)
	c.describeL1(&storeKey, &info)
	info.Loading = found.Loading
	info.Loader = found.Loader

	// A load without the lock, as in an outage, does not show in Redis.
	isLoading := func(f *flight[K, V]) bool { return f.loader.Load() != nil }
	if !info.Loading && c.flights.Any(flightKey(&storeKey), isLoading) {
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
	}
	e, now := &found.Entries[i], monotime.Now()
	dependsOn := l2.DescribeInputs(e.Inputs)
	if e.Removed != nil {
		return EntryInfo{NotServed: e.Removed.Error(), DependsOn: dependsOn}
	}
	fetched := e.Entry(now)
	it, err := c.decode(new(l2.Attempt), &fetched)
	if err != nil {
		return EntryInfo{NotServed: err.Error()}
	}
	notServed := c.whyNotFresh(&it.Value, monotime.Forever, now)
	return EntryInfo{Remote: true, Age: e.Age, TTL: e.TTL, Absent: e.Absent, Size: e.Size, NotServed: notServed, DependsOn: dependsOn}
}

func (c *Cache[K, V]) describeL1(key *store.Key, info *EntryInfo) {
	watermark := c.view.Watermark()
	e, now := c.l1.resident(key), monotime.Now()
	if e == nil || now >= e.expires.Add(c.l1.graceOf(e)) {
		return
	}
	if err := e.inputs.CheckWrites(); err != nil {
		if !info.Remote && info.DependsOn == "" {
			info.NotServed = err.Error()
			info.DependsOn = l2.DescribeInputs(e.inputs.Sets())
		}
		return
	}
	info.Local = true
	if notServed := c.whyNotFresh(e, watermark, now); notServed == "" || !info.Remote {
		info.Age = now.Sub(e.loadBegan)
		info.TTL = e.expires.Sub(now)
		info.Absent = e.absent
		info.NotServed = notServed
		info.DependsOn = l2.DescribeInputs(e.inputs.Sets())
	}
}

// whyNotFresh returns why a read would not be served e, or "" if it would.
func (c *Cache[K, V]) whyNotFresh(e *entry[V], watermark, now monotime.Time) string {
	switch {
	case now >= e.expires:
		return l2.ErrStale.Error()
	case !c.view.Fresh(e.loadBegan, watermark, now):
		return errNotCurrent.Error()
	case now >= c.view.FollowerStaleAt(e.loadBegan):
		return errUnfollowed.Error()
	case !e.inputs.AreCurrent(now):
		return "for one of its inputs, " + errNotCurrent.Error()
	case now >= e.inputs.FollowerStaleAt():
		return "for one of its inputs, " + errUnfollowed.Error()
	}
	return ""
}
