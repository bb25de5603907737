package doctor

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/pubsub"
)

const (
	latencySamples = 21
	slowRoundTrip  = 10 * time.Millisecond
	defaultTimeout = 500 * time.Millisecond // cache.ClientOptions.Timeout has this default.
)

// routing reports the topology that the executor has found, and what it costs.
func (c *checker) routing(probeErr error) {
	_, cluster := c.rdb.(*redis.ClusterClient)
	switch {
	case probeErr != nil:
		c.fail("the topology probe failed: "+probeErr.Error(),
			"Caches cannot catch up with writes, so entries last MaxLag only.", c.fixFor(probeErr))
	case cluster:
		c.ok(fmt.Sprintf("a Cluster of %d primaries", len(c.keys)))
	case c.executor.Sharded():
		c.warn("one address that may have several shards",
			"Each key has a script run of its own, and a write takes two round trips.",
			"Nothing, if that is intended. Call Clear after changing a proxy's servers.")
	case !c.executor.SupportsPlainReads():
		c.warn("one server, but plain reads may reach a replica", "Every read is a script, which takes more of Redis's time.",
			"Have the proxy send reads to the primary.")
	default:
		c.ok("one server")
	}
}

// eviction checks each primary's maxmemory-policy. Caches and locks need different ones.
func (c *checker) eviction() {
	const lockRisk = "An evicted lock can have two holders."
	const forLocks = "Give locks a server with noeviction."
	primaries, err := c.info("memory")
	if err != nil || len(primaries) == 0 {
		primaries = []map[string]string{nil}
	}
	for _, info := range primaries {
		policy := info["maxmemory_policy"]
		found := fmt.Sprintf("%s, with maxmemory %s", policy, info["maxmemory_human"])
		switch {
		case policy == "":
			c.warn("the policy is unknown: INFO does not show it", lockRisk,
				"Check that it is allkeys-lru for caches, and noeviction for locks.")
		case info["maxmemory"] == "0":
			c.ok("there is no maxmemory, so nothing is evicted")
		case policy == "noeviction":
			c.warn(found, "Right for locks. Once Redis is full, caches store nothing and every miss goes to the database.",
				"Give caches a server with allkeys-lru, or room for all their entries.")
		case strings.HasSuffix(policy, "-lru"):
			c.warn(found, "Right for caches. "+lockRisk, forLocks)
		default:
			c.warn(found, "Load locks are evicted early, which costs extra loads. "+lockRisk, "Use allkeys-lru for caches. "+forLocks)
		}
	}
}

// replicas checks that a replica acknowledges a write, as taking a lock requires.
func (c *checker) replicas() {
	const risk = "A failover can give a lock two holders."
	c.lastWarning.take()
	ops := c.onEachShard(&redisx.Call{Script: tryScript, Args: trivialCall.Args, Replicated: true})

	// If the executor cannot wait for replicas, it logs "... two holders: <why>; <fix>".
	warning := strings.TrimPrefix(c.lastWarning.take(), "corral: ")
	_, reason, explained := strings.Cut(warning, "two holders: ")
	why, fix, _ := strings.Cut(reason, "; ")
	switch {
	case slices.ContainsFunc(ops, func(op *redisx.Op) bool { return op.Unreplicated || op.Err != nil }):
		c.fail(strings.TrimSuffix("no replica acknowledged a write in time; "+warning, "; "),
			"No lock can be acquired. Caches are not affected.", "Fix the replica, or make ReplicaWait negative.")
	case explained:
		c.warn(why, risk, strings.ToUpper(fix[:1])+fix[1:]+".")
	case !c.executor.AwaitsReplicas():
		c.ok("there are none, so locks wait for none")
	default:
		c.ok("a replica acknowledged a write")
		primaries, _ := c.info("replication")
		if slices.ContainsFunc(primaries, func(info map[string]string) bool { return info["min_slaves_good_slaves"] == "" }) {
			c.warn("min-replicas-to-write is 0", "A deposed primary goes on taking writes, which are then lost.",
				"Set min-replicas-to-write 1.")
		}
	}
}

// latency times a script on all shards at once, and so measures the slowest shard.
func (c *checker) latency() {
	var samples []time.Duration
	deadline := time.Now().Add(c.timeout)
	for range latencySamples {
		began := time.Now()
		c.onEachShard(trivialCall)
		samples = append(samples, time.Since(began).Round(10*time.Microsecond))
		if !time.Now().Before(deadline) {
			break
		}
	}
	slices.Sort(samples)
	median := samples[len(samples)/2]
	longest := samples[len(samples)-1]
	found := fmt.Sprintf("a script takes %v from here, and %v at most", median, longest)
	switch {
	case median >= defaultTimeout:
		c.fail(found, "With the default Timeout, caches treat Redis as down.", "Run nearer to Redis, or raise Timeout.")
	case median >= slowRoundTrip || longest >= defaultTimeout:
		c.warn(found, "A hit in Redis waits that long, and a miss twice that.",
			"Run nearer to Redis, or look for slow commands in its SLOWLOG.")
	default:
		c.ok(found)
	}
}

// pubsub checks that messages arrive on the channels of caches and of locks.
func (c *checker) pubsub() {
	if problem := c.echo(notification.Channel(c.prefix)); problem != "" {
		c.warn(problem,
			"Polling replaces notifications: other instances see a write within a quarter of MaxLag, "+
				"a write waits that long for Strict readers, and waiters poll.",
			fmt.Sprintf("Grant &%s:* +publish +subscribe +unsubscribe, or use an endpoint that has pub/sub.", c.prefix))
		return
	}
	c.ok("a notification came back")
	for _, channelPrefix := range []string{"corral_lock_", "redisson_"} {
		if c.echo(channelPrefix+"doctor") != "" {
			c.warn("refused: the channels of locks", "Lock waiters poll, and Java's are not woken. Caches do not need these.",
				"Grant &corral_lock_* &redisson_*.")
			return
		}
	}
}

// echo subscribes to channel and publishes a message that instances ignore. It returns why the
// message did not come back, or "" if it did.
func (c *checker) echo(channel string) (problem string) {
	message := rand.Text() + " doctor"
	received, markReceived := context.WithCancel(context.Background())
	defer markReceived()
	hub := pubsub.New(c.rdb, pubsub.Options{Timeout: c.timeout, Logger: slog.New(slog.DiscardHandler)})
	defer hub.Close()
	subscription := hub.Subscribe(channel, pubsub.Handler{Ready: func() {}, Message: func(payload string) {
		if payload == message {
			markReceived()
		}
	}})
	for began := time.Now(); !subscription.Live(); time.Sleep(5 * time.Millisecond) {
		if hub.Refused() || c.ctx.Err() != nil {
			return "SUBSCRIBE is refused"
		}
		if time.Since(began) > c.timeout {
			return "SUBSCRIBE got no reply"
		}
	}

	op := redisx.Op{Call: &redisx.Call{Script: publishScript}, Keys: c.keys[:1], Args: []any{channel, message}}
	c.executor.Do(&op)
	if syncx.Await(c.ctx, received.Done(), monotime.Now().Add(c.timeout)) {
		return ""
	}
	return "a message that was published did not come back"
}
