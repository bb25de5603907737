package redisx

import (
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// maxMerged is the most ops in one command, so that no script run stalls Redis.
const maxMerged = 256

var errFewReplies = errors.New("too few replies")

// A command is what Redis runs for one op, or for several merged ops of one Call. The functions for
// scripts in this file also handle a Call.Command. Those for plain reads are in plainread.go.
type command struct {
	call *Call
	ops  []*Op // A timeout can return the ops to their callers while the command is being sent.
	key  string
	args []any
	read *plainRead // It is nil unless the Call is a plain read.

	redirectTo redis.UniversalClient // If it is nil, the command goes to key's primary.
	asking     bool                  // The redirect was an ASK.

	result       *redis.Cmd
	err          error
	unreplicated bool
	resend       bool
}

// mergeOps groups ops into commands. It keeps their order, except that an op may join an earlier
// command of its Call, and that the commands of Last calls go at the end.
func mergeOps(ops []*Op, sharded bool) []*command {
	// Postponed ops have no reply budget, so they are merged only with each other.
	type kind struct {
		call      *Call
		postponed bool
	}
	kindOf := func(op *Op) kind { return kind{op.Call, op.postponedBytes > 0} }

	var commands, last []*command
	joinable := make(map[kind]*command)
	for len(ops) > 0 {
		call, kind := ops[0].Call, kindOf(ops[0])
		c := joinable[kind]
		if c == nil || len(c.ops) == maxMerged {
			c = &command{call: call}
			if call.Last {
				last = append(last, c)
			} else {
				commands = append(commands, c)
			}
		}

		n := 1
		if call.PlainRead != nil || (call.Merge && !sharded) {
			joinable[kind] = c
			for n < min(len(ops), maxMerged-len(c.ops)) && kindOf(ops[n]) == kind {
				n++
			}
		}
		c.ops = append(c.ops, ops[:n]...)
		ops = ops[n:]
	}
	return append(commands, last...)
}

// prepareScript sets the key and the arguments of c, whose pipeline has pipelineOps ops in all.
func (e *Executor) prepareScript(c *command, pipelineOps int) {
	numKeys, numArgs := len(c.call.Keys), len(c.call.Args)
	for _, op := range c.ops {
		numKeys += len(op.Keys)
		numArgs += len(op.Args)
	}
	const extra = 5 // These are EVALSHA, the digest, numKeys, the nonce and the reply budget.
	args := make([]any, 0, extra+numKeys+numArgs)
	if script := c.call.Script; script != nil {
		args = append(args, "evalsha", script.sha, numKeys)
	} else {
		args = append(args, c.call.Command)
	}

	for _, key := range c.call.Keys {
		args = append(args, key)
	}
	for _, op := range c.ops {
		for _, key := range op.Keys {
			args = append(args, key)
		}
	}

	args = append(args, c.call.Args...)
	if c.call.Nonce {
		args = append(args, e.nonce())
	}
	for _, op := range c.ops {
		for _, arg := range op.Args {
			if value, ok := arg.([]byte); ok {
				arg = redacted(value)
			}
			args = append(args, arg)
		}
	}
	if c.call.ReplyBudget {
		args = append(args, e.replyBudget(c.ops, pipelineOps))
	}
	c.key = c.ops[0].routingKey()
	c.args = args
}

// A redacted is a value that Redis gets in full, and of which tracing hooks see only the size.
type redacted []byte

func (r redacted) MarshalBinary() ([]byte, error) { return r, nil }
func (r redacted) String() string                 { return fmt.Sprintf("(%d bytes)", len(r)) }

// checkScriptReply sets c.err after an attempt. pipelineErr is the error of the pipeline as a
// whole, and so may come from another command.
func (e *Executor) checkScriptReply(c *command, pipelineErr error) {
	c.err = c.result.Err()
	switch {
	case errors.Is(c.err, redis.Nil):
		c.err = nil
	case c.err == nil && c.result.Val() == nil: // A hook failed the pipeline without sending it.
		c.err = pipelineErr
	case c.err == nil && c.call.Script != nil && c.call.Script.publishes:
		e.publishUnsent(c)
	}
}

// deliver writes the results into c's ops, and returns the error of c as a whole.
func (c *command) deliver() error {
	if isTimeout(c.err) {
		c.err = ErrTimeout
	}
	if c.read != nil {
		return c.deliverPlainRead()
	}
	if c.result == nil && c.err == nil { // The command was never sent.
		c.err = ErrTimeout
	}
	if c.err != nil {
		failOps(c.ops, c.err)
		return c.err
	}

	replies := []any{c.result.Val()}
	if c.call.Merge {
		replies, _ = c.result.Val().([]any)
		if len(replies) < len(c.ops) {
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
		op.Unreplicated = c.unreplicated
		op.Err, _ = op.Reply.(error)
		if op.Err != nil {
			op.Reply = nil
		}
	}
	return nil
}
