package lock_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// queueUp starts a Lock, and returns once it is in the local queue. Lock first calls its context's
// Done method only after it has joined the queue.
func queueUp(t *testing.T, m *lock.Mutex) <-chan lock.Result {
	c := &watchedContext{Context: ctx, doneCalled: make(chan struct{}, 1)}
	result := m.LockAsync(c)
	Receive(t, c.doneCalled)
	return result
}

type watchedContext struct {
	context.Context
	doneCalled chan struct{}
}

func (c *watchedContext) Done() <-chan struct{} {
	select {
	case c.doneCalled <- struct{}{}:
	default:
	}
	return nil
}

func TestGoroutinesQueueLocallyInOrder(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "reentrant")
	lease := take(t, s.mutex())
	n, m := s.node(lock.Options{})
	var ownerCount atomic.Int64
	owners := make(map[string]bool)
	n.net.Count(func(args []string) bool {
		if operation("acquire")(args) {
			owners[args[len(args)-2]] = true
			ownerCount.Store(int64(len(owners)))
		}
		return false
	})
	var waiters []<-chan lock.Result
	for range 20 {
		waiters = append(waiters, queueUp(t, m))
	}
	Eventually(t, "the first sends a try", func() bool { return ownerCount.Load() > 0 })
	Equal(t, "owners that sent tries", ownerCount.Load(), 1)
	for _, waiter := range waiters {
		Must(t, lease.Unlock(ctx))
		lease = acquired(t, waiter)
	}
}

func TestRelockerDoesNotStarveOthers(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		s := newSubject(t, r, "reentrant")
		greedy, other := s.mutex(), s.mutex()
		lease := take(t, greedy)
		turn := Go(func() error { return other.Do(ctx, func(context.Context) error { return nil }) })
		for deadline := time.Now().Add(30 * time.Second); len(turn) == 0 && time.Now().Before(deadline); {
			time.Sleep(20 * time.Millisecond) // This is the work under the lock.
			Must(t, lease.Unlock(ctx))
			var err error
			lease, err = greedy.Lock(ctx)
			Must(t, err)
		}
		Must(t, Receive(t, turn))
	})
}

func TestRelockerPausesOnlyWhileOthersListen(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "reentrant")
	n, m := s.node(lock.Options{})
	waitsAfterRelock := func() uint64 {
		Must(t, m.Do(ctx, func(context.Context) error { return nil }))
		return n.Stats().Waits
	}
	Equal(t, "pauses with nobody else", waitsAfterRelock()+waitsAfterRelock(), 0)
	s.javaListens(s.channel())
	Eventually(t, "it lets the listener go first", func() bool { return waitsAfterRelock() > 0 })
}

func (s *subject) awaitQueue(length int64) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprint("the queue has ", length), func() bool {
		return s.admin.LLen(ctx, "redisson_lock_queue:{"+s.name+"}").Val() == length
	})
}

func TestFairQueue(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		s := newSubject(t, r, "fair")
		lease := take(t, s.mutex())
		dead, m := s.node(lock.Options{})
		m.LockAsync(ctx)
		s.awaitQueue(1)
		dead.net.Reset(faultnet.All)

		leaving, leave := context.WithCancel(ctx)
		left := s.mutex().LockAsync(leaving)
		s.awaitQueue(2)
		var waiters []<-chan lock.Result
		for i := range int64(3) {
			waiters = append(waiters, s.mutex().LockAsync(ctx))
			s.awaitQueue(3 + i)
		}
		leave()
		is(t, Receive(t, left).Err, context.Canceled)

		s.awaitQueue(3) // The dead waiter is dropped after its allowance, but the live ones stay.
		for _, waiter := range waiters {
			Must(t, lease.Unlock(ctx))
			busy(t, ctx, s.mutex())
			lease = acquired(t, waiter)
		}
	})
}

