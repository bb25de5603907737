package lock_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

func (s *subject) queue() []string {
	return s.admin.LRange(ctx, s.key("redisson_lock_queue"), 0, -1).Val()
}

// javaQueues adds a waiter as Redisson does. The waiter counts as dead after wait.
func (s *subject) javaQueues(owner string, wait time.Duration) {
	s.admin.RPush(ctx, s.key("redisson_lock_queue"), owner)
	s.admin.ZAdd(ctx, s.key("redisson_lock_timeout"), redis.Z{Member: owner, Score: float64(time.Now().Add(wait).UnixMilli())})
}

// queueGo adds waiters that are each on a Client of their own.
func (s *subject) queueGo(count int) (nodes []*node, waiters []<-chan lock.Result) {
	for range count {
		before := len(s.queue())
		n, m := s.node(lock.Options{})
		nodes = append(nodes, n)
		waiters = append(waiters, m.LockAsync(ctx))
		s.awaitQueue(int64(before + 1))
	}
	return nodes, waiters
}

func (s *subject) serves(waiters []<-chan lock.Result) {
	s.t.Helper()
	for _, waiter := range waiters {
		Must(s.t, acquired(s.t, waiter).Unlock(ctx))
	}
}

func TestGoDeadlinesCoverALongJavaWait(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "fair")
	take(t, s.mutex())
	ends := time.Now().Add(time.Hour).UnixMilli()
	s.javaQueues(javaOwner, time.Hour)
	nodes, _ := s.queueGo(2)
	tries := nodes[1].net.Count(operation("acquire"))
	Eventually(t, "it has tried again", func() bool { return tries.Commands.Load() > 2 })
	for _, owner := range s.queue()[1:] {
		Equal(t, "its deadline does not shrink", s.admin.ZScore(ctx, s.key("redisson_lock_timeout"), owner).Val() >= float64(ends), true)
	}
}

func TestDroppedWaitersKeepTheirOrder(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		for name, dropped := range map[string][]string{
			"by Java":       {"redisson_lock_queue", "redisson_lock_timeout"},
			"after a stall": {"redisson_lock_queue", "redisson_lock_timeout", "corral_lock_alive"},
		} {
			s := newSubject(t, r, "fair")
			lease := take(t, s.mutex())
			nodes, waiters := s.queueGo(4)
			order := s.queue()
			var gates []*faultnet.Rule
			for _, n := range nodes {
				gates = append(gates, n.net.HoldRequest(operation("acquire")))
			}
			for _, gate := range gates {
				Receive(t, gate.Reached())
			}
			var keys []string
			for _, prefix := range dropped {
				keys = append(keys, s.key(prefix))
			}
			s.admin.Del(ctx, keys...)
			for _, i := range []int{2, 0, 3, 1} {
				gates[i].Release()
				Eventually(t, "it is back", func() bool { return slices.Contains(s.queue(), order[i]) })
				Equal(t, name+": the first is back with any other", len(dropped) == 3 || s.queue()[0] == order[0], true)
			}
			Equal(t, name+": in order", slices.Equal(s.queue(), order), true)
			Must(t, lease.Unlock(ctx))
			s.serves(waiters)
		}
	})
}

func TestWhoeverDropsAHeadWakesTheNext(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		s := newSubject(t, r, "fair")
		received := s.javaListens(s.channel() + ":" + javaOwner)
		s.javaQueues("dead:1", -time.Second)
		s.javaQueues(javaOwner, time.Hour)
		s.mutex().LockAsync(ctx)
		received("0")
	})
}

func TestNewHeadListensForJava(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "fair")
	s.javaHolds(javaOwner, 1)
	waiting, giveUp := context.WithCancel(ctx)
	s.mutex().LockAsync(waiting)
	s.awaitQueue(1)
	s.queueGo(1)
	next := s.queue()[1]
	received := s.javaListens(s.channel() + ":" + next[:len(next)-len(":1")])
	giveUp()
	received(next + " 0")
	s.awaitListeners(s.channel() + ":" + next)
}

func TestATryCostsTheSameInAnyQueue(t *testing.T) {
	t.Parallel()
	const waiters = 200
	s := newSubject(t, Real(t), "fair")
	take(t, s.mutex())
	s.javaQueues(javaOwner, time.Hour)
	n, m := s.node(lock.Options{})
	tries := n.net.Count(operation("acquire"))
	commands := s.commandsDuring(func() {
		for range waiters {
			m.LockAsync(ctx)
		}
		Eventually(t, "all have tried a few times", func() bool { return tries.Commands.Load() >= 4*waiters })
	})
	each := commands / int(tries.Commands.Load())
	t.Logf("%d commands a try", each)
	Equal(t, "30 commands a try at most", each <= 30, true)
}

func TestQueueKeysExpireButNotUnderJava(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "fair")
	s.javaHolds("other", 1)
	waiting, giveUp := context.WithCancel(ctx)
	s.mutex().LockAsync(waiting)
	s.awaitQueue(1)
	keys := s.admin.Keys(ctx, "*"+s.name+"*").Val()
	Equal(t, "keys", len(keys), 5)
	for _, key := range keys {
		Equal(t, key+" expires, but not before a Java waiter who comes later", s.admin.PTTL(ctx, key).Val() > 30*time.Minute, true)
	}

	lives := func() time.Duration {
		return min(s.admin.PTTL(ctx, s.key("redisson_lock_queue")).Val(), s.admin.PTTL(ctx, s.key("redisson_lock_timeout")).Val())
	}
	s.javaQueues(javaOwner, 24*time.Hour)
	Eventually(t, "the keys outlast Java's wait", func() bool { return lives() > 24*time.Hour })
	giveUp()
	s.awaitQueue(1)
	for _, kind := range []string{"redisson_lock_queue", "redisson_lock_timeout"} {
		Equal(t, kind+" with Java alone, as Java has it", s.admin.PTTL(ctx, s.key(kind)).Val(), -1)
	}
}
