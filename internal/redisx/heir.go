package redisx

import (
	"context"
	"math/rand/v2"

	"github.com/redis/go-redis/v9"
)

// witnesses is how many other nodes are asked about one that has failed.
const witnesses = 2

// seekHeir asks other nodes who serves key now. go-redis's own reload of the slot map can wait on
// a hung node for as long as the client's ReadTimeout, so until then the answer stands in for it.
func (l *Executor) seekHeir(key string) {
	c := l.cluster
	if !c.mapped.Load() {
		return
	}
	mapped, err := c.client.MasterForKey(context.Background(), key)
	if err != nil {
		return
	}
	failed := c.heirOr(mapped)
	var others []*redis.Client
	c.nodes.Range(func(addr, node any) bool {
		if addr != failed.Options().Addr {
			others = append(others, node.(*redis.Client))
		}
		return true
	})
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	for _, witness := range others[:min(len(others), witnesses)] {
		l.tasks.Go(func() {
			ctx, cancel := context.WithTimeout(l.tasks.Ctx, LongestSetup)
			defer cancel()
			err := writeNothing(ctx, WithDeadlines(witness, l.opts.Timeout), key)
			addr, moved := redis.IsMovedError(err)
			if !moved {
				addr = witness.Options().Addr
			}
			// A witness that still names the failed node may only be late to hear.
			if (moved || !IsTransient(err)) && addr != failed.Options().Addr {
				c.heirs.Store(mapped.Options().Addr, addr)
			}
		})
	}
}

func (c *cluster) heirOr(node *redis.Client) *redis.Client {
	own := node.Options().Addr
	if addr, replaced := c.heirs.Load(own); replaced && addr != own {
		if heir, known := c.nodes.Load(addr); known {
			return heir.(*redis.Client)
		}
	}
	return node
}
