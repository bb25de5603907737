package link

import (
	"context"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const replicaCountLife = 2 * time.Second

type replicaCount struct {
	online int
	at     time.Time
}

func (l *Link) replicaWaitMillis() int64 {
	return max(1, min(l.opts.ReplicaWait, l.opts.Timeout/2).Milliseconds()) // zero would wait for ever
}

// hasReplicas reports whether node had a replica at most maxAge ago.
func (l *Link) hasReplicas(ctx context.Context, node redis.UniversalClient, maxAge time.Duration) bool {
	if l.opts.ReplicaWait <= 0 {
		return false
	}
	var addr string
	if client, ok := node.(*redis.Client); ok {
		addr = client.Options().Addr
	}
	if known, ok := l.replicas.Load(addr); ok && time.Since(known.(replicaCount).at) < maxAge {
		return known.(replicaCount).online > 0
	}
	info, err := node.Info(ctx, "replication").Result()
	if IsOutage(err) {
		return true // unknown, so no grant may pass unacknowledged
	}
	if redis.IsPermissionError(err) {
		l.infoNoted.Do(func() {
			l.opts.Logger.Warn("corral: lock grants do not wait for replicas, as the Redis user may not run INFO: grant +info +wait")
		})
	}
	online := strings.Count(info, "state=online")
	l.replicas.Store(addr, replicaCount{online, time.Now()})
	return online > 0
}

// acknowledged reports whether WAIT found a replica, or there is none to find.
func (l *Link) acknowledged(ctx context.Context, node redis.UniversalClient, wait *redis.Cmd) bool {
	acks, err := wait.Int64()
	switch {
	case acks > 0 || redis.HasErrorPrefix(err, "unknown command"):
		return true
	case err != nil:
		return false
	}
	return !l.hasReplicas(ctx, node, 0)
}
