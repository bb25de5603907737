// Package measure is the part that the exporters, prom and otel, have in common. This file defines
// the metrics. A Source (source.go) reads counters and gauges from the clients' Stats when they are
// collected, and records durations through the clients' hooks.
package measure

import (
	"context"
	"errors"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/redisx"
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

func newMetric(kind Kind, name, unit, help string, labels ...Label) *Metric {
	return &Metric{kind, "corral." + name, unit, help, labels}
}

func cacheMetric(kind Kind, name, unit, help string) *Metric {
	return newMetric(kind, "cache."+name, unit, help, CacheLabel)
}

func lockMetric(kind Kind, name, unit, help string) *Metric {
	return newMetric(kind, "lock."+name, unit, help)
}

var (
	reads              = newMetric(Counter, "cache.reads", "{key}", "Keys read, by where they were found.", CacheLabel, ResultLabel)
	cacheErrors        = newMetric(Counter, "cache.background.errors", "{error}", "Errors that reached no caller.", CacheLabel)
	reachable          = newMetric(Gauge, "cache.redis.up", "", "1 unless a Redis node is known to be down.")
	loadDuration       = newMetric(Histogram, "cache.load.duration", "s", "Duration of a call of a loader.", CacheLabel, OutcomeLabel)
	cacheRedisDuration = newMetric(Histogram, "cache.redis.duration", "s", "Duration of a round trip to Redis.", OutcomeLabel)

	followLeader = newMetric(UpDownCounter, "follow.leader", "", "1 if this instance is the leader of a database follower.", FollowerLabel)
	followLag    = newMetric(Gauge, "follow.lag", "s",
		"Time since the caches were last known to reflect every commit.", FollowerLabel)

	lockErrors        = newMetric(Counter, "lock.background.errors", "{error}", "Leases lost, and releases given up.")
	waitDuration      = newMetric(Histogram, "lock.wait.duration", "s", "Time spent acquiring a lock.", KindLabel, OutcomeLabel)
	lockRedisDuration = newMetric(Histogram, "lock.redis.duration", "s", "Duration of a round trip to Redis.", OutcomeLabel)
	holdDuration      = newMetric(Histogram, "lock.hold.duration", "s", "Time for which a lock was held.", KindLabel, OutcomeLabel)
)

// cacheStatMetrics maps the names of cache.Stats's fields to their metrics.
var cacheStatMetrics = map[string]*Metric{
	"Loads":        cacheMetric(Counter, "loads", "{key}", "Keys given to a loader in this instance."),
	"LoadErrors":   cacheMetric(Counter, "load.errors", "{key}", "Keys whose load failed."),
	"LoadsAvoided": cacheMetric(Counter, "avoided_loads", "{key}", "Misses served by another caller's load."),
	"Refreshes":    cacheMetric(Counter, "refreshes", "{key}", "Keys loaded in the background."),
	"StaleAnswers": cacheMetric(Counter, "stale_answers", "{key}", "Keys served with a stale value."),
	"Shed":         cacheMetric(Counter, "shed_reads", "{key}", "Misses whose load was shed because of overload."),
	"Audited":      cacheMetric(Counter, "audited_reads", "{key}", "Hits that were checked against the loader."),
	"Wrong": cacheMetric(Counter, "wrong_entries", "{entry}",
		"Audited hits that differed from the loader's value for longer than MaxLag."),
	"RefusedStores": cacheMetric(Counter, "refused_stores", "{key}",
		"Values not stored, as a write came first, the load lock was lost, or an input was stale."),
	"Uncacheable": cacheMetric(Counter, "uncacheable_values", "{value}",
		"Values kept in neither level, as they are too large or not encodable."),
	"LocalOnly": cacheMetric(Counter, "local_only_values", "{value}",
		"Values kept in L1 alone, as the codec would not return them unchanged or other instances could not check their inputs."),
	"BadEntries": cacheMetric(Counter, "bad_entries", "{entry}",
		"Entries in Redis that were damaged, foreign, or of another version or shape."),
	"RedisErrors":  cacheMetric(Counter, "redis.errors", "{key}", "Keys whose fetch, store or write Redis did not carry out."),
	"Evictions":    cacheMetric(Counter, "local.evictions", "{entry}", "Entries that left L1, or were not admitted, for lack of room."),
	"LocalEntries": cacheMetric(UpDownCounter, "local.entries", "{entry}", "Entries in L1."),
	"LocalBytes":   cacheMetric(UpDownCounter, "local.size", "By", "Estimated size of the entries in L1."),
	"Pending": cacheMetric(UpDownCounter, "pending_invalidations", "{invalidation}",
		"Invalidations of failed writes, still to be delivered."),
	"LoadLimit": cacheMetric(UpDownCounter, "load.limit", "{load}",
		"Loads that may run at once because the database is overloaded, or 0 if it is not."),
	"Lag": cacheMetric(Gauge, "lag", "s", "Time since this instance was last known to have applied every write."),
}

// lockStatMetrics maps the names of lock.Stats's fields to their metrics. It leaves out WaitTime
// and HoldTime, which are the sums of two histograms.
var lockStatMetrics = map[string]*Metric{
	"Acquired":    lockMetric(Counter, "acquisitions", "{call}", "Calls that got their lock."),
	"NotAcquired": lockMetric(Counter, "refusals", "{call}", "Calls that found their lock taken until they gave up."),
	"Waits":       lockMetric(Counter, "waits", "{call}", "Calls that had to wait."),
	"Lost":        lockMetric(Counter, "losses", "{lock}", "Locks that ended before their Unlock."),
	"RedisErrors": lockMetric(Counter, "redis.errors", "{error}", "Round trips to Redis that failed."),
	"Waiting":     lockMetric(UpDownCounter, "waiting", "{call}", "Calls that are acquiring a lock."),
	"Held":        lockMetric(UpDownCounter, "held", "{lock}", "Locks that are held."),
}

// These two outcomes are not failures.
const (
	OK          = "ok"
	NotAcquired = "not_acquired"
)

// otherError is the outcome of an error that matches none of outcomes.
const otherError = "error"

// outcomes names the known errors. If an error matches several, the first applies.
var outcomes = []struct {
	match error
	name  string
}{
	{lock.ErrClosed, "closed"},
	{cache.ErrClosed, "closed"},
	{redisx.ErrTimeout, "timeout"},
	{lock.ErrUnavailable, "unavailable"},
	{cache.ErrUnavailable, "unavailable"},
	{lock.ErrNotAcquired, NotAcquired},
	{lock.ErrLost, "lost"},
	{lock.ErrNotHeld, "lost"},
	{context.DeadlineExceeded, "timeout"},
}

// Outcome returns the value of OutcomeLabel for err. An error's own text may hold a key, a lock's
// name or a secret, so it is never exported.
func Outcome(err error) string {
	if err == nil {
		return OK
	}
	for _, o := range outcomes {
		if errors.Is(err, o.match) {
			return o.name
		}
	}
	return otherError
}
