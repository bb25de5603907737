package lockinfo

import (
	"context"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/keys/lockname"
)

// listeners counts the subscribers to a lock's releases, or returns -1.
func listeners(ctx context.Context, rdb redis.UniversalClient, n lockname.Name) int {
	channels := []string{lockname.HashChannel + n.Tag, lockname.ReadWriteChannel + n.Tag, lockname.SimpleChannel + n.Tag}
	var plain, sharded atomic.Int64
	var err error
	if cluster, ok := rdb.(*redis.ClusterClient); ok { // where a node counts only its own
		err = cluster.ForEachShard(ctx, func(ctx context.Context, node *redis.Client) error {
			_ = addUp(&sharded, node.PubSubShardNumSub(ctx, channels...)) // it needs Redis 7, and a right of its own
			return addUp(&plain, node.PubSubNumSub(ctx, channels...))
		})
	} else {
		err = addUp(&plain, rdb.PubSubNumSub(ctx, channels...))
	}
	if err != nil {
		return -1
	}
	return int(max(plain.Load(), sharded.Load())) // Corral listens both ways, and Java in one
}

func addUp(sum *atomic.Int64, counts *redis.MapStringIntCmd) error {
	for _, n := range counts.Val() {
		sum.Add(n)
	}
	return counts.Err()
}
