package link

import (
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/mono"
)

const (
	maxMerged       = 256 // ops in one run of a script, so that none stalls Redis
	promptRounds    = 3   // enough for a redirect and a missing script
	firstRetryPause = 5 * time.Millisecond
	maxDoublings    = 4 // of that pause
)

// noScript is the digest of no script.
const noScript = "0000000000000000000000000000000000000000"

// A command is one run of a script, or a glance, for one op or for several merged.
type command struct {
	call *Call
	ops  []*Op // not read while the exchange runs: their owner may have given up
	key  string
	args []any

	node   redis.UniversalClient // nil: key's primary
	asking bool                  // node is importing key's slot

	glance       *glance // nil for a script
	result       *redis.Cmd
	err          error
	unreplicated bool
	again        bool // it goes into the next round
}

// An exchange takes the commands of one pipeline to Redis and back.
type exchange struct {
	patience
	link    *Link
	key     string // one of its node's
	class   class
	callers int
	here    bool // it runs on its caller's goroutine
	glances bool // some of its commands do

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

func newExchange(l *Link, p *pipeline, here bool) *exchange {
	x := &exchange{link: l, key: p.ops[0].routingKey(), class: p.class, callers: p.callers, here: here, hasPlace: true}
	x.owner = x
	if lone := &x.lone; len(p.ops) == 1 {
		lone.op[0], lone.todo[0] = p.ops[0], &lone.command
		lone.call, lone.ops, x.todo = p.ops[0].Call, lone.op[:], lone.todo[:]
	} else {
		x.group(p.ops)
	}
	for _, c := range x.todo {
		if c.call.Glance != nil {
			x.prepareGlance(c, len(p.ops))
			x.glances = true
		} else {
			c.key, c.args = c.ops[0].routingKey(), x.argsOf(c, len(p.ops))
		}
	}
	x.open = x.todo
	return x
}

// cutShort reports whether x, which is concluded, met a limit of its own. That says nothing of Redis.
func (x *exchange) cutShort() bool { return x.limit > 0 && errors.Is(x.firstErr, ErrTimeout) }

// group makes the commands for ops, in their order but for those that go Last.
func (x *exchange) group(ops []*Op) {
	type kind struct {
		call      *Call
		postponed bool
	}
	kindOf := func(op *Op) kind { return kind{op.Call, op.replyBytes > 0} }
	var last []*command
	open, sharded := make(map[kind]*command), x.link.Sharded()
	for len(ops) > 0 {
		call, kind, n := ops[0].Call, kindOf(ops[0]), 1
		c := open[kind]
		if c == nil || len(c.ops) == maxMerged {
			if c = (&command{call: call}); call.Last {
				last = append(last, c)
			} else {
				x.todo = append(x.todo, c)
			}
		}
		if call.Merge && !sharded || call.Glance != nil {
			open[kind] = c
			for n < min(len(ops), maxMerged-len(c.ops)) && kindOf(ops[n]) == kind {
				n++
			}
		}
		c.ops, ops = append(c.ops, ops[:n]...), ops[n:]
	}
	x.todo = append(x.todo, last...)
}

// argsOf returns the words of c, which is part of a pipeline of total ops.
func (x *exchange) argsOf(c *command, total int) []any {
	keys, args := len(c.call.Keys), len(c.call.Args)
	for _, op := range c.ops {
		keys, args = keys+len(op.Keys), args+len(op.Args)
	}
	all := make([]any, 0, 5+keys+args)
	if script := c.call.Script; script != nil {
		all = append(all, "evalsha", script.sha, keys)
	} else {
		all = append(all, c.call.Command)
	}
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
		for _, arg := range op.Args {
			if value, ok := arg.([]byte); ok {
				arg = hidden(value)
			}
			all = append(all, arg)
		}
	}
	if c.call.Room {
		all = append(all, x.link.room(c.ops, total))
	}
	return all
}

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
		if x.todo = again; len(again) == 0 {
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

// awaitRound spaces the rounds that wait for a slot on the move, and reports whether there is to be another.
func (x *exchange) awaitRound(round int) bool {
	if round < promptRounds {
		return true
	}
	left := x.link.opts.Timeout/2 - mono.Now().Sub(x.began)
	if left <= 0 {
		return false
	}
	time.Sleep(min(firstRetryPause<<min(round-promptRounds, maxDoublings), left))
	return true
}

// disarm makes the commands do nothing. Their callers have left, but go-redis will send them when
// its handshake is over, and would drop the connection if it could not.
func (x *exchange) disarm() {
	for _, c := range x.todo {
		if c.glance == nil {
			c.args[0], c.args[1] = "evalsha", noScript
		}
	}
}

func (x *exchange) pipelinePerNode(commands []*command) {
	byNode := make(map[redis.UniversalClient][]*command)
	for _, c := range commands {
		node := c.node
		if node == nil {
			if node, c.err = x.link.nodeFor(&x.patience, c.key); c.err != nil {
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
			if c.glance != nil {
				x.queueGlance(ctx, pipe, c)
				continue
			}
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

	unreplicated := wait && !x.link.acknowledged(ctx, node, commands[0].key, acks)
	for _, c := range commands {
		if c.glance != nil {
			c.err = x.link.glanceError(c.glance, err)
			continue
		}
		c.err, c.unreplicated = c.result.Err(), unreplicated && c.call.Replicated
		switch {
		case errors.Is(c.err, redis.Nil):
			c.err = nil
		case c.err == nil && c.result.Val() == nil:
			c.err = err // a hook failed the pipeline without sending it
		case c.err == nil && c.call.Script != nil && c.call.Script.announces:
			x.link.publishUnsent(c)
		}
	}
}

// prepareRetry reports whether c is worth sending again, and readies it. go-redis has not repeated
// a pipeline that had a glance.
func (x *exchange) prepareRetry(c *command, round int, besideGlance bool) bool {
	ctx := &x.patience
	if c.err == nil {
		return false
	}
	switch {
	case c.glance != nil: // anything else is left to the script that follows
		return IsHangUp(c.err) && round == 0
	case besideGlance && spoilsGlance(c.err):
		return true
	case redis.HasErrorPrefix(c.err, "NOSCRIPT"):
		c.args = append([]any{"eval", c.call.Script.source}, c.args[2:]...)
		return true
	}
	cluster := x.link.cluster
	if cluster == nil {
		if redis.HasErrorPrefix(c.err, "CROSSSLOT") {
			x.link.noteSplit(c.err)
		}
		return isFromReplica(c.err) && round < promptRounds-1 // go-redis has dropped that connection
	}
	redirected := c.node != nil
	c.node, c.asking = nil, false
	addr, moved := redis.IsMovedError(c.err)
	if moved {
		cluster.heirs.Delete(addr)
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
	return redis.IsTryAgainError(c.err) || IsHangUp(c.err) && round < 2
}
