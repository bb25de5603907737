package redisx

import (
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"
)

// An exchange takes the commands of one pipeline to Redis and back.
type exchange struct {
	patience
	link    *Executor
	key     string // one of its node's
	class   class
	callers int
	here    bool // it runs on its caller's goroutine
	glances bool // some of its commands do; fixed before it is sent, so that the watch may read it

	hasPlace bool // among the lane's pipelines in flight; under the lane's mutex

	// Of the goroutine that sends.
	todo    []*command
	reloads int // one more than the last round that reloaded the slot map

	lone struct { // backs todo for an exchange of one op
		command
		todo [1]*command
		op   [1]*Op
	}

	outcome
}

func newExchange(l *Executor, p *pipeline, here bool) *exchange {
	x := &exchange{link: l, key: p.ops[0].routingKey(), class: p.class, callers: p.callers, here: here, hasPlace: true}
	x.owner = x
	if lone := &x.lone; len(p.ops) == 1 {
		lone.op[0], lone.todo[0] = p.ops[0], &lone.command
		lone.call = p.ops[0].Call
		lone.ops = lone.op[:]
		x.todo = lone.todo[:]
	} else {
		x.group(p.ops)
	}
	for _, c := range x.todo {
		x.prepare(c, len(p.ops))
	}
	x.open = x.todo
	return x
}

// cutShort reports whether x, which is concluded, met a limit of its own. That says nothing of
// Redis.
func (x *exchange) cutShort() bool { return x.limit > 0 && errors.Is(x.firstErr, ErrTimeout) }

// send takes the commands to Redis, and again those that were turned away or redirected. It
// reports false if its patience was spent first.
func (x *exchange) send() bool {
	for round := 0; x.Err() == nil; round++ {
		if x.link.cluster == nil {
			x.pipeline(x.link.rdb, x.todo)
		} else {
			x.pipelinePerNode(x.todo)
		}
		if x.Err() != nil {
			break
		}
		timedOut := slices.ContainsFunc(x.todo, func(c *command) bool { return isTimeout(c.err) })
		paused := timedOut && x.excused()
		glanced := x.glances && slices.ContainsFunc(x.todo, func(c *command) bool { return c.glance != nil })
		if timedOut && !paused && glanced {
			x.blameGlances()
		}
		var again []*command
		for _, c := range x.todo {
			c.again = paused && isTimeout(c.err) || x.prepareRetry(c, round, glanced) || c.call.Last && len(again) > 0 && !x.link.Sharded()
			if c.again {
				again = append(again, c)
			}
		}
		x.todo = again
		if len(again) == 0 {
			return true
		}
		if x.link.cluster != nil {
			x.endAnswered()
			x.lane.detour(x)
		}
		if !paused && !x.awaitRound(round+1) {
			return true
		}
	}
	return false
}

// disarm makes the commands do nothing. Their callers have left, but go-redis will send them when
// its handshake is over, and would drop the connection if it could not.
func (x *exchange) disarm() {
	for _, c := range x.todo {
		if c.glance == nil {
			c.args[0] = "evalsha"
			c.args[1] = noScript
		}
	}
}

func (x *exchange) pipelinePerNode(commands []*command) {
	byNode := make(map[redis.UniversalClient][]*command)
	for _, c := range commands {
		node := c.node
		if node == nil {
			node, c.err = x.link.nodeFor(&x.patience, c.key)
			if c.err != nil {
				continue
			}
		}
		byNode[node] = append(byNode[node], c)
	}
	for node, commands := range byNode {
		if x.Err() == nil {
			x.pipeline(node, commands)
		}
	}
}

func (x *exchange) pipeline(node redis.UniversalClient, commands []*command) {
	ctx := &x.patience
	node = x.link.view(node, x.began)
	wait := slices.ContainsFunc(commands, func(c *command) bool { return c.call.Replicated }) &&
		x.link.hasReplicas(ctx, node, commands[0].key, replicaCountLife)

	var acks *redis.Cmd
	var err error
	if c := commands[0]; len(commands) == 1 && c.glance == nil && !c.asking && !wait && x.transfer == 0 {
		c.result = runAlone(ctx, node, c.args...)
	} else { // go-redis has another pool for these, so a large transfer leaves a connection for its probes
		pipe := node.Pipeline()
		for _, c := range commands {
			x.queue(ctx, pipe, c)
		}
		if wait {
			acks = pipe.Do(ctx, "wait", 1, x.link.replicaWaitMillis())
		}
		_, err = pipe.Exec(ctx)
	}

	unreplicated := wait && !x.link.acknowledged(ctx, node, commands[0].key, acks)
	for _, c := range commands {
		c.unreplicated = unreplicated && c.call.Replicated
		x.link.review(c, err)
	}
}
