package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
)

// An outcome is what an exchange owes its ops. Both its sender and the lane's watch may conclude it.
type outcome struct {
	ending    sync.Mutex
	open      []*command // whose ops have not ended
	concluded bool

	// Fixed once it is concluded.
	firstErr error
	outage   error // the first error that shows one
}

func isTimeout(err error) bool {
	return err != nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded))
}

// endAnswered ends the ops of the commands that are not sent again.
func (o *outcome) endAnswered() {
	o.ending.Lock()
	defer o.ending.Unlock()
	if o.concluded {
		return
	}
	var open []*command
	for _, c := range o.open {
		if c.again {
			open = append(open, c)
		} else {
			o.noteLocked(c.deliver())
			endOps(c.ops)
		}
	}
	o.open = open
}

// conclude gives the open commands' ops their results, and leaves it to its first caller to end them.
func (o *outcome) conclude(timedOut bool) (open []*command, first bool) {
	o.ending.Lock()
	defer o.ending.Unlock()
	if o.concluded {
		return nil, false
	}
	o.concluded = true
	for _, c := range o.open {
		if timedOut { // the rest of c is still its sender's
			failOps(c.ops, ErrTimeout)
			o.noteLocked(ErrTimeout)
		} else {
			o.noteLocked(c.deliver())
		}
	}
	return o.open, true
}

func (o *outcome) noteLocked(err error) {
	if o.firstErr = cmp.Or(o.firstErr, err); o.outage == nil && IsOutage(err) && !errors.Is(err, errFewReplies) {
		o.outage = err
	}
}

var errFewReplies = errors.New("too few replies")

// deliver gives c's ops their results, and returns the error of c as a whole.
func (c *command) deliver() error {
	if c.result == nil && c.glance == nil && c.err == nil || isTimeout(c.err) {
		c.err = ErrTimeout
	}
	if c.glance != nil {
		return c.deliverGlance()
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
		op.Reply, op.Shared, op.Err, op.Unreplicated = replies[i], shared, nil, c.unreplicated
		if err, failed := op.Reply.(error); failed {
			op.Reply, op.Err = nil, err
		}
	}
	return nil
}
