package redisx

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/syncx"
)

// cluster finds the primaries of a Cluster. Pipelines go to a node's own
// client: that keeps WAIT on the connection that wrote, reads off the replicas,
// and one slow node from holding up the rest.
type cluster struct {
	client        *redis.ClusterClient
	readsReplicas bool        // its connections say READONLY, on which a proxy may send reads elsewhere
	mapped        atomic.Bool // go-redis has a slot map, so that asking it does not block
	nodes         sync.Map    // address to *redis.Client, as of the last reload
	heirs         sync.Map    // the address of a primary in go-redis's map, to that of the one that has replaced it
	tasks         *syncx.Group

	mu       sync.Mutex
	reloaded chan struct{} // nil unless a reload is under way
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
	return c.heirOr(node).Options().Addr
}

func (c *cluster) primary(ctx context.Context, key string) (*redis.Client, error) {
	node, err := c.client.MasterForKey(ctx, key)
	if !c.mapped.Load() && (err == nil || errors.Is(err, redis.ErrClusterTopologyUnhealthy)) {
		c.mapped.Store(true)
	}
	if err != nil {
		return nil, err
	}
	return c.heirOr(node), nil
}

// startReload fetches the slot map and the nodes, and returns a channel that is closed then. That
// can take for ever, if go-redis asks a hung node.
func (c *cluster) startReload() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reloaded != nil {
		return c.reloaded
	}
	done := make(chan struct{})
	if !c.tasks.Go(func() {
		defer close(done)
		_ = c.client.ForEachShard(c.tasks.Ctx, func(_ context.Context, node *redis.Client) error {
			c.nodes.Store(node.Options().Addr, node)
			return nil
		})
		c.mu.Lock()
		defer c.mu.Unlock()
		c.reloaded = nil
	}) {
		return ended
	}
	c.reloaded = done
	return done
}

func (c *cluster) reload(ctx context.Context) {
	select {
	case <-c.startReload():
	case <-ctx.Done():
	}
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
func (l *Executor) nodeFor(p *patience, key string) (redis.UniversalClient, error) {
	if l.cluster == nil {
		return l.rdb, nil
	}
	if l.cluster.mapped.Load() {
		return l.cluster.primary(p, key)
	}
	// The first slot map takes a handshake that cannot be seen, so it may outlast p.
	ctx, cancel := context.WithTimeout(l.tasks.Ctx, max(l.opts.Timeout, LongestSetup))
	defer cancel()
	node, err := l.cluster.primary(ctx, key)
	if err == nil {
		p.answered()
	}
	return node, err
}
