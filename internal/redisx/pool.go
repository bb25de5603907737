package redisx

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// poolHasRoom reports whether a lone command would get a connection at once. The application's
// blocking commands can fill that pool, and go-redis keeps another for pipelines.
func poolHasRoom(node redis.UniversalClient) bool {
	client, ok := node.(*redis.Client)
	if !ok {
		return false
	}
	stats := client.PoolStats()
	return stats.IdleConns > 0 || int(stats.TotalConns) < client.Options().PoolSize
}

// runAlone sends one command, through a pool that has room.
func runAlone(ctx context.Context, node redis.UniversalClient, args ...any) *redis.Cmd {
	cmd := redis.NewCmd(ctx, args...)
	var err error
	if poolHasRoom(node) {
		err = node.Process(ctx, cmd)
	} else {
		pipe := node.Pipeline()
		_ = pipe.Process(ctx, cmd)
		_, err = pipe.Exec(ctx)
	}
	cmd.SetErr(err) // a hook may have failed it without sending it
	return cmd
}

// writeNothing sends a write that changes nothing. Unlike PING, it is refused by a replica, by a
// primary that has lost its replicas, and by a node that does not serve key.
func writeNothing(ctx context.Context, node redis.UniversalClient, key string) error {
	return runAlone(ctx, node, "hdel", key, "corral:probe").Err()
}
