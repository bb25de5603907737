package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/redisx"
)

const (
	latencySamples = 21
	slowTrip       = 10 * time.Millisecond
	defaultTimeout = 500 * time.Millisecond // of a cache's Client
)

func (e *exam) routing(surveyErr error) {
	_, cluster := e.rdb.(*redis.ClusterClient)
	switch {
	case surveyErr != nil:
		e.fail("the survey failed: "+surveyErr.Error(), "Caches cannot catch up with writes, so entries last MaxLag only.", e.cure(surveyErr))
	case cluster:
		e.ok(fmt.Sprintf("a Cluster of %d primaries", len(e.keys)))
	case e.link.Sharded():
		e.warn("one address that may have several shards",
			"Each key has a script run of its own, and a write takes two round trips.",
			"Nothing, if that is intended. Call Clear after changing a proxy's servers.")
	case !e.link.SupportsPlainReads():
		e.warn("one server, but plain reads may reach a replica", "Every read is a script, which takes more of Redis's time.",
			"Have the proxy send reads to the primary.")
	default:
		e.ok("one server")
	}
}

func (e *exam) eviction() {
	const lockRisk = "An evicted lock can have two holders."
	const forLocks = "Give locks a server with noeviction."
	primaries, err := e.info("memory")
	if err != nil || len(primaries) == 0 {
		primaries = []map[string]string{nil}
	}
	for _, info := range primaries {
		policy := info["maxmemory_policy"]
		found := fmt.Sprintf("%s, with maxmemory %s", policy, info["maxmemory_human"])
		switch {
		case policy == "":
			e.warn("the policy is unknown: INFO does not tell", lockRisk, "Check that it is allkeys-lru for caches, and noeviction for locks.")
		case info["maxmemory"] == "0":
			e.ok("there is no maxmemory, so nothing is evicted")
		case policy == "noeviction":
			e.warn(found, "Right for locks. Once Redis is full, caches store nothing and every miss goes to the database.",
				"Give caches a server with allkeys-lru, or room for all their entries.")
		case strings.HasSuffix(policy, "-lru"):
			e.warn(found, "Right for caches. "+lockRisk, forLocks)
		default:
			e.warn(found, "Load locks are evicted early, which costs extra loads. "+lockRisk, "Use allkeys-lru for caches. "+forLocks)
		}
	}
}

func (e *exam) replicas() {
	const risk = "A failover can give a lock two holders."
	e.warnings.swap("")
	ops := e.onEachShard(&redisx.Call{Script: tryScript, Args: scriptCall.Args, Replicated: true})
	warning := strings.TrimPrefix(e.warnings.swap(""), "corral: ")
	_, reason, explained := strings.Cut(warning, "two holders: ")
	why, cure, _ := strings.Cut(reason, "; ")
	switch {
	case slices.ContainsFunc(ops, func(op *redisx.Op) bool { return op.Unreplicated || op.Err != nil }):
		e.fail(strings.TrimSuffix("no replica acknowledged a write in time; "+warning, "; "), "No lock is granted. Caches are not affected.",
			"Mend the replica, or make ReplicaWait negative.")
	case explained:
		e.warn(why, risk, strings.ToUpper(cure[:1])+cure[1:]+".")
	case !e.link.AwaitsReplicas():
		e.ok("there are none, so grants wait for none")
	default:
		e.ok("a replica acknowledged a write")
		primaries, _ := e.info("replication")
		if slices.ContainsFunc(primaries, func(info map[string]string) bool { return info["min_slaves_good_slaves"] == "" }) {
			e.warn("min-replicas-to-write is 0", "A deposed primary goes on taking writes, which are then lost.", "Set min-replicas-to-write 1.")
		}
	}
}

// latency goes by the slowest shard, since it asks them all at once.
func (e *exam) latency() {
	var trips []time.Duration
	for start := time.Now(); len(trips) == 0 || len(trips) < latencySamples && time.Since(start) < e.timeout; {
		began := time.Now()
		e.onEachShard(scriptCall)
		trips = append(trips, time.Since(began).Round(10*time.Microsecond))
	}
	slices.Sort(trips)
	median, longest := trips[len(trips)/2], trips[len(trips)-1]
	found := fmt.Sprintf("a script takes %v from here, and %v at most", median, longest)
	switch {
	case median >= defaultTimeout:
		e.fail(found, "With the default Timeout, caches take Redis for down.", "Run nearer to Redis, or raise Timeout.")
	case median >= slowTrip || longest >= defaultTimeout:
		e.warn(found, "A hit in Redis waits that long, and a miss twice that.", "Run nearer to Redis, or look for slow commands in its SLOWLOG.")
	default:
		e.ok(found)
	}
}
