package redisx

import (
	"context"

	"github.com/redis/go-redis/v9"
)

const maxMerged = 256 // ops in one run of a script, so that none stalls Redis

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
		call := ops[0].Call
		kind := kindOf(ops[0])
		n := 1
		c := open[kind]
		if c == nil || len(c.ops) == maxMerged {
			c = (&command{call: call})
			if call.Last {
				last = append(last, c)
			} else {
				x.todo = append(x.todo, c)
			}
		}
		if call.Merge && !sharded || call.PlainRead != nil {
			open[kind] = c
			for n < min(len(ops), maxMerged-len(c.ops)) && kindOf(ops[n]) == kind {
				n++
			}
		}
		c.ops = append(c.ops, ops[:n]...)
		ops = ops[n:]
	}
	x.todo = append(x.todo, last...)
}

// The four steps of a command. Each has a version in run.go and one in glance.go.

func (x *exchange) prepare(c *command, total int) {
	if c.call.PlainRead != nil {
		x.prepareGlance(c, total)
	} else {
		x.prepareScript(c, total)
	}
}

func (x *exchange) queue(ctx context.Context, pipe redis.Pipeliner, c *command) {
	if c.glance != nil {
		x.queueGlance(ctx, pipe, c)
	} else {
		queueScript(ctx, pipe, c)
	}
}

// review sets c's error, given that of its pipeline, which may be another command's.
func (l *Executor) review(c *command, err error) {
	if c.glance != nil {
		c.err = l.glanceError(c.glance, err)
	} else {
		l.reviewScript(c, err)
	}
}

// deliver gives c's ops their results, and returns the error of c as a whole.
func (c *command) deliver() error {
	if isTimeout(c.err) {
		c.err = ErrTimeout
	}
	if c.glance != nil {
		return c.deliverGlance()
	}
	return c.deliverScript()
}
