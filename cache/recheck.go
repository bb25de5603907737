package cache

// This file is Options.ReplicaLag. A load that begins soon after a write may still read the old
// data: its replica lags, or the write's transaction has yet to commit. So its value is
// provisional. It expires when ReplicaLag has passed since the write, and the next read loads the
// key again.

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2"
)

const defaultReplicaLag = 5 * time.Second

// A recheck comes later than ReplicaLag by a random share of it, between these two. The spread
// keeps the keys of one Clear from being loaded together. The least share covers the difference
// between two instances' times for one write, so that the second load is not provisional too.
const (
	minRecheckJitter = 0.05
	maxRecheckJitter = 0.15
)

// RecentlyWritten reports whether a key of the current load has been written, or the cache has been
// cleared, within Options.ReplicaLag. A replica may then still have the old data. A loader calls it
// with its own context, and can then read from the primary. Anywhere else, and under [Bypass], it
// is false.
//
// A DeleteTags counts only if the key's old entry is still in L1 or L2, since only that shows its
// tags. For a load without the load lock, as in a Redis outage, a write to any key counts.
func RecentlyWritten(ctx context.Context) bool {
	load := callctx.LoadOf(ctx)
	return load != nil && load.RecentlyWritten
}

// noteLastWrites finds out when the keys of flights, or the whole cache, were last written. It must
// be called after beginRead, because later writes invalidate the flights instead.
func (c *Cache[K, V]) noteLastWrites(flights []*flight[K, V]) {
	if c.opts.ReplicaLag == 0 {
		return
	}
	for _, f := range flights {
		// A write that has come since the lock was acquired is missing from the lock's marker.
		f.writtenAt = max(c.l2.LastKeyWrite(&f.attempt), f.DroppedAt(), c.view.WriteTimes.Clear.Load())
	}
}

// wasRecentlyWritten is RecentlyWritten for one flight that is about to be loaded.
func (c *Cache[K, V]) wasRecentlyWritten(f *flight[K, V]) bool {
	writtenAt := f.writtenAt
	if c.view.Tombstones.Version() != 0 {
		writtenAt = max(writtenAt, c.view.Tombstones.LastDeleted(c.formerTags(f)))
	}
	return c.isWithinReplicaLag(writtenAt, monotime.Now())
}

// formerTags returns the tags that f's key is known to have had.
func (c *Cache[K, V]) formerTags(f *flight[K, V]) []keyid.ID {
	key := &f.attempt.Key
	tags := f.attempt.RejectedTags()
	if it := c.l1.item(key.ID, key.Text); it != nil {
		tags = slices.Concat(tags, it.Value.tags)
	}
	if c.tagging.TextKeys {
		tags = l2.WithDeferred(&c.view.Tombstones, key.Text, tags)
	}
	return tags
}

// isWithinReplicaLag reports whether a load that begins at t may miss a write. writtenAt is 0 if
// there has been none.
func (c *Cache[K, V]) isWithinReplicaLag(writtenAt, t monotime.Time) bool {
	return writtenAt != 0 && c.opts.ReplicaLag > 0 && t < writtenAt.Add(c.opts.ReplicaLag)
}

// recheckTime returns the time at which a value must expire, given its key's last write and the
// start of its load. It returns 0 if the value is not provisional.
func (c *Cache[K, V]) recheckTime(writtenAt, loadBegan monotime.Time) monotime.Time {
	if !c.isWithinReplicaLag(writtenAt, loadBegan) {
		return 0
	}
	share := 1 + minRecheckJitter + (maxRecheckJitter-minRecheckJitter)*rand.Float64()
	return writtenAt.Add(time.Duration(share * float64(c.opts.ReplicaLag)))
}

// recheckSlack returns an upper bound on the spread of the recheck times of one write.
func (c *Cache[K, V]) recheckSlack() time.Duration {
	return time.Duration(maxRecheckJitter * float64(c.opts.ReplicaLag))
}

// scheduleRechecks makes the entries of a load provisional if it began too soon after a write to
// their keys or tags. ofInputs is for the provisional values that the loader has read.
func (c *Cache[K, V]) scheduleRechecks(load *l2.Load, flights []*flight[K, V], entries []builtEntry[V], ofInputs l2.Rechecks) {
	mayLackTagDeletes := c.mayLackTagDeletes(flights, entries)
	for i, f := range flights {
		e := &entries[i].item.Value
		writtenAt := max(f.writtenAt, c.view.Tombstones.LastDeleted(e.allTags(&c.view.Tombstones, f.attempt.Key.Text)))
		if mayLackTagDeletes && len(e.tags) > 0 {
			writtenAt = max(writtenAt, load.Began)
		}

		rechecks := ofInputs
		if own := c.recheckTime(writtenAt, load.Began); own != 0 {
			rechecks.Add(own, c.recheckSlack())
		}
		if at := rechecks.Time(); at != 0 {
			// The time that Redis gets can be later by as much as the lock's round trip.
			recheck := l2.Recheck{Earliest: at, Latest: at.Add(f.attempt.RoundTrip())}
			load.Results[i].Recheck = recheck
			e.expireBy(recheck)
		}
	}
}

// mayLackTagDeletes polls for tag deletes from before the load that this instance has missed, and
// reports whether the poll failed. An entry in L2 would outlive such a delete, since its position
// in the log is later. An entry that is only in L1 is invalidated when the delete arrives.
func (c *Cache[K, V]) mayLackTagDeletes(flights []*flight[K, V], entries []builtEntry[V]) bool {
	for i, f := range flights {
		if c.opts.ReplicaLag > 0 && f.attempt.HoldsLock() && len(entries[i].item.Value.tags) > 0 {
			return c.view.FillGap() != nil
		}
	}
	return false
}

// expireBy makes e expire no later than recheck, which may be the zero value.
func (e *entry[V]) expireBy(recheck l2.Recheck) {
	e.recheck = recheck
	if recheck.IsDue(e.expires) {
		e.expires = recheck.Earliest
		e.refreshAt.Store(monotime.Forever) // A refresh ahead of that time would be provisional too.
	}
}
