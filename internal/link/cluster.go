package link

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// cluster finds the primaries of a Cluster. Pipelines go to a node's own
// client: that keeps WAIT on the connection that wrote, reads off the replicas,
// and one slow node from holding up the rest.
type cluster struct {
	client *redis.ClusterClient
	mapped atomic.Bool // go-redis has a slot map, so that asking it does not block
	nodes  sync.Map    // address to *redis.Client, as of the last reload
}

// knownAddr returns the address of key's primary if that takes no I/O, else "".
func (c *cluster) knownAddr(key string) string {
	if !c.mapped.Load() {
		return ""
	}
	node, err := c.client.MasterForKey(context.Background(), key)
	if err != nil {
		return ""
	}
	return node.Options().Addr
}

func (c *cluster) primary(ctx context.Context, key string) (*redis.Client, error) {
	node, err := c.client.MasterForKey(ctx, key)
	if !c.mapped.Load() && (err == nil || errors.Is(err, redis.ErrClusterTopologyUnhealthy)) {
		c.mapped.Store(true)
	}
	return node, err
}

// reload fetches the slot map now. ReloadState would queue behind a reload that
// is stuck on a frozen node.
func (c *cluster) reload(ctx context.Context) {
	_ = c.client.ForEachShard(ctx, func(_ context.Context, node *redis.Client) error {
		c.nodes.Store(node.Options().Addr, node)
		return nil
	})
}

// nodeAt returns the node that a redirect names, or nil.
func (c *cluster) nodeAt(ctx context.Context, addr string) *redis.Client {
	found, ok := c.nodes.Load(addr)
	if !ok {
		c.reload(ctx)
		found, _ = c.nodes.Load(addr)
	}
	node, _ := found.(*redis.Client)
	return node
}

// nodeFor returns the client to send key's commands to.
func (l *Link) nodeFor(ctx context.Context, key string) (redis.UniversalClient, error) {
	if l.cluster == nil {
		return l.rdb, nil
	}
	return l.cluster.primary(ctx, key)
}
