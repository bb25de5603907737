// Package measure is the part that the exporters, prom and otel, have in common. This file defines
// the metrics. A Source (source.go) reads counters and gauges from the clients' Stats when they are
// collected, and records durations through the clients' hooks.
package measure

import (
	"github.com/corral/corral/cache"
	"github.com/corral/corral/lock"
)

// A Kind is how a metric's values behave.
type Kind int

// These are the kinds of metric.
const (
	Counter       Kind = iota // A Counter only rises.
	UpDownCounter             // An UpDownCounter also falls. Its sum across instances is meaningful.
	Gauge                     // A Gauge's sum across instances is not meaningful.
	Histogram                 // A Histogram records durations.
)

// A Metric is defined in OpenTelemetry's terms. Package prom derives its own names from them.
type Metric struct {
	Kind             Kind
	Name, Unit, Help string
	Labels           []Label
}

// A Label has a name for each exporter. Its values are few, and never a key or a lock's name.
type Label struct{ Prometheus, OTel string }

// These are the labels of the metrics.
var (
	CacheLabel    = Label{"cache", "corral.cache.name"}
	ResultLabel   = Label{"result", "corral.cache.result"}
	FollowerLabel = Label{"follower", "corral.follower.name"}
	KindLabel     = Label{"kind", "corral.lock.kind"}
	OutcomeLabel  = Label{"outcome", "corral.outcome"}
)

// Buckets are the bounds of every histogram, in seconds.
var Buckets = []float64{.00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}

// A statMetric is a metric whose value is a field of S, which is cache.Stats or lock.Stats.
type statMetric[S any] struct {
	*Metric
	read func(*S) float64
}

func newMetric(kind Kind, name, unit, help string, labels ...Label) *Metric {
	return &Metric{kind, "corral." + name, unit, help, labels}
}

func cacheMetric(kind Kind, name, unit, help string, read func(*cache.Stats) float64) statMetric[cache.Stats] {
	return statMetric[cache.Stats]{newMetric(kind, "cache."+name, unit, help, CacheLabel), read}
}

func lockMetric(kind Kind, name, unit, help string, read func(*lock.Stats) float64) statMetric[lock.Stats] {
	return statMetric[lock.Stats]{newMetric(kind, "lock."+name, unit, help), read}
}

var (
	reads              = newMetric(Counter, "cache.reads", "{key}", "Keys read, by where they were found.", CacheLabel, ResultLabel)
	cacheErrors        = newMetric(Counter, "cache.background.errors", "{error}", "Errors that reached no caller.", CacheLabel)
	reachable          = newMetric(Gauge, "cache.redis.up", "", "1 unless a Redis node is known to be down.")
	loadDuration       = newMetric(Histogram, "cache.load.duration", "s", "Duration of a call of a loader.", CacheLabel, OutcomeLabel)
	cacheRedisDuration = newMetric(Histogram, "cache.redis.duration", "s", "Duration of a round trip to Redis.", OutcomeLabel)

	pending = newMetric(UpDownCounter, "cache.pending_invalidations", "{invalidation}",
		"Invalidations of failed writes, still to be delivered.", CacheLabel)

	followLeader = newMetric(UpDownCounter, "follow.leader", "", "1 if this instance is the leader of a database follower.", FollowerLabel)
	followLag    = newMetric(Gauge, "follow.lag", "s",
		"Time since the caches were last known to reflect every commit.", FollowerLabel)

	lockErrors        = newMetric(Counter, "lock.background.errors", "{error}", "Leases lost, and releases given up.")
	waitDuration      = newMetric(Histogram, "lock.wait.duration", "s", "Time spent acquiring a lock.", KindLabel, OutcomeLabel)
	lockRedisDuration = newMetric(Histogram, "lock.redis.duration", "s", "Duration of a round trip to Redis.", OutcomeLabel)
	holdDuration      = newMetric(Histogram, "lock.hold.duration", "s", "Time for which a lock was held.", KindLabel, OutcomeLabel)
)

