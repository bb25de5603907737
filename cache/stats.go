package cache

import (
	"maps"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/cacheaccess"
)

// Stats describe a cache since it was made. They count keys: each key of each
// read is one of LocalHits, RemoteHits and Misses. Cached absence is a hit.
type Stats struct {
	LocalHits    uint64 // answered from L1
	RemoteHits   uint64 // answered from L2, without waiting for a load
	Misses       uint64 // the rest
	Loads        uint64 // given to a loader in this instance, refreshes and audits included
	LoadErrors   uint64 // of Loads, those that failed
	LoadsAvoided uint64 // of Misses, those answered by another caller's load, here or elsewhere
	Refreshes    uint64 // of Loads, those that replace an entry in the background
	StaleAnswers uint64 // answered with a stale value, as TrackStale tells
	Shed         uint64 // of Misses, those whose load was shed: they got a stale value or ErrOverloaded
	Audited      uint64 // of the hits, those that Audit checked against the loader
	Wrong        uint64 // of Audited, those that differed for longer than MaxLag, with no write to explain it

	RefusedStores uint64 // loaded or Set, but not stored: a write came first, or the lock was lost
	Uncacheable   uint64 // loaded or Set, but kept in neither level: too large, or not encodable
	LocalOnly     uint64 // loaded or Set, but kept in L1 alone, as they cannot pass through Redis whole
	BadEntries    uint64 // found in L2 damaged, foreign, or of another Version or shape
	Evictions     uint64 // left L1, or were not admitted, for lack of room
	RedisErrors   uint64 // whose fetch, store or write Redis did not carry out

	LocalEntries int           // now in L1
	LocalBytes   int64         // their estimated size
	Lag          time.Duration // since this instance was last proved to have seen every write; a cache that nobody reads rests, and may show 0
	Pending      int           // invalidations of failed writes, still to be delivered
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
}

type counters struct {
	localHits syncx.Counter // every hit on every core adds to it

	remoteHits, misses, loads, loadErrors, loadsAvoided, refreshes, staleAnswers, shed, audited, wrong, refusedStores atomic.Uint64
}

// Stats returns the cache's figures.
func (c *Cache[K, V]) Stats() Stats {
	n, l2 := &c.counts, c.l2.Stats()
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
		Uncacheable:   c.notices.uncached.Load(),
		LocalOnly:     c.notices.keptLocal.Load(),
		BadEntries:    c.notices.badEntries.Load(),
		RedisErrors:   l2.Errors,
		Pending:       l2.Pending,
		Lag:           l2.Lag,
	}
	s.LocalEntries, s.LocalBytes, s.Evictions = c.l1.Usage()
	return s
}

// ClientStats describe a Client's caches.
type ClientStats struct {
	Stats                   // their sum; Lag is the longest, and Pending includes closed caches'
	Caches map[string]Stats // each, by name
	// Followers has those of package follow that keep the Client's caches, by name.
	Followers map[string]FollowerStats
}

// FollowerStats are the Leader and Lag of a follow.Status.
type FollowerStats struct {
	Leader bool
	Lag    time.Duration
}

// Stats returns the figures of all the Client's caches.
func (c *Client) Stats() ClientStats {
	c.mu.RLock()
	caches := maps.Clone(c.caches)
	c.mu.RUnlock()

	all := ClientStats{Caches: make(map[string]Stats, len(caches))}
	for name, cache := range caches {
		all.Caches[name] = cache.Stats()
		all.add(all.Caches[name])
	}
	all.Pending = c.conn.Undelivered()
	c.followers.Each(func(f *cacheaccess.Follower) {
		if all.Followers == nil {
			all.Followers = make(map[string]FollowerStats)
		}
		leader, lag := f.Status()
		namesake := all.Followers[f.Name]
		all.Followers[f.Name] = FollowerStats{leader || namesake.Leader, max(lag, namesake.Lag)}
	})
	return all
}

// Status is a Client's health, for a status page. It should not decide
// readiness: a service goes on working without Redis.
type Status struct {
	Reachable bool          // no Redis node is known to be down
	Lag       time.Duration // the longest Stats.Lag; it stays below MaxLag while all is well
	Pending   int           // invalidations of failed writes, still to be delivered
}

// Status returns the Client's health. It asks Redis nothing.
func (c *Client) Status() Status {
	all := c.Stats()
	return Status{Reachable: c.conn.Reachable(), Lag: all.Lag, Pending: all.Pending}
}
