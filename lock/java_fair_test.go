package lock_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

const (
	// javaLockWait is the wait that Redisson assumes for lock(): its fairLockWaitTimeout.
	javaLockWait = 5 * time.Minute

	secondJava = "1c8f2d2f-7b64-4a1f-8e1c-3a7d8b2eaf22:58"
	thirdJava  = "2d903e30-8c75-4b20-9f2d-4b8e9c3fb033:59"
)

func (s *subject) deadlines() string { return s.key("redisson_lock_timeout") }

// javaJoins queues a waiter as Redisson does. Its deadline is its wait, added to the last waiter's
// deadline or else to the end of the holder's lease.
func (s *subject) javaJoins(owner string, wait time.Duration) {
	queue := s.key("redisson_lock_queue")
	join := func(tx *redis.Tx) error {
		base, err := tx.ZScore(ctx, s.deadlines(), tx.LIndex(ctx, queue, -1).Val()).Result()
		if errors.Is(err, redis.Nil) {
			base = float64(time.Now().Add(s.left()).UnixMilli())
		}
		_, err = tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
			pipe.ZAdd(ctx, s.deadlines(), redis.Z{Member: owner, Score: base + float64(wait.Milliseconds())})
			pipe.RPush(ctx, queue, owner)
			return nil
		})
		return err
	}
	Eventually(s.t, "Java has joined", func() bool { return s.admin.Watch(ctx, join, queue, s.deadlines()) == nil })
}

// javaGivesUp removes the head of the queue as Redisson does, which lowers the other deadlines by
// its wait.
func (s *subject) javaGivesUp(wait time.Duration) {
	waiters := s.queue()
	leave := s.admin.TxPipeline()
	for _, waiter := range waiters[1:] {
		leave.ZIncrBy(ctx, s.deadlines(), -float64(wait.Milliseconds()), waiter)
	}
	leave.ZRem(ctx, s.deadlines(), waiters[0])
	leave.LPop(ctx, s.key("redisson_lock_queue"))
	_, err := leave.Exec(ctx)
	Must(s.t, err)
}

// timePassesFor brings a Java waiter's deadline closer, as time would.
func (s *subject) timePassesFor(owner string, d time.Duration) {
	Must(s.t, s.admin.ZIncrBy(ctx, s.deadlines(), -float64(d.Milliseconds()), owner).Err())
}

func (s *subject) deadlineOf(owner string) time.Time {
	return time.UnixMilli(int64(s.admin.ZScore(ctx, s.deadlines(), owner).Val()))
}

// awaitDeadline returns once owner's deadline is want, to within the time that a test may take.
func (s *subject) awaitDeadline(owner string, want time.Time) {
	s.t.Helper()
	Eventually(s.t, "the deadline is what it would be among Java waiters alone", func() bool {
		return s.deadlineOf(owner).Sub(want).Abs() < 30*time.Second
	})
}

func TestDroppedJavaWaiterIsWoken(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		s := newSubject(t, r, "fair")
		holder := take(t, s.mutex(), lock.FixedLease(15*time.Minute))
		_, waiters := s.queueGo(1)
		s.javaQueues(javaOwner, javaLockWait)
		received := s.javaListens(s.channel() + ":" + javaOwner)
		s.timePassesFor(javaOwner, 315*time.Second)
		Must(t, holder.Unlock(ctx))
		s.serves(waiters)
		received("0")
		Equal(t, "waiters left", len(s.queue()), 0)
	})
}

// Java drops an overdue waiter without waking it, so one that sleeps out a long lease must not be
// overdue.
func TestJavaWaiterBehindGoOutlastsTheHoldersLease(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		for _, goLeaves := range []string{"never", "gives up", "is served"} {
			s := newSubject(t, r, "fair")
			holder := take(t, s.mutex(), lock.FixedLease(15*time.Minute))
			n, m := s.node(lock.Options{})
			waiting, giveUp := context.WithCancel(ctx)
			t.Cleanup(giveUp)
			m.LockAsync(waiting)
			s.awaitQueue(1)
			if goLeaves != "never" { // The Go waiter leaves before its next try.
				Receive(t, n.net.HoldReply(operation("acquire")).Reached())
			}
			s.javaJoins(javaOwner, javaLockWait)
			switch goLeaves {
			case "gives up":
				giveUp()
			case "is served":
				Must(t, holder.Unlock(ctx))
			}
			s.awaitDeadline(javaOwner, time.Now().Add(15*time.Minute+javaLockWait))
		}
	})
}

func TestDeadJavaWaiterBehindGoBlocksNoLongerThanAmongJava(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		const wait = 10 * time.Second
		s := newSubject(t, r, "fair")
		holder := take(t, s.mutex())
		s.javaJoins(javaOwner, wait)
		_, waiters := s.queueGo(2)
		s.javaJoins(secondJava, wait)
		s.javaJoins(thirdJava, 2*time.Minute)
		first := s.deadlineOf(javaOwner)
		s.awaitDeadline(secondJava, first.Add(wait))
		s.awaitDeadline(thirdJava, first.Add(wait+2*time.Minute))

		corrected := s.deadlineOf(thirdJava)
		_, last := s.queueGo(1)
		Equal(t, "it is corrected only once", s.deadlineOf(thirdJava), corrected)

		s.javaGivesUp(wait)
		Must(t, holder.Unlock(ctx))
		s.serves(waiters)
		s.timePassesFor(secondJava, time.Minute)
		s.timePassesFor(thirdJava, 3*time.Minute)
		s.serves(last)
	})
}

// Later Java waiters build on a tryLock's deadline, and Java drops them unwoken if that is too
// early.
func TestTimedJavaWaiterBehindGoCountsFromTheEndOfTheLease(t *testing.T) {
	t.Parallel()
	const lease, wait = 15 * time.Minute, time.Minute
	s := newSubject(t, Real(t), "fair")
	take(t, s.mutex(), lock.FixedLease(lease))
	s.queueGo(1)
	s.javaJoins(javaOwner, wait)
	s.queueGo(1)
	s.awaitDeadline(javaOwner, time.Now().Add(lease+wait))
}

func TestForceUnlockDropsDeadJavaWaiters(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "fair")
	take(t, s.mutex())
	for _, owner := range []string{javaOwner, secondJava, thirdJava} {
		s.javaJoins(owner, javaLockWait)
	}
	_, waiters := s.queueGo(1)
	live := []string{secondJava, s.queue()[3]}
	received := s.javaListens(s.channel() + ":" + secondJava)
	held, err := s.mutex().ForceUnlock(ctx)
	Must(t, err)
	Equal(t, "held", held, true)
	received("0")
	Equal(t, "the live ones keep their order", slices.Equal(s.queue(), live), true)

	// The head is still subscribed, as after the loss of its machine, and leaves the free lock
	// untaken.
	held, err = s.mutex().ForceUnlock(ctx)
	Must(t, err)
	Equal(t, "held", held, false)
	s.serves(waiters)
}
