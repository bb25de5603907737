package redisx

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// noScript is the digest of no script.
const noScript = "0000000000000000000000000000000000000000"

var errFewReplies = errors.New("too few replies")

// prepareScript readies c, which is part of a pipeline of total ops.
func (x *exchange) prepareScript(c *command, total int) {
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
	all = append(all, c.call.Args...)
	if c.call.Nonce {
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
	if c.call.ReplyBudget {
		all = append(all, x.link.room(c.ops, total))
	}
	c.key = c.ops[0].routingKey()
	c.args = all
}

func queueScript(ctx context.Context, pipe redis.Pipeliner, c *command) {
	if c.asking {
		pipe.Do(ctx, "asking")
	}
	c.result = pipe.Do(ctx, c.args...)
}

func (l *Executor) reviewScript(c *command, err error) {
	c.err = c.result.Err()
	switch {
	case errors.Is(c.err, redis.Nil):
		c.err = nil
	case c.err == nil && c.result.Val() == nil:
		c.err = err // a hook failed the pipeline without sending it
	case c.err == nil && c.call.Script != nil && c.call.Script.announces:
		l.publishUnsent(c)
	}
}

func (c *command) deliverScript() error {
	if c.result == nil && c.err == nil {
		c.err = ErrTimeout
	}
	if c.err != nil {
		failOps(c.ops, c.err)
		return c.err
	}
	replies := []any{c.result.Val()}
	if c.call.Merge {
		if replies, _ = c.result.Val().([]any); len(replies) < len(c.ops) {
			c.err = fmt.Errorf("script %s gave %w: %d to %d calls", c.call.Script.name, errFewReplies, len(replies), len(c.ops))
			failOps(c.ops, c.err)
			return c.err
		}
	}
	var shared any
	if len(replies) > len(c.ops) {
		shared = replies[len(c.ops)]
	}
	for i, op := range c.ops {
		op.Reply = replies[i]
		op.Shared = shared
		op.Err = nil
		op.Unreplicated = c.unreplicated
		if err, failed := op.Reply.(error); failed {
			op.Reply = nil
			op.Err = err
		}
	}
	return nil
}