var cacheStatMetrics = []statMetric[cache.Stats]{
	cacheMetric(Counter, "loads", "{key}", "Keys given to a loader in this instance.",
		func(s *cache.Stats) float64 { return float64(s.Loads) }),
	cacheMetric(Counter, "load.errors", "{key}", "Keys whose load failed.",
		func(s *cache.Stats) float64 { return float64(s.LoadErrors) }),
	cacheMetric(Counter, "avoided_loads", "{key}", "Misses served by another caller's load.",
		func(s *cache.Stats) float64 { return float64(s.LoadsAvoided) }),
	cacheMetric(Counter, "refreshes", "{key}", "Keys loaded in the background.",
		func(s *cache.Stats) float64 { return float64(s.Refreshes) }),
	cacheMetric(Counter, "stale_answers", "{key}", "Keys served with a stale value.",
		func(s *cache.Stats) float64 { return float64(s.StaleAnswers) }),
	cacheMetric(Counter, "shed_reads", "{key}", "Misses whose load was shed because of overload.",
		func(s *cache.Stats) float64 { return float64(s.Shed) }),
	cacheMetric(Counter, "audited_reads", "{key}", "Hits that were checked against the loader.",
		func(s *cache.Stats) float64 { return float64(s.Audited) }),
	cacheMetric(Counter, "wrong_entries", "{entry}", "Audited hits that differed from the loader's value for longer than MaxLag.",
		func(s *cache.Stats) float64 { return float64(s.Wrong) }),
	cacheMetric(Counter, "refused_stores", "{key}", "Values not stored, as a write came first or the load lock was lost.",
		func(s *cache.Stats) float64 { return float64(s.RefusedStores) }),
	cacheMetric(Counter, "uncacheable_values", "{value}", "Values kept in neither level, as they are too large or not encodable.",
		func(s *cache.Stats) float64 { return float64(s.Uncacheable) }),
	cacheMetric(Counter, "local_only_values", "{value}", "Values kept in L1 alone, as the codec would not return them unchanged.",
		func(s *cache.Stats) float64 { return float64(s.LocalOnly) }),
	cacheMetric(Counter, "bad_entries", "{entry}", "Entries in Redis that were damaged, foreign, or of another version or shape.",
		func(s *cache.Stats) float64 { return float64(s.BadEntries) }),
	cacheMetric(Counter, "redis.errors", "{key}", "Keys whose fetch, store or write Redis did not carry out.",
		func(s *cache.Stats) float64 { return float64(s.RedisErrors) }),
	cacheMetric(Counter, "local.evictions", "{entry}", "Entries that left L1, or were not admitted, for lack of room.",
		func(s *cache.Stats) float64 { return float64(s.Evictions) }),
	cacheMetric(UpDownCounter, "local.entries", "{entry}", "Entries in L1.",
		func(s *cache.Stats) float64 { return float64(s.LocalEntries) }),
	cacheMetric(UpDownCounter, "local.size", "By", "Estimated size of the entries in L1.",
		func(s *cache.Stats) float64 { return float64(s.LocalBytes) }),
	{pending, func(s *cache.Stats) float64 { return float64(s.Pending) }},
	cacheMetric(Gauge, "lag", "s", "Time since this instance was last known to have applied every write.",
		func(s *cache.Stats) float64 { return s.Lag.Seconds() }),
}

// lockStatMetrics leaves out WaitTime and HoldTime, which are the sums of two histograms.
var lockStatMetrics = []statMetric[lock.Stats]{
	lockMetric(Counter, "acquisitions", "{call}", "Calls that got their lock.",
		func(s *lock.Stats) float64 { return float64(s.Acquired) }),
	lockMetric(Counter, "refusals", "{call}", "Calls that found their lock taken until they gave up.",
		func(s *lock.Stats) float64 { return float64(s.NotAcquired) }),
	lockMetric(Counter, "waits", "{call}", "Calls that had to wait.",
		func(s *lock.Stats) float64 { return float64(s.Waits) }),
	lockMetric(Counter, "losses", "{lock}", "Locks that ended before their Unlock.",
		func(s *lock.Stats) float64 { return float64(s.Lost) }),
	lockMetric(Counter, "redis.errors", "{error}", "Round trips to Redis that failed.",
		func(s *lock.Stats) float64 { return float64(s.RedisErrors) }),
	lockMetric(UpDownCounter, "waiting", "{call}", "Calls that are acquiring a lock.",
		func(s *lock.Stats) float64 { return float64(s.Waiting) }),
	lockMetric(UpDownCounter, "held", "{lock}", "Locks that are held.",
		func(s *lock.Stats) float64 { return float64(s.Held) }),
}
