package lock

import (
	"errors"
	"strconv"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
)

const (
	retryPause = 100 * time.Millisecond
	// undoWait is how long a Lock that fails waits to see its claim undone.
	undoWait = 100 * time.Millisecond
	// notHeld is NOT_HELD in common.lua.
	notHeld = -2
)

// A claim is one acquisition of a member, from its first try to its release.
type claim struct {
	*member
	owner string
	keys  []string
	life  time.Duration // the longest that the lock can last without a renewal
}

func (m *member) newClaim() claim {
	owner := m.client.newOwner() + m.kind.suffix
	keys := append(make([]string, 0, 3), m.name, "corral_lock_done:"+m.tag+":"+owner)
	if m.kind.keys != nil {
		keys = append(keys, m.kind.keys(m.tag, owner)...)
	}
	return claim{member: m, owner: owner, keys: keys}
}

func (cl claim) calls() *calls { return cl.client.calls[cl.kind] }

func (cl claim) acquireOp(extra string) *link.Op {
	args := append(make([]any, 0, 3), cl.owner, millis(cl.life))
	if extra != "" {
		args = append(args, extra)
	}
	return &link.Op{Call: &cl.calls().acquire, Keys: cl.keys, Args: args}
}

// grantOf reads the reply to an acquire. n is the fencing token or, if the lock is
// taken, the milliseconds until it may be free.
func grantOf(op *link.Op) (granted bool, n int64) {
	token, granted := op.Reply.(string)
	if n, _ = op.Reply.(int64); granted {
		n, _ = strconv.ParseInt(token, 10, 64)
	}
	return granted, n
}

// op prepares any other operation.
func (cl claim) op(call *link.Call, keep time.Duration) *link.Op {
	c := cl.client
	latchLife := max(4*c.opts.Timeout, 10*time.Second) // longer than a command can be on its way
	args := append(make([]any, 0, 5), cl.owner, millis(keep), millis(latchLife), cl.channel)
	if c.link.Sharded() {
		args = append(args, true)
	}
	return &link.Op{Call: call, Keys: cl.keys, Args: args}
}

// heldOf reads the reply to an op.
func heldOf(op *link.Op) (held bool, n int64) {
	n, ok := op.Reply.(int64)
	return ok && n != notHeld, n
}

// release ends cl in Redis, and reports whether it held the lock. If Redis does not
// answer, that goes on in the background, for as long as the lock could last.
func (cl claim) release(keep time.Duration) (held bool, err error) {
	keepUntil := mono.Now().Add(keep)
	if held, err = cl.tryRelease(keep); errors.Is(err, ErrUnavailable) {
		cl.client.crew.Go(func() { cl.keepReleasing(keepUntil) })
	}
	return held, err
}

func (cl claim) keepReleasing(keepUntil mono.Time) {
	c := cl.client
	for giveUp := mono.Now().Add(cl.life); ; {
		select {
		case <-c.crew.Ctx.Done():
			return
		case <-time.After(retryPause):
		}
		_, err := cl.tryRelease(keepUntil.Sub(mono.Now()))
		if errors.Is(err, ErrUnavailable) && mono.Now() < giveUp {
			continue
		}
		if err != nil {
			c.onError(err)
		}
		return
	}
}

func (cl claim) tryRelease(keep time.Duration) (held bool, err error) {
	c := cl.client
	op := cl.op(&cl.calls().release, keep)
	heard := c.beforeRelease(cl.member)
	sent := mono.Now()
	if c.link.Do(op); op.Err != nil {
		return false, explain(cl.name, op.Err)
	}
	held, told := heldOf(op)
	if held {
		c.afterRelease(cl.member, heard, told, mono.Now().Sub(sent))
	}
	return held, nil
}

// undo gives back whatever a failed acquisition may have got: the lock, or a place
// in its queue. The latch stops a try that is still on its way. The caller has
// entered the Client.
func (cl claim) undo() {
	undone := make(chan struct{})
	cl.client.crew.Fork(func() {
		defer close(undone)
		_, _ = cl.release(0)
	})
	select {
	case <-undone:
	case <-time.After(undoWait):
	}
}
