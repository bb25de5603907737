package l2

import (
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/redisx/pubsub"
)

// presenceHub returns the Hub on which Strict caches show that they are there. A script counts
// the subscribers of its own node alone, so on Cluster that takes a Hub of sharded channels,
// which connects only if it is used. The Hub of hints already logs a refusal.
func presenceHub(rdb redis.UniversalClient, hints *pubsub.Hub, timeout time.Duration) *pubsub.Hub {
	if _, isCluster := rdb.(*redis.ClusterClient); !isCluster {
		return hints
	}
	return pubsub.New(rdb, pubsub.Options{Timeout: timeout, Logger: slog.New(slog.DiscardHandler), Sharded: true})
}

func (c *conn) onCluster() bool { return c.presence != c.hub }

func (c *conn) showPresence(channel string) (cancel func()) {
	return c.presence.Subscribe(channel, pubsub.Handler{Message: func(string) {}, Ready: func() {}}).Cancel
}
