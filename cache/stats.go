package cache

import (
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/cacheaccess"
)

// Stats describe a cache since it was made. The counters count keys, and not calls. Each key of
// each read is one of LocalHits, RemoteHits and Misses. Cached absence is a hit.
type Stats struct {
	LocalHits    uint64 // LocalHits were answered from L1.
	RemoteHits   uint64 // RemoteHits were answered from L2, without waiting for a load.
	Misses       uint64 // Misses are all other keys that were read.
	Loads        uint64 // Loads went to a loader in this instance, also for a refresh or an audit.
	LoadErrors   uint64 // LoadErrors are the Loads that failed.
	LoadsAvoided uint64 // LoadsAvoided are the Misses that another caller's load answered.
	Refreshes    uint64 // Refreshes are the Loads that replaced an entry in the background.
	StaleAnswers uint64 // StaleAnswers were answered with a stale value, as TrackStale reports.
	Shed         uint64 // Shed are the Misses that got ErrOverloaded, or a stale value instead.
	Audited      uint64 // Audited are the hits that Options.Audit has compared with a load.
	Wrong        uint64 // Wrong are the Audited that differed for longer than MaxLag.

	// RefusedStores were not stored, as a write came first, a lock was lost or an input was stale.
	RefusedStores uint64
	Uncacheable   uint64 // Uncacheable values were too large, or could not be encoded.
	LocalOnly     uint64 // LocalOnly values were kept in L1 alone, as they could not be shared.
	BadEntries    uint64 // BadEntries in L2 were damaged, foreign, or of another Version or type.
	Evictions     uint64 // Evictions left L1, or were not admitted to it, for lack of room.
	RedisErrors   uint64 // RedisErrors are keys that Redis failed to fetch, store or invalidate.

	LocalEntries int   // LocalEntries is the number of entries that are now in L1.
	LocalBytes   int64 // LocalBytes is the estimated size of those entries.
	// Lag is the time since this instance last confirmed that it had seen every write. A cache that
	// nobody reads goes idle, and may then show 0.
	Lag time.Duration
	// Pending is the number of invalidations that have failed, and are still being retried.
	Pending int
	// LoadLimit is the adaptive limit: how many loads this instance now lets run at once, or 0 if
	// it has seen no overload. It can be a fraction, because an instance can pause between loads.
	LoadLimit float64
}

func (s *Stats) add(t Stats) {
	s.LocalHits += t.LocalHits
	s.RemoteHits += t.RemoteHits
	s.Misses += t.Misses
	s.Loads += t.Loads
	s.LoadErrors += t.LoadErrors
	s.LoadsAvoided += t.LoadsAvoided
	s.Refreshes += t.Refreshes
	s.StaleAnswers += t.StaleAnswers
	s.Shed += t.Shed
	s.Audited += t.Audited
	s.Wrong += t.Wrong
	s.RefusedStores += t.RefusedStores
	s.Uncacheable += t.Uncacheable
	s.LocalOnly += t.LocalOnly
	s.BadEntries += t.BadEntries
	s.Evictions += t.Evictions
	s.RedisErrors += t.RedisErrors
	s.LocalEntries += t.LocalEntries
	s.LocalBytes += t.LocalBytes
	s.Lag = max(s.Lag, t.Lag)
	s.LoadLimit += t.LoadLimit
}

type counters struct {
	localHits syncx.Counter // Hits on all cores would contend for a single atomic.

	remoteHits, misses, loads, loadErrors, loadsAvoided          atomic.Uint64
	refreshes, staleAnswers, shed, audited, wrong, refusedStores atomic.Uint64
}

// Stats returns the cache's figures.
func (c *Cache[K, V]) Stats() Stats {
	n, remote := &c.counts, c.l2.Stats()
	s := Stats{
		LocalHits:     n.localHits.Value(),
		RemoteHits:    n.remoteHits.Load(),
		Misses:        n.misses.Load(),
		Loads:         n.loads.Load(),
		LoadErrors:    n.loadErrors.Load(),
		LoadsAvoided:  n.loadsAvoided.Load(),
		Refreshes:     n.refreshes.Load(),
		StaleAnswers:  n.staleAnswers.Load(),
		Shed:          n.shed.Load(),
		Audited:       n.audited.Load(),
		Wrong:         n.wrong.Load(),
		RefusedStores: n.refusedStores.Load(),
		Uncacheable:   c.warnings.uncached.Load(),
		LocalOnly:     c.warnings.keptLocal.Load(),
		BadEntries:    c.warnings.badEntries.Load(),
		RedisErrors:   remote.Errors,
		Pending:       remote.Pending,
		Lag:           remote.Lag,
		LoadLimit:     c.adaptive.Current(),
	}
	s.LocalEntries, s.LocalBytes, s.Evictions = c.l1.Usage()
	return s
}

// ClientStats describe a Client's caches.
type ClientStats struct {
	// Stats is the sum over the caches. Its Lag is the longest, and its Pending includes the
	// invalidations of closed caches.
	Stats
	// Caches has the Stats of each cache, by name.
	Caches map[string]Stats
	// Followers has each follow.Follower that invalidates the Client's caches, by name.
	Followers map[string]FollowerStats
}

// FollowerStats are the Leader and Lag of a follow.Status.
type FollowerStats struct {
	Leader bool
	Lag    time.Duration
}

// Stats returns the figures of all the Client's caches.
func (c *Client) Stats() ClientStats {
	all := ClientStats{Caches: make(map[string]Stats)}
	for name, cache := range c.allCaches() {
		all.Caches[name] = cache.Stats()
		all.add(all.Caches[name])
	}
	all.Pending = c.conn.Pending()
	c.followers.Each(func(f *cacheaccess.Follower) {
		if all.Followers == nil {
			all.Followers = make(map[string]FollowerStats)
		}
		leader, lag := f.Status()
		sameName := all.Followers[f.Name]
		all.Followers[f.Name] = FollowerStats{leader || sameName.Leader, max(lag, sameName.Lag)}
	})
	return all
}

// Status is a Client's health, for a status page. It should not decide
// readiness: a service goes on working without Redis.
type Status struct {
	Reachable bool          // Reachable says that no Redis node is known to be down.
	Lag       time.Duration // Lag is the longest Stats.Lag. It stays below MaxLag if all is well.
	Pending   int           // Pending counts the invalidations that are still being retried.
}

// Status returns the Client's health. It makes no call to Redis.
func (c *Client) Status() Status {
	all := c.Stats()
	return Status{Reachable: c.conn.Reachable(), Lag: all.Lag, Pending: all.Pending}
}
