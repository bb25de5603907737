package lock_test

import (
	"context"
	"slices"
	"testing"
	"time"

	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// A lockPair is two locks of one kind. Multi takes a before b.
type lockPair struct {
	a, b *subject
	node *node // This node runs the Multi.
}

func newLockPair(t *testing.T, r *Redis, kind string) lockPair {
	p := lockPair{newSubject(t, r, kind), newSubject(t, r, kind), newNode(t, r, lock.Options{})}
	p.b.name = p.a.name + "b"
	return p
}

func (p lockPair) multi() *lock.Mutex {
	return lock.Multi(exclusiveKinds[p.b.kind](p.node, p.b.name), exclusiveKinds[p.a.kind](p.node, p.a.name))
}

func TestMultiBacksOffForOneWhoLocksInAnotherOrder(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		for _, kind := range []string{"simple", "reentrant", "fenced", "fair", "write"} {
			t.Run(kind, func(t *testing.T) {
				t.Parallel()
				p := newLockPair(t, r, kind)
				b := take(t, p.b.mutex())
				multi := p.multi().LockAsync(ctx)
				Eventually(t, "the Multi has a", p.a.exists)
				a := take(t, p.a.mutex())

				// Now the Multi gets b and not a, and must back off again.
				triesA := p.node.net.Capture(func(args []string) bool {
					return operation("acquire")(args) && slices.Contains(args, p.a.name)
				})
				Must(t, b.Unlock(ctx))
				Receive(t, triesA.Reached())
				Must(t, take(t, p.b.mutex()).Unlock(ctx))
				Must(t, a.Unlock(ctx))
				lease := acquired(t, multi)
				Equal(t, "it has both", p.a.exists() && p.b.exists(), true)
				Must(t, lease.Unlock(ctx))
				Equal(t, "it has either", p.a.exists() || p.b.exists(), false)
			})
		}
	})
}

func TestMultiWakesJavaAsItBacksOff(t *testing.T) {
	t.Parallel()
	p := newLockPair(t, Real(t), "reentrant")
	p.b.javaHolds(javaOwner, 1)
	received := p.a.javaListens(p.a.channel())
	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	multi := p.multi().LockAsync(waiting)
	received("0")
	Equal(t, "a is held while the Multi waits for b", p.a.exists(), false)
	giveUp()
	is(t, Receive(t, multi).Err, lock.ErrNotAcquired, context.Canceled)
}

func TestMultiWaitsOutItsFullWait(t *testing.T) {
	t.Parallel()
	const wait = 2 * time.Second
	p := newLockPair(t, Real(t), "reentrant")
	p.b.javaHolds(javaOwner, 1)
	began := time.Now()
	_, err := p.multi().Lock(ctx, lock.Wait(wait))
	is(t, err, lock.ErrNotAcquired)
	Equal(t, "it gave up early", time.Since(began) < wait, false)
	Equal(t, "a is held", p.a.exists(), false)
}

// Each server has its own counter, so a token from the other one would not rise.
func TestMultiGivesTheSameServersTokenAfterBackingOff(t *testing.T) {
	t.Parallel()
	first := newSubject(t, Real(t), "fenced")
	second := newSubject(t, Real(t), "fenced")
	second.name = first.name
	Must(t, first.admin.Set(ctx, first.key("redisson_lock_token"), 1000, 0).Err())
	holder := take(t, second.mutex())
	backsOff := first.javaListens(first.channel())
	multi := lock.Multi(first.mutex(), second.mutex()).LockAsync(ctx)
	backsOff("0")
	Must(t, holder.Unlock(ctx))
	token, _ := lock.Token(acquired(t, multi).Context(), first.name)
	Equal(t, "the token is the first server's", token > 1000, true)
}

func TestMultiKeepsItsPositionInAQueueThatMoves(t *testing.T) {
	t.Parallel()
	const waiters, hold = 4, 500 * time.Millisecond
	r := Real(t)
	for _, kind := range []string{"fair", "reentrant"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			// A stall of the machine can make one attempt back off. Together the holds outlast the
			// Multi's first limit, so one that ignores the queue's progress backs off every time.
			Eventually(t, "the Multi has kept a while it waited for b", func() bool {
				p := newLockPair(t, r, kind)
				b := exclusiveKinds[kind](p.node, p.b.name)
				holder := take(t, b)
				for range waiters {
					go func() {
						_ = b.Do(ctx, func(context.Context) error {
							time.Sleep(hold)
							return nil
						})
					}()
				}
				Eventually(t, "they wait", func() bool { return p.node.Stats().Waiting == waiters })
				if kind == "fair" {
					p.b.awaitQueue(waiters)
				}
				releasesOfA := p.node.net.Count(func(args []string) bool {
					return operation("release")(args) && slices.Contains(args, p.a.name)
				})
				multi := p.multi().LockAsync(ctx)
				Eventually(t, "the Multi has a", p.a.exists)
				Must(t, holder.Unlock(ctx))
				acquired(t, multi)
				return releasesOfA.Commands.Load() == 0
			})
		})
	}
}
