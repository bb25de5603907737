package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/mono"
)

const (
	maxMerged  = 256 // ops in one run of a script, so that none stalls Redis
	retryPause = 5 * time.Millisecond
)

// A command is one run of a script, for one op or for several merged.
type command struct {
	call *Call
	ops  []*Op // not read while the exchange runs: their owner may have given up
	key  string
	args []any

	node   redis.UniversalClient // nil: key's primary
	asking bool                  // node is importing key's slot

	result       *redis.Cmd
	err          error
	unreplicated bool
}

// An exchange takes commands to Redis and back, within one deadline.
type exchange struct {
	link     *Link
	began    mono.Time
	bound    *bound
	commands []*command
	reloads  int // one more than the last round that reloaded the slot map
}

func newExchange(l *Link, ops []*Op) *exchange {
	x := &exchange{link: l, began: mono.Now()}
	x.bound = l.bound(x.began)
	x.group(ops)
	for _, c := range x.commands {
		c.key, c.args = c.ops[0].routingKey(), x.argsOf(c)
	}
	return x
}

// group makes the commands for ops, in their order but for those that go Last.
func (x *exchange) group(ops []*Op) {
	var last []*command
	open := make(map[*Call]*command)
	for len(ops) > 0 {
		call, n := ops[0].Call, 1
		c := open[call]
		if c == nil || len(c.ops) == maxMerged {
			if c = (&command{call: call}); call.Last {
				last = append(last, c)
			} else {
				x.commands = append(x.commands, c)
			}
		}
		if call.Merge && !x.link.sharded {
			open[call] = c
			for n < min(len(ops), maxMerged-len(c.ops)) && ops[n].Call == call {
				n++
			}
		}
		c.ops, ops = append(c.ops, ops[:n]...), ops[n:]
	}
	x.commands = append(x.commands, last...)
}

func (x *exchange) argsOf(c *command) []any {
	keys, args := len(c.call.Keys), len(c.call.Args)
	for _, op := range c.ops {
		keys, args = keys+len(op.Keys), args+len(op.Args)
	}
	all := append(make([]any, 0, 4+keys+args), "evalsha", c.call.Script.sha, keys)
	for _, key := range c.call.Keys {
		all = append(all, key)
	}
	for _, op := range c.ops {
		for _, key := range op.Keys {
			all = append(all, key)
		}
	}
	if all = append(all, c.call.Args...); c.call.Nonce {
		all = append(all, x.link.nonce())
	}
	for _, op := range c.ops {
		all = append(all, op.Args...)
	}
	return all
}

// run sends the commands, and again those that were turned away or redirected.
func (x *exchange) run() {
	ctx := x.bound.Context
	for todo, round := x.commands, 0; len(todo) > 0 && ctx.Err() == nil; round++ {
		if round > 2 { // a slot is on the move
			if mono.Now().Sub(x.began) > x.link.opts.Timeout/2 {
				return // in time for the node's other answers to count
			}
			time.Sleep(retryPause)
		}
		if x.link.cluster == nil {
			x.pipeline(ctx, x.link.rdb, todo)
		} else {
			x.pipelinePerNode(ctx, todo)
		}
		var again []*command
		for _, c := range todo {
			if x.prepareRetry(ctx, c, round) || c.call.Last && len(again) > 0 && !x.link.sharded {
				again = append(again, c)
			}
		}
		todo = again
	}
}

func (x *exchange) pipelinePerNode(ctx context.Context, commands []*command) {
	byNode := make(map[redis.UniversalClient][]*command)
	for _, c := range commands {
		node := c.node
		if node == nil {
			if node, c.err = x.link.nodeFor(ctx, c.key); c.err != nil {
				continue
			}
		}
		byNode[node] = append(byNode[node], c)
	}
	for node, commands := range byNode {
		x.pipeline(ctx, node, commands)
	}
}

