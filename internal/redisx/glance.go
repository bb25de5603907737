package redisx

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
)

const getexPause = time.Minute

// Errors of a Glance. Neither says anything of Redis's health: a script can do what it could not.
var (
	ErrDeclined      = errors.New("a plain read was refused or redirected")
	ErrReplyTooLarge = errors.New("a plain read's values were larger than expected")
)

// SupportsPlainReads reports whether a Glance is known to reach the primary.
func (l *Executor) SupportsPlainReads() bool {
	if l.cluster != nil {
		return !l.cluster.readsReplicas
	}
	return l.plain && !l.Sharded() && l.survey.reads.Load() == single
}

// A glance is the commands of one Glance call in one pipeline: a guard, the MGETs, and the Call's
// own words. For one key, GETEX does for the first two. It counts as a write, and without options
// changes nothing.
type glance struct {
	guard   *redis.Cmd // a write that changes nothing, as in primary.lua; nil with GETEX
	values  values     // the replies of the rest
	numbers [2]int64
}

// getex is what a Link knows of that command, which older servers, proxies and ACLs refuse.
type getex struct {
	worked atomic.Bool
	resume atomic.Int64 // a mono.Time
}

// note takes the outcome of a try. After a failure the guard takes over, which shows go-redis a
// replica's connection for what it is.
func (g *getex) note(worked bool) {
	switch {
	case !worked && g.worked.Load():
		g.resume.Store(int64(monotime.Now().Add(getexPause)))
	case !worked:
		g.resume.Store(int64(monotime.Forever))
	case !g.worked.Load():
		g.worked.Store(true)
	}
}

// prepareGlance readies c, which is part of a pipeline of total ops.
func (x *exchange) prepareGlance(c *command, total int) {
	x.glances, c.glance, c.args = true, new(glance), make([]any, 0, 1+len(c.ops))
	v := &c.glance.values
	for i, op := range c.ops {
		if i == 0 || x.link.cluster != nil { // where an MGET keeps to one slot
			c.args = append(c.args, "mget")
		}
		c.args = append(c.args, op.Keys[0])
		v.expected = v.expected + op.Expect + framing
	}
	v.room = 2*v.expected + len(c.ops)*(roomPerOp+SmallBytes/total)
	if keys := c.ops[0].Keys; len(c.call.Keys) == 0 {
		c.key = keys[len(keys)-1]
	} else {
		c.key = c.call.Keys[0]
	}
}

func (x *exchange) queueGlance(ctx context.Context, pipe redis.Pipeliner, c *command) {
	g := c.glance
	step := len(c.args)
	cmds := make([]redis.Cmder, 0, 3)
	g.guard, g.values.buf = nil, make([]byte, 0, g.values.expected+3*framing)
	if len(c.args) == 2 && int64(x.began) >= x.link.getex.resume.Load() {
		c.args[0] = "getex"
	} else {
		c.args[0], g.guard = "mget", redis.NewCmd(ctx, "hdel", c.key, "")
		cmds = append(cmds, g.guard) // first: go-redis drops a replica's connection for a pipeline's first reply
	}
	if x.link.cluster != nil {
		step = 2
	}
	for args := range slices.Chunk(c.args, step) {
		cmds = append(cmds, redis.NewRawWriteToCmd(ctx, &g.values, args...))
	}
	_ = pipe.BatchProcess(ctx, append(cmds, redis.NewRawWriteToCmd(ctx, &g.values, c.call.PlainRead...))...)
}

func (l *Executor) glanceError(g *glance, err error) error {
	if err != nil && isReply(err) && len(g.values.buf) > 0 {
		err = nil
	}
	if g.guard != nil {
		return cmp.Or(g.guard.Err(), err)
	}
	if err == nil || IsHangUp(err) {
		l.getex.note(err == nil && !bytes.HasPrefix(g.values.buf, []byte("-")))
	}
	return err
}

// spoilsGlance reports whether err has ended a pipeline at once, and may not meet another.
func spoilsGlance(err error) bool {
	return errors.Is(err, ErrReplyTooLarge) || IsHangUp(err) || isReply(err) && IsOutage(err)
}

// blameGlances treats a timeout as a lack of room, if the node has been answering others.
func (x *exchange) blameGlances() {
	if !x.outwaitedLarge() {
		return
	}
	for _, c := range x.todo {
		c.err = ErrReplyTooLarge
		if c.glance != nil {
			c.glance.values.refused = true
		}
	}
}

// read gives ops their values, and reports whether all its replies were as they should be.
func (g *glance) read(ops []*Op, numbers int) (ok bool) {
	for _, op := range ops {
		op.Shared = &g.numbers
		op.Err = nil
		if op.Value, ok = g.values.next(); !ok {
			return false
		}
	}
	for i := 0; i < numbers && ok; i++ {
		var digits []byte
		digits, ok = g.values.next()
		g.numbers[i], _ = strconv.ParseInt(string(digits), 10, 64)
	}
	return ok
}

// deliverGlance gives c's ops their results, and returns an error that shows an outage.
func (c *command) deliverGlance() error {
	switch g := c.glance; {
	case g.values.refused:
		failOps(c.ops, ErrReplyTooLarge)
	case IsOutage(c.err) && !spoilsGlance(c.err):
		failOps(c.ops, c.err)
		return c.err
	case c.err != nil || !g.read(c.ops, c.call.Numbers):
		failOps(c.ops, ErrDeclined)
	}
	return nil
}

// expectBack counts the callers that the end of commands wakes, and that will soon Collect.
func (ln *lane) expectBack(commands []*command) {
	n := 0
	for _, c := range commands {
		for _, op := range c.ops {
			if op.prompt {
				op.wokenBy = ln
				n = n + 1
			}
		}
	}
	ln.waking.Add(int32(n))
}

// Collect must follow the end of a Glance's op, at once.
func (op *Op) Collect() {
	if ln := op.wokenBy; ln != nil && ln.waking.Add(-1) == 0 {
		ln.mu.Lock()
		defer ln.mu.Unlock()
		ln.dispatchLocked()
	}
}
