package redisx

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
)

// A roundTrip takes the commands of one pipeline to Redis, and their replies back to the ops.
type roundTrip struct {
	timeout idleTimeout

	// These fields are fixed before the round trip runs.
	exec          *Executor
	queue         *nodeQueue
	key           string // Probes of the node use this key, which it serves.
	class         class
	callers       int
	bytes         int
	inline        bool // The round trip runs on its caller's goroutine.
	hasPlainReads bool

	released bool // It no longer counts as in flight. The queue's mutex guards this field.

	// Only the goroutine that runs the round trip uses these fields.
	toSend     []*command
	nextReload int // This is the first attempt that may reload the slot map.

	// The monitor can finish a round trip that is still running, so mu guards the results.
	mu          sync.Mutex
	undelivered []*command
	finished    bool  // Once it is set, firstErr and outage do not change.
	firstErr    error // Any error of a whole command counts here.
	outage      error // This is the first error that shows an outage.

	// single backs toSend if there is only one op, which saves allocations.
	single struct {
		command  command
		commands [1]*command
		ops      [1]*Op
	}
}

func newRoundTrip(q *nodeQueue, p *pipeline) *roundTrip {
	rt := &roundTrip{exec: q.exec, queue: q, key: p.ops[0].routingKey(), class: p.class, callers: p.callers, bytes: p.bytes}
	rt.timeout.trip = rt
	if len(p.ops) == 1 {
		single := &rt.single
		single.ops[0] = p.ops[0]
		single.command = command{call: p.ops[0].Call, ops: single.ops[:]}
		single.commands[0] = &single.command
		rt.toSend = single.commands[:]
	} else {
		rt.toSend = mergeOps(p.ops, q.exec.Sharded())
	}

	for _, c := range rt.toSend {
		if c.call.PlainRead != nil {
			rt.hasPlainReads = true
			rt.exec.preparePlainRead(c, len(p.ops))
		} else {
			rt.exec.prepareScript(c, len(p.ops))
		}
	}
	rt.undelivered = rt.toSend
	return rt
}

func (rt *roundTrip) run() {
	rt.queue.startTimeout(&rt.timeout, rt.bytes)
	timedOut := rt.sendWithRetries()
	rt.queue.finish(rt, timedOut)
}

// hitHardLimit reports whether a finished round trip ran out of the time that TryInlineBriefly
// allows. Such a timeout says nothing about the health of Redis.
func (rt *roundTrip) hitHardLimit() bool {
	return rt.timeout.hardLimit > 0 && errors.Is(rt.firstErr, ErrTimeout)
}

// sendWithRetries sends the commands until none is worth resending, or the idle timeout expires.
func (rt *roundTrip) sendWithRetries() (timedOut bool) {
	for attempt := 0; !rt.timeout.expired(); attempt++ {
		if rt.exec.cluster == nil {
			rt.sendTo(rt.exec.rdb, rt.toSend)
		} else {
			rt.sendToCluster()
		}
		if rt.timeout.expired() {
			break
		}

		afterPause := rt.selectRetries(attempt)
		if len(rt.toSend) == 0 {
			return false
		}
		if rt.exec.cluster != nil {
			rt.endCompleted()
			rt.queue.detach(rt)
		}
		if !afterPause && !rt.backOff(attempt+1) {
			return false
		}
	}
	return true
}

// sendToCluster sends each command to its key's primary, or to the node that a redirect named.
func (rt *roundTrip) sendToCluster() {
	byNode := make(map[redis.UniversalClient][]*command)
	for _, c := range rt.toSend {
		node := c.redirectTo
		if node == nil {
			node, c.err = rt.exec.nodeFor(&rt.timeout, c.key)
			if c.err != nil {
				continue
			}
		}
		byNode[node] = append(byNode[node], c)
	}
	for node, commands := range byNode {
		if !rt.timeout.expired() {
			rt.sendTo(node, commands)
		}
	}
}

// sendTo sends commands to node once, and sets the result and the error of each.
func (rt *roundTrip) sendTo(node redis.UniversalClient, commands []*command) {
	ctx := &rt.timeout
	first := commands[0]
	node = rt.exec.view(node, ctx.began)
	awaitReplica := slices.ContainsFunc(commands, func(c *command) bool { return c.call.Replicated }) &&
		rt.exec.hasReplicas(ctx, node, first.key, replicaCountTTL)

	var wait *redis.Cmd
	var pipelineErr error
	isOneCommand := len(commands) == 1 && first.read == nil && !first.asking && !awaitReplica
	// go-redis has a second pool for pipelines. A large transfer always uses that pool, so that the
	// probes which check on the node meanwhile find a free connection in the first.
	if isOneCommand && ctx.transferTime == 0 {
		first.result = runAlone(ctx, node, first.args...)
	} else {
		pipe := node.Pipeline()
		for _, c := range commands {
			if c.read != nil {
				rt.queuePlainRead(pipe, c)
				continue
			}
			if c.asking {
				pipe.Do(ctx, "asking")
			}
			c.result = pipe.Do(ctx, c.args...)
		}
		if awaitReplica {
			wait = pipe.Do(ctx, "wait", 1, rt.exec.replicaWaitMillis())
		}
		_, pipelineErr = pipe.Exec(ctx)
	}

	unreplicated := awaitReplica && !rt.exec.acknowledged(ctx, node, first.key, wait)
	for _, c := range commands {
		c.unreplicated = unreplicated && c.call.Replicated
		if c.read != nil {
			c.err = rt.exec.plainReadError(c.read, pipelineErr)
		} else {
			rt.exec.checkScriptReply(c, pipelineErr)
		}
	}
}

// endCompleted ends the ops of the commands that will not be resent, ahead of the others.
func (rt *roundTrip) endCompleted() {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.finished {
		return
	}
	for _, c := range rt.undelivered {
		if !c.resend {
			rt.noteErrorLocked(c.deliver())
			endOps(c.ops)
		}
	}
	rt.undelivered = rt.toSend
}

// deliverRemaining writes the results into the ops that have not ended. Only the first call does
// so, and its caller must then end the ops of the commands that it gets.
func (rt *roundTrip) deliverRemaining(timedOut bool) (_ []*command, first bool) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.finished {
		return nil, false
	}
	rt.finished = true
	for _, c := range rt.undelivered {
		if timedOut { // The sender may still be running, so only c.ops is safe to use.
			failOps(c.ops, ErrTimeout)
			rt.noteErrorLocked(ErrTimeout)
		} else {
			rt.noteErrorLocked(c.deliver())
		}
	}
	return rt.undelivered, true
}

func (rt *roundTrip) noteErrorLocked(err error) {
	rt.firstErr = cmp.Or(rt.firstErr, err)
	if rt.outage == nil && IsOutage(err) && !errors.Is(err, errFewReplies) {
		rt.outage = err
	}
}