func (x *exchange) pipeline(ctx context.Context, node redis.UniversalClient, commands []*command) {
	node = x.bound.view(node)
	wait := slices.ContainsFunc(commands, func(c *command) bool { return c.call.Replicated }) &&
		x.link.hasReplicas(ctx, node, replicaCountLife)

	var acks *redis.Cmd
	var err error
	if c := commands[0]; len(commands) == 1 && !c.asking && !wait {
		c.result = redis.NewCmd(ctx, c.args...)
		err = node.Process(ctx, c.result)
	} else {
		pipe := node.Pipeline()
		for _, c := range commands {
			if c.asking {
				pipe.Do(ctx, "asking")
			}
			c.result = pipe.Do(ctx, c.args...)
		}
		if wait {
			acks = pipe.Do(ctx, "wait", 1, x.link.replicaWaitMillis())
		}
		_, err = pipe.Exec(ctx)
	}

	unreplicated := wait && !x.link.acknowledged(ctx, node, acks)
	for _, c := range commands {
		c.err, c.unreplicated = c.result.Err(), unreplicated && c.call.Replicated
		switch {
		case errors.Is(c.err, redis.Nil):
			c.err = nil
		case c.err == nil && c.result.Val() == nil:
			c.err = err // a hook failed the pipeline without sending it
		}
	}
}

// prepareRetry reports whether c is worth sending again, and readies it.
func (x *exchange) prepareRetry(ctx context.Context, c *command, round int) bool {
	if c.err == nil {
		return false
	}
	if redis.HasErrorPrefix(c.err, "NOSCRIPT") {
		c.args = append([]any{"eval", c.call.Script.source}, c.args[2:]...)
		return true
	}
	cluster := x.link.cluster
	if cluster == nil {
		return false
	}
	redirected := c.node != nil
	c.node, c.asking = nil, false
	addr, moved := redis.IsMovedError(c.err)
	if moved {
		cluster.client.ReloadState(ctx)
	} else {
		addr, c.asking = redis.IsAskError(c.err)
	}
	switch {
	case moved || c.asking:
		if node := cluster.nodeAt(ctx, addr); node != nil {
			c.node = node
		}
		return true
	case isFromReplica(c.err) || redirected && errors.Is(c.err, redis.ErrClosed):
		// The slot map is old, or go-redis has replaced that node's client.
		if x.reloads <= round {
			x.reloads = round + 1
			cluster.reload(ctx)
		}
		return round < 2
	}
	// A node's client does not itself retry on a connection that has gone stale.
	stale := errors.Is(c.err, io.EOF) || errors.Is(c.err, syscall.ECONNRESET) || errors.Is(c.err, syscall.EPIPE)
	return redis.IsTryAgainError(c.err) || stale && round < 2
}

// deliver gives each op its outcome. It returns the first error, and the
// first that shows an outage.
func (x *exchange) deliver() (first, outage error) {
	for _, c := range x.commands {
		if c.result == nil && c.err == nil || errors.Is(c.err, context.DeadlineExceeded) || errors.Is(c.err, os.ErrDeadlineExceeded) {
			c.err = ErrTimeout
		}
		if outage == nil && IsOutage(c.err) {
			outage = c.err
		}
		c.deliver()
		first = cmp.Or(first, c.err)
	}
	return first, outage
}

func (c *command) deliver() {
	if c.err != nil {
		failOps(c.ops, c.err)
		return
	}
	replies := []any{c.result.Val()}
	if c.call.Merge {
		if replies, _ = c.result.Val().([]any); len(replies) < len(c.ops) {
			c.err = fmt.Errorf("script %s gave %d replies to %d calls", c.call.Script.name, len(replies), len(c.ops))
			failOps(c.ops, c.err)
			return
		}
	}
	var shared any
	if len(replies) > len(c.ops) {
		shared = replies[len(c.ops)]
	}
	for i, op := range c.ops {
		op.Reply, op.Shared, op.Err, op.Unreplicated = replies[i], shared, nil, c.unreplicated
		if err, failed := op.Reply.(error); failed {
			op.Reply, op.Err = nil, err
		}
	}
}
