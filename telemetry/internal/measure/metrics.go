// Package measure says once what the exporters report, and reads it from the clients.
package measure

import (
	"github.com/corral/corral/cache"
	"github.com/corral/corral/lock"
)

// A Kind is how a metric's values behave.
type Kind int

// The kinds of metric.
const (
	Counter   Kind = iota // only rises
	Level                 // rises and falls, and adds up across instances
	Gauge                 // does not add up
	Histogram             // of durations
)

// A Metric is described in OpenTelemetry's terms, from which Prometheus's follow.
type Metric struct {
	Kind             Kind
	Name, Unit, Help string
	Labels           []Label
}

// A Label has a name for each exporter. Its values are few: never a key or a
// lock's name.
type Label struct{ Prometheus, OTel string }

// The labels.
var (
	CacheLabel    = Label{"cache", "corral.cache.name"}
	ResultLabel   = Label{"result", "corral.cache.result"}
	FollowerLabel = Label{"follower", "corral.follower.name"}
	KindLabel     = Label{"kind", "corral.lock.kind"}
	OutcomeLabel  = Label{"outcome", "corral.outcome"}
)

// Buckets are the bounds of every histogram, in seconds.
var Buckets = []float64{.00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}

// A figure is a metric that is read from Stats of type S.
type figure[S any] struct {
	*Metric
	read func(*S) float64
}

func newMetric(kind Kind, name, unit, help string, labels ...Label) *Metric {
	return &Metric{kind, "corral." + name, unit, help, labels}
}

func perCache(kind Kind, name, unit, help string, read func(*cache.Stats) float64) figure[cache.Stats] {
	return figure[cache.Stats]{newMetric(kind, "cache."+name, unit, help, CacheLabel), read}
}

func ofLocks(kind Kind, name, unit, help string, read func(*lock.Stats) float64) figure[lock.Stats] {
	return figure[lock.Stats]{newMetric(kind, "lock."+name, unit, help), read}
}

var (
	reads              = newMetric(Counter, "cache.reads", "{key}", "Keys read, by what answered.", CacheLabel, ResultLabel)
	cacheErrors        = newMetric(Counter, "cache.background.errors", "{error}", "Errors that reached no caller.", CacheLabel)
	reachable          = newMetric(Gauge, "cache.redis.up", "", "1 unless a Redis node is known to be down.")
	loadDuration       = newMetric(Histogram, "cache.load.duration", "s", "Duration of a call of a loader.", CacheLabel, OutcomeLabel)
	cacheRedisDuration = newMetric(Histogram, "cache.redis.duration", "s", "Duration of a round trip to Redis.", OutcomeLabel)

	pending = newMetric(Level, "cache.pending_invalidations", "{invalidation}",
		"Invalidations of failed writes, still to be delivered.", CacheLabel)

	followLeader = newMetric(Level, "follow.leader", "", "1 if this instance leads the following of a database.", FollowerLabel)
	followLag    = newMetric(Gauge, "follow.lag", "s", "Time since all that was committed is known to have left the caches.", FollowerLabel)

	lockErrors        = newMetric(Counter, "lock.background.errors", "{error}", "Leases lost, and releases given up.")
	waitDuration      = newMetric(Histogram, "lock.wait.duration", "s", "Duration of a call that acquires.", KindLabel, OutcomeLabel)
	lockRedisDuration = newMetric(Histogram, "lock.redis.duration", "s", "Duration of a round trip to Redis.", OutcomeLabel)
	holdDuration      = newMetric(Histogram, "lock.hold.duration", "s", "Time from a grant to its Unlock.", KindLabel, OutcomeLabel)
)

