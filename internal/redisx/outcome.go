package redisx

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
)

// An outcome is what an exchange owes its ops. Both its sender and the lane's watch may conclude
// it.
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

// conclude gives the open commands' ops their results, and leaves it to its first caller to end
// them.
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
	o.firstErr = cmp.Or(o.firstErr, err)
	if o.outage == nil && IsOutage(err) && !errors.Is(err, errFewReplies) {
		o.outage = err
	}
}