func TestTenThousandNames(t *testing.T) {
	const names = 10_000
	r := Real(t)
	admin := r.Client(t)
	holder, err := lock.NewClient(r.Client(t), lock.Options{Timeout: time.Minute, Lease: 15 * time.Second})
	Must(t, err)
	defer holder.Close()
	waiter, err := lock.NewClient(r.Client(t), lock.Options{Timeout: time.Minute})
	Must(t, err)
	defer waiter.Close()

	var held, waiting []<-chan lock.Result
	var leases []*lock.Lease
	for i := range names {
		held = append(held, holder.Reentrant(fmt.Sprint(i)).LockAsync(ctx))
	}
	for _, result := range held {
		leases = append(leases, acquired(t, result))
	}
	admin.ConfigResetStat(ctx)
	calls := func(command string) (n int) {
		_, stat, _ := strings.Cut(admin.Info(ctx, "commandstats").Val(), "cmdstat_"+command+":")
		_, _ = fmt.Sscanf(stat, "calls=%d", &n)
		return n
	}
	Eventually(t, "all are renewed", func() bool { return calls("pexpire") >= names })
	Equal(t, "renewed in batches", calls("evalsha")+calls("eval") < names/10, true)

	for i := range names {
		waiting = append(waiting, waiter.Reentrant(fmt.Sprint(i)).LockAsync(ctx))
	}
	Eventually(t, "all listen", func() bool { return strings.Contains(admin.ClientList(ctx).Val(), " sub=10000 ") })
	Equal(t, "few connections", strings.Count(admin.ClientList(ctx).Val(), "\n") < 30, true)
	for _, lease := range leases {
		go lease.Unlock(ctx) //nolint:errcheck // The waiters below show that it worked.
	}
	for _, result := range waiting {
		acquired(t, result)
	}
}

func TestUserWithoutChannels(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t, "user app on >secret ~* resetchannels +@all"), "")
	n := newNode(t, s.redis, lock.Options{}, func(o *redis.UniversalOptions) {
		o.Username = "app"
		o.Password = "secret"
	})
	lease := take(t, newNode(t, s.redis, lock.Options{}).Reentrant(s.name))
	waiter := n.Reentrant(s.name).LockAsync(ctx)
	Eventually(t, "it says what to fix", func() bool { return n.log.Count("allchannels") == 1 })
	Must(t, lease.Unlock(ctx))
	Must(t, acquired(t, waiter).Unlock(ctx))
}

func TestLockWaitsForAReplica(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) *Redis{"replicated": Replicated, "cluster": Cluster} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSubject(t, start(t), "reentrant")
			_, longWait := s.node(lock.Options{ReplicaWait: 10 * time.Second})
			Must(t, take(t, longWait).Unlock(ctx))

			primary, err := s.redis.Primary(s.name)
			Must(t, err)
			for _, server := range s.redis.Servers {
				if strings.HasSuffix(primary.Addr, ":"+server.Info(ctx, "master_port")) {
					Must(t, server.Pause())
				}
			}
			_, shortWait := s.node(lock.Options{ReplicaWait: 20 * time.Millisecond})
			_, err = shortWait.TryLock(ctx)
			is(t, err, lock.ErrUnavailable)
			Eventually(t, "the acquisition is undone", func() bool { return primary.Admin.Exists(ctx, s.name).Val() == 0 })
			_, noWait := s.node(lock.Options{ReplicaWait: -1})
			take(t, noWait)
		})
	}
}

func TestFailoverAndMigration(t *testing.T) {
	t.Parallel()
	moves := map[string]func(*Redis, string) error{
		"sentinel":  (*Redis).Failover,
		"cluster":   (*Redis).Failover,
		"migration": func(r *Redis, key string) error { return r.MigrateSlot(key, nil) },
	}
	for name, move := range moves {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			start := Cluster
			if name == "sentinel" {
				start = Sentinel
			}
			s := newSubject(t, start(t), "fenced")
			lease := take(t, s.mutex())
			waiter := s.mutex().LockAsync(ctx)
			Must(t, move(s.redis, s.name))
			Must(t, s.redis.AwaitHealthy())
			s.awaitListeners(s.channel())
			busy(t, ctx, s.mutex())
			_ = lease.Unlock(ctx) // After an error, the release is retried.
			token, _ := lock.Token(acquired(t, waiter).Context(), s.name)
			Equal(t, "token", token, 2)
		})
	}
}

func TestLocksWorkWithoutTheCommandsThatAreOnlyTried(t *testing.T) {
	t.Parallel()
	r := Real(t, "user app on >secret ~* allchannels +@all -zrange -linsert -persist -pubsub").
		With(func(o *redis.UniversalOptions) {
			o.Username = "app"
			o.Password = "secret"
		})
	s := newSubject(t, r, "fair")
	lease := take(t, s.mutex())
	_, waiters := s.queueGo(3)
	Must(t, lease.Unlock(ctx))
	s.serves(waiters)

	s = newSubject(t, r, "write")
	n, write := s.node(lock.Options{})
	for _, reader := range []*lock.Lease{take(t, n.read(s.name)), take(t, n.read(s.name))} {
		busy(t, ctx, write)
		Must(t, reader.Unlock(ctx))
	}
	Equal(t, "held", s.exists(), false)
}
