package redisx

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const replicaCountTTL = 2 * time.Second

var (
	connectedReplicas = regexp.MustCompile(`connected_slaves:(\d+)`)
	syncingReplica    = regexp.MustCompile(`state=(wait_bgsave|send_bulk|bg_transfer|rdb_transmitted|full_sync|preparation)`)
	noSuchCommand     = regexp.MustCompile(`(?i)unknown command|unsupported|not supported|not allowed|disabled`)
)

// replicas is what an Executor knows about the replicas of its primaries, for Replicated calls.
type replicas struct {
	counts      sync.Map // It maps a primary's address to its replicaCount.
	everSeen    atomic.Bool
	infoReplied atomic.Bool
	waitReplied atomic.Bool
	unsupported atomic.Bool // WAIT cannot work through this client.

	logUnsupported sync.Once
	logWaitFailure sync.Once
}

type replicaCount struct {
	online    int
	countedAt time.Time
}

// AwaitsReplicas reports whether a Replicated call may have a replica to wait for.
func (e *Executor) AwaitsReplicas() bool { return e.replicas.everSeen.Load() }

// MayHaveReplicas reports whether a replica has been seen, or none have been counted yet.
func (e *Executor) MayHaveReplicas() bool {
	return e.replicas.everSeen.Load() || !e.replicas.infoReplied.Load()
}

// replicaWaitMillis returns the timeout for WAIT. It is at least 1, since 0 means no timeout.
func (e *Executor) replicaWaitMillis() int64 {
	return max(1, min(e.opts.ReplicaWait, e.opts.Timeout/2).Milliseconds())
}

func (e *Executor) warnUnacknowledged(reason, fix string) {
	e.replicas.logUnsupported.Do(func() {
		e.opts.Logger.Warn("corral: acquired locks are not acknowledged by a replica, " +
			"so a failover can give a lock two holders: " + reason + "; " + fix + ", or accept that with a negative ReplicaWait")
	})
}

func (e *Executor) warnRefused(command string, err error) {
	if redis.IsPermissionError(err) {
		e.warnUnacknowledged("the Redis user may not run "+command, "grant +info +wait")
	} else {
		e.warnUnacknowledged("this endpoint has no "+command, "give locks a server that has INFO replication and WAIT")
	}
}

// hasReplicas reports whether node, which serves key, has a replica that WAIT can count. It reuses
// a count that is younger than maxAge.
func (e *Executor) hasReplicas(ctx context.Context, node redis.UniversalClient, key string, maxAge time.Duration) bool {
	r := &e.replicas
	if e.opts.ReplicaWait <= 0 || r.unsupported.Load() {
		return false
	}
	var addr string
	client, isOneNode := node.(*redis.Client)
	if isOneNode {
		addr = client.Options().Addr
	}
	if known, ok := r.counts.Load(addr); ok && time.Since(known.(replicaCount).countedAt) < maxAge {
		return known.(replicaCount).online > 0
	}

	query := []any{"info", "replication"}
	if !isOneNode {
		query = []any{"info"} // The full reply also shows whether a wrapper type hides a Cluster.
	}
	info, err := runAlone(ctx, node, query...).Text()
	switch {
	case IsHangUp(err) && !r.infoReplied.Load() && alwaysHangsUpAt(ctx, node, key, query):
		r.unsupported.Store(true)
		e.warnRefused("INFO", err)
		return false
	case IsTransient(err):
		return true // There may be replicas, so the write must not pass unacknowledged.
	case !isOneNode && strings.Contains(info, "cluster_enabled:1"):
		r.unsupported.Store(true)
		e.warnUnacknowledged("a wrapper type sends WAIT to any node", "pass the *redis.ClusterClient itself")
		return false
	case !connectedReplicas.MatchString(info):
		e.warnRefused("INFO replication", err)
	}

	online := countOnline(info)
	r.infoReplied.Store(true)
	r.everSeen.CompareAndSwap(false, online > 0)
	r.counts.Store(addr, replicaCount{online, time.Now()})
	return online > 0
}

// countOnline counts the replicas in a reply to INFO. Servers list them in many ways, so a replica
// counts as online unless it is known to be syncing.
func countOnline(info string) int {
	connected := 0
	if match := connectedReplicas.FindStringSubmatch(info); match != nil {
		connected, _ = strconv.Atoi(match[1])
	}
	return connected - len(syncingReplica.FindAllString(info, -1))
}

// alwaysHangsUpAt distinguishes a proxy that closes the connection at an unknown command from a
// server that has just restarted. The proxy hangs up again, and serves key before and afterwards.
func alwaysHangsUpAt(ctx context.Context, node redis.UniversalClient, key string, command []any) bool {
	serves := func() bool { return !IsTransient(writeNothing(ctx, node, key)) }
	return serves() && IsHangUp(runAlone(ctx, node, command...).Err()) && serves()
}

// acknowledged reports whether the writes before wait count as replicated. They do if a replica
// acknowledged them, if no replica is left, or if the endpoint does not support WAIT.
func (e *Executor) acknowledged(ctx context.Context, node redis.UniversalClient, key string, wait *redis.Cmd) bool {
	r := &e.replicas
	switch acks, err := wait.Int64(); {
	case err == nil:
		r.waitReplied.Store(true)
		return acks > 0 || !e.hasReplicas(ctx, node, key, 0)
	case IsHangUp(err) && !r.waitReplied.Load() && alwaysHangsUpAt(ctx, node, key, []any{"wait", 0, 1}):
		r.unsupported.Store(true)
		e.warnRefused("WAIT", err)
		return true
	case IsTransient(err):
		return false
	case redis.IsPermissionError(err) || noSuchCommand.MatchString(err.Error()):
		e.warnRefused("WAIT", err)
		return true
	case !strings.Contains(err.Error(), "replica"): // A deposed primary's error needs no warning.
		r.logWaitFailure.Do(func() {
			e.opts.Logger.Warn("corral: WAIT fails, so no lock can be acquired: "+
				"if this endpoint has no WAIT, make ReplicaWait negative", "error", err)
		})
	}
	return false
}