var cacheFigures = []figure[cache.Stats]{
	perCache(Counter, "loads", "{key}", "Keys given to a loader in this instance.",
		func(s *cache.Stats) float64 { return float64(s.Loads) }),
	perCache(Counter, "load.errors", "{key}", "Keys whose load failed.",
		func(s *cache.Stats) float64 { return float64(s.LoadErrors) }),
	perCache(Counter, "avoided_loads", "{key}", "Misses answered by another caller's load.",
		func(s *cache.Stats) float64 { return float64(s.LoadsAvoided) }),
	perCache(Counter, "refreshes", "{key}", "Keys loaded in the background.",
		func(s *cache.Stats) float64 { return float64(s.Refreshes) }),
	perCache(Counter, "stale_answers", "{key}", "Keys answered with a stale value.",
		func(s *cache.Stats) float64 { return float64(s.StaleAnswers) }),
	perCache(Counter, "shed_reads", "{key}", "Misses whose load was shed, for overload.",
		func(s *cache.Stats) float64 { return float64(s.Shed) }),
	perCache(Counter, "audited_reads", "{key}", "Hits that were checked against the loader.",
		func(s *cache.Stats) float64 { return float64(s.Audited) }),
	perCache(Counter, "wrong_entries", "{entry}", "Audited hits that differed from the loader's value for longer than MaxLag.",
		func(s *cache.Stats) float64 { return float64(s.Wrong) }),
	perCache(Counter, "refused_stores", "{key}", "Values not stored, as a write came first or the load lock was lost.",
		func(s *cache.Stats) float64 { return float64(s.RefusedStores) }),
	perCache(Counter, "uncacheable_values", "{value}", "Values kept in neither level, as they are too large or not encodable.",
		func(s *cache.Stats) float64 { return float64(s.Uncacheable) }),
	perCache(Counter, "local_only_values", "{value}", "Values kept in L1 alone, as they cannot pass through Redis whole.",
		func(s *cache.Stats) float64 { return float64(s.LocalOnly) }),
	perCache(Counter, "bad_entries", "{entry}", "Entries in Redis that were damaged, foreign, or of another version or shape.",
		func(s *cache.Stats) float64 { return float64(s.BadEntries) }),
	perCache(Counter, "redis.errors", "{key}", "Keys whose fetch, store or write Redis did not carry out.",
		func(s *cache.Stats) float64 { return float64(s.RedisErrors) }),
	perCache(Counter, "local.evictions", "{entry}", "Entries that left L1, or were not admitted, for lack of room.",
		func(s *cache.Stats) float64 { return float64(s.Evictions) }),
	perCache(Level, "local.entries", "{entry}", "Entries in L1.",
		func(s *cache.Stats) float64 { return float64(s.LocalEntries) }),
	perCache(Level, "local.size", "By", "Estimated size of the entries in L1.",
		func(s *cache.Stats) float64 { return float64(s.LocalBytes) }),
	{pending, func(s *cache.Stats) float64 { return float64(s.Pending) }},
	perCache(Gauge, "lag", "s", "Time since this instance was last proved to have seen every write.",
		func(s *cache.Stats) float64 { return s.Lag.Seconds() }),
}

// WaitTime and HoldTime are the sums of the histograms.
var lockFigures = []figure[lock.Stats]{
	ofLocks(Counter, "acquisitions", "{call}", "Calls that got their lock.",
		func(s *lock.Stats) float64 { return float64(s.Acquired) }),
	ofLocks(Counter, "refusals", "{call}", "Calls that found their lock taken until they gave up.",
		func(s *lock.Stats) float64 { return float64(s.NotAcquired) }),
	ofLocks(Counter, "waits", "{call}", "Calls that had to wait.",
		func(s *lock.Stats) float64 { return float64(s.Waits) }),
	ofLocks(Counter, "losses", "{lock}", "Locks that ended before their Unlock.",
		func(s *lock.Stats) float64 { return float64(s.Lost) }),
	ofLocks(Counter, "redis.errors", "{error}", "Round trips to Redis that failed.",
		func(s *lock.Stats) float64 { return float64(s.RedisErrors) }),
	ofLocks(Level, "waiting", "{call}", "Calls now acquiring.",
		func(s *lock.Stats) float64 { return float64(s.Waiting) }),
	ofLocks(Level, "held", "{lock}", "Locks now held.",
		func(s *lock.Stats) float64 { return float64(s.Held) }),
}
