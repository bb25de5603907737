package redisx

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
)

// peersToQuery is how many other nodes are queried about a node that has failed.
const peersToQuery = 2

// A cluster finds the primaries of a Redis Cluster. Pipelines go straight to a node's own client.
// That keeps WAIT on the connection that wrote, keeps reads off the replicas, and keeps one slow
// node from delaying the others.
type cluster struct {
	client        *redis.ClusterClient
	readsReplicas bool // The client sends READONLY, after which a proxy may read from replicas.
	tasks         *syncx.Group

	hasSlotMap   atomic.Bool // Once it is set, MasterForKey does not block.
	nodes        sync.Map    // It maps an address to its *redis.Client, as of the last reload.
	newPrimaries sync.Map    // It maps a failed primary's address to that of its replacement.

	mu         sync.Mutex
	reloadDone chan struct{} // It is nil unless a reload is running.
}

// nodeFor returns the client to send key's commands to.
func (e *Executor) nodeFor(timeout *idleTimeout, key string) (redis.UniversalClient, error) {
	if e.cluster == nil {
		return e.rdb, nil
	}
	if e.cluster.hasSlotMap.Load() {
		return e.cluster.primary(timeout, key)
	}

	// Fetching the first slot map takes a handshake that no hook sees, so it may outlast timeout.
	ctx, cancel := context.WithTimeout(e.tasks.Ctx, max(e.opts.Timeout, LongestSetup))
	defer cancel()
	node, err := e.cluster.primary(ctx, key)
	if err == nil {
		timeout.noteReply()
	}
	return node, err
}

// mappedPrimary returns key's primary according to go-redis's slot map. It returns nil if c is nil,
// or if finding the primary would take I/O.
func (c *cluster) mappedPrimary(key string) *redis.Client {
	if c == nil || !c.hasSlotMap.Load() {
		return nil
	}
	node, _ := c.client.MasterForKey(context.Background(), key)
	return node
}

func (c *cluster) primary(ctx context.Context, key string) (*redis.Client, error) {
	node, err := c.client.MasterForKey(ctx, key)
	if !c.hasSlotMap.Load() && (err == nil || errors.Is(err, redis.ErrClusterTopologyUnhealthy)) {
		c.hasSlotMap.Store(true)
	}
	if err != nil {
		return nil, err
	}
	return c.afterFailover(node), nil
}

// afterFailover returns the new primary that has replaced node, or node if none is known.
func (c *cluster) afterFailover(node *redis.Client) *redis.Client {
	oldAddr := node.Options().Addr
	if newAddr, replaced := c.newPrimaries.Load(oldAddr); replaced && newAddr != oldAddr {
		if newPrimary, known := c.nodes.Load(newAddr); known {
			return newPrimary.(*redis.Client)
		}
	}
	return node
}

// startReload fetches the slot map and the nodes in the background, and returns a channel that is
// closed at the end. A reload may never end, if go-redis queries a hung node.
func (c *cluster) startReload() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reloadDone != nil {
		return c.reloadDone
	}

	done := make(chan struct{})
	started := c.tasks.Go(func() {
		defer close(done)
		_ = c.client.ForEachShard(c.tasks.Ctx, func(_ context.Context, node *redis.Client) error {
			c.nodes.Store(node.Options().Addr, node)
			return nil
		})
		c.mu.Lock()
		defer c.mu.Unlock()
		c.reloadDone = nil
	})
	if !started {
		return closedChan
	}
	c.reloadDone = done
	return done
}

func (c *cluster) reload(ctx context.Context) { syncx.Await(ctx, c.startReload(), monotime.Forever) }

// nodeAt returns the node at the address that a redirect names, or nil if there is none.
func (c *cluster) nodeAt(ctx context.Context, addr string) *redis.Client {
	found, ok := c.nodes.Load(addr)
	if !ok {
		c.reload(ctx)
		found, _ = c.nodes.Load(addr)
	}
	node, _ := found.(*redis.Client)
	return node
}

// findNewPrimary queries other nodes, in the background, for who serves key after its primary has
// failed. Their reply overrides go-redis's slot map, whose own reload can wait on a hung node for
// as long as the client's ReadTimeout.
func (e *Executor) findNewPrimary(key string) {
	c := e.cluster
	mapped := c.mappedPrimary(key)
	if mapped == nil {
		return
	}
	failedAddr := c.afterFailover(mapped).Options().Addr

	var peers []*redis.Client
	for addr, node := range c.nodes.Range {
		if addr != failedAddr {
			peers = append(peers, node.(*redis.Client))
		}
	}
	for _, i := range rand.Perm(len(peers))[:min(len(peers), peersToQuery)] {
		e.tasks.Go(func() {
			ctx, cancel := context.WithTimeout(e.tasks.Ctx, LongestSetup)
			defer cancel()
			err := writeNothing(ctx, WithDeadlines(peers[i], e.opts.Timeout), key)
			addr, moved := redis.IsMovedError(err)
			if !moved {
				if IsTransient(err) {
					return
				}
				addr = peers[i].Options().Addr // The peer itself serves key.
			}
			// A peer that still names the failed node may not have learned of the failover yet.
			if addr != failedAddr {
				c.newPrimaries.Store(mapped.Options().Addr, addr)
			}
		})
	}
}
