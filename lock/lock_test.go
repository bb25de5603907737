package lock_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

func TestExclusion(t *testing.T) {
	eachKind(t, func(t *testing.T, s *subject) {
		var inside, overlaps, acquisitions atomic.Int64
		var all sync.WaitGroup
		for range 3 {
			m := s.mutex()
			for range 12 {
				all.Go(func() {
					_ = m.Do(ctx, func(context.Context) error {
						if inside.Add(1) > 1 {
							overlaps.Add(1)
						}
						acquisitions.Add(1)
						defer inside.Add(-1)
						return s.admin.Exists(ctx, s.name).Err()
					})
				})
			}
		}
		all.Wait()
		Equal(t, "acquisitions", acquisitions.Load(), 36)
		Equal(t, "overlaps", overlaps.Load(), 0)
		Equal(t, "left in Redis", s.exists(), false)
	})
}

func TestLifeOfALease(t *testing.T) {
	type key struct{}
	eachKind(t, func(t *testing.T, s *subject) {
		n, m := s.node(lock.Options{})
		other := s.mutex()
		waitCtx, cancel := context.WithCancel(context.WithValue(ctx, key{}, 1))
		lease, err := m.Lock(waitCtx)
		Must(t, err)
		cancel()
		Must(t, lease.Context().Err())
		Equal(t, "value", lease.Context().Value(key{}), any(1))

		busy(t, ctx, m)
		_, err = other.Lock(ctx, lock.Wait(20*time.Millisecond))
		Equal(t, "a wait that ends has an error", err != nil, true)
		ran, err := other.TryDo(ctx, nil)
		Equal(t, "TryDo", fmt.Sprint(ran, err), "false <nil>")
		held, left, err := other.Held(ctx)
		Must(t, err)
		Equal(t, "held", held && left > 0 && left <= 30*time.Second, true)

		waiter := other.LockAsync(ctx)
		Must(t, lease.Unlock(waitCtx))
		is(t, lease.Context().Err(), context.Canceled)
		next := acquired(t, waiter)
		is(t, lease.Unlock(ctx), lock.ErrNotHeld)
		Must(t, next.Unlock(ctx))
		stats := n.Stats()
		Equal(t, "stats", [3]uint64{stats.Acquired, stats.NotAcquired, uint64(stats.Held)}, [3]uint64{1, 1, 0})
	})
}

func TestReentry(t *testing.T) {
	eachKind(t, func(t *testing.T, s *subject) {
		m := s.mutex()
		outer := take(t, m)
		if s.kind == "simple" {
			busy(t, outer.Context(), m)
			return
		}
		inner, err := m.TryLock(outer.Context())
		Must(t, err)
		busy(t, outer.Context(), m)
		sibling := m.LockAsync(outer.Context())
		Must(t, inner.Unlock(ctx))
		inner = acquired(t, sibling)

		Must(t, outer.Unlock(ctx))
		busy(t, context.WithoutCancel(outer.Context()), m)
		Must(t, inner.Context().Err())
		Must(t, inner.Unlock(ctx))
		Equal(t, "left in Redis", s.exists(), false)
	})
}

func TestWatchdogRidesOutAFailedRenewal(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		n := newNode(t, r, lock.Options{Lease: 3 * time.Second})
		var leases []*lock.Lease
		for _, mutex := range exclusiveKinds {
			leases = append(leases, take(t, mutex(n, newSubject(t, r, "").name)))
		}
		leases = append(leases, take(t, n.read(newSubject(t, r, "").name)))
		Receive(t, n.net.HoldRequest(faultnet.Script("renew_locks")).Reached())
		time.Sleep(3 * time.Second) // This is a full lease.
		for _, lease := range leases {
			Must(t, lease.Unlock(ctx))
		}
	})
}

// This test checks promise 8 of docs/promises.md.
func TestHolderLearnsOfItsLossFirst(t *testing.T) {
	eachKind(t, func(t *testing.T, s *subject) {
		n, m := s.node(lock.Options{Lease: 2 * time.Second})
		lease := take(t, m)
		n.net.Cut(faultnet.All)
		next := take(t, s.mutex())
		is(t, context.Cause(lease.Context()), lock.ErrLost)
		n.net.Heal()
		is(t, lease.Unlock(ctx), lock.ErrNotHeld, lock.ErrLost)
		Must(t, next.Unlock(ctx))
	})
}

func TestForceUnlockEndsDo(t *testing.T) {
	eachKind(t, func(t *testing.T, s *subject) {
		_, m := s.node(lock.Options{Lease: time.Second})
		is(t, m.Do(ctx, func(ctx context.Context) error {
			was, err := s.mutex().ForceUnlock(context.Background())
			Equal(t, "forced", fmt.Sprint(was, err), "true <nil>")
			Receive(t, ctx.Done())
			return nil
		}), lock.ErrLost)
		was, err := m.ForceUnlock(ctx)
		Equal(t, "forced again", fmt.Sprint(was, err), "false <nil>")
	})
}

// This test covers classic locking bugs: a lease under a second, and a release that frees another's
// lock.
func TestExpiredLeaseLeavesTheNextHolderAlone(t *testing.T) {
	eachKind(t, func(t *testing.T, s *subject) {
		first := take(t, s.mutex(), lock.FixedLease(300*time.Millisecond))
		next := take(t, s.mutex())
		is(t, context.Cause(first.Context()), lock.ErrLost)
		is(t, first.Unlock(ctx), lock.ErrNotHeld)
		Equal(t, "still held", s.exists(), true)
		Must(t, next.Unlock(ctx))
	})
}

func TestHoldAtLeast(t *testing.T) {
	eachKind(t, func(t *testing.T, s *subject) {
		m := s.mutex()
		Must(t, take(t, m, lock.HoldAtLeast(time.Hour)).Unlock(ctx))
		busy(t, ctx, m)
		Equal(t, "kept for the hour", s.admin.PTTL(ctx, s.name).Val() > 59*time.Minute, true)
	})
}

func TestTokenAboveRestoresALostCounter(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "fenced")
	m := s.mutex()
	const large = 1<<53 + 1 // Lua's numbers cannot hold this exactly.
	for _, step := range []struct{ above, want int64 }{
		{0, 1}, {9, 10}, {9, 11}, {0, 12}, {-5, 13}, {large, large + 1}, {large + 2, large + 3},
	} {
		lease := take(t, m, lock.TokenAbove(step.above))
		token, _ := lock.Token(lease.Context(), s.name)
		Equal(t, "token", token, step.want)
		Must(t, lease.Unlock(ctx))
	}
	_, err := m.Lock(ctx, lock.TokenAbove(math.MaxInt64-1))
	Equal(t, "a number that leaves no room is refused", err != nil, true)
	_, err = m.Lock(take(t, m).Context(), lock.TokenAbove(2*large))
	Equal(t, "a re-entry that would need a new token is refused", err != nil, true)
}

func TestRepeatedCommands(t *testing.T) {
	eachKind(t, func(t *testing.T, s *subject) {
		n, m := s.node(lock.Options{Lease: time.Hour})
		acquire := n.net.LoseReply(operation("acquire"))
		lease := take(t, m)
		Receive(t, acquire.Reached())
		Must(t, acquire.Replay())
		release := n.net.LoseReply(operation("release"))
		Must(t, lease.Unlock(ctx))
		Receive(t, release.Reached())

		Must(t, acquire.Replay())
		Equal(t, "retaken by a late acquire", s.exists(), false)
		next := take(t, m)
		Must(t, release.Replay())
		if token, ok := lock.Token(next.Context(), s.name); ok || s.kind == "fenced" {
			Equal(t, "token", token, 2)
		}
		Must(t, next.Unlock(ctx))
	})
}

func TestCancellationInMidAcquire(t *testing.T) {
	eachKind(t, func(t *testing.T, s *subject) {
		n, m := s.node(lock.Options{Lease: time.Hour})
		for _, hold := range []func(faultnet.Match) *faultnet.Rule{n.net.HoldReply, n.net.HoldRequest} {
			gate := hold(operation("acquire"))
			ctx, cancel := context.WithCancel(ctx)
			result := m.LockAsync(ctx)
			Receive(t, gate.Reached())
			tries := n.net.Count(operation("acquire"))
			undo := n.net.Capture(operation("release"))
			cancel()
			is(t, Receive(t, result).Err, context.Canceled)
			Receive(t, undo.Reached())
			Equal(t, "tries after the cancellation", tries.Commands.Load(), 0)
			Must(t, gate.Replay())
			gate.Release()
			Must(t, take(t, m).Unlock(ctx))
		}
	})
}

func TestUnreceivedLeaseIsReleased(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "reentrant")
	n, m := s.node(lock.Options{Lease: time.Hour})
	ctx, cancel := context.WithCancel(ctx)
	result := m.LockAsync(ctx)
	Eventually(t, "it is acquired", func() bool { return n.Stats().Acquired == 1 })
	cancel()
	Eventually(t, "it is released", func() bool { return !s.exists() })
	is(t, Receive(t, result).Err, context.Canceled)
}

func TestDoUnlocksOnPanicAndFollowsItsContext(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "reentrant")
	m := s.mutex()
	func() {
		defer func() { Equal(t, "panic", recover(), any("boom")) }()
		_ = m.Do(ctx, func(context.Context) error { panic("boom") })
	}()
	Equal(t, "left in Redis", s.exists(), false)
	outer, cancel := context.WithCancel(ctx)
	is(t, m.Do(outer, func(ctx context.Context) error {
		cancel()
		Receive(t, ctx.Done())
		Equal(t, "still held", s.exists(), true)
		return ctx.Err()
	}), context.Canceled)
}

// This test covers classic locking bugs: SETNX and EXPIRE as two commands.
func TestSimpleIsOneCommandEachWay(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "simple")
	n, m := s.node(lock.Options{})
	Must(t, take(t, m).Unlock(ctx))
	sent := n.net.Count(func(args []string) bool { return strings.Contains(strings.Join(args, " "), s.name) })
	reply := n.net.HoldReply(operation("acquire"))
	result := m.LockAsync(ctx)
	Receive(t, reply.Reached())
	Equal(t, "has an expiry from the start", s.admin.PTTL(ctx, s.name).Val() > 0, true)
	reply.Release()
	Must(t, acquired(t, result).Unlock(ctx))
	Equal(t, "commands", sent.Commands.Load(), 2)

	s.admin.SetNX(ctx, s.name, "another library's token", time.Hour)
	tried := n.net.Capture(operation("acquire"))
	result = m.LockAsync(ctx)
	Receive(t, tried.Reached())
	s.admin.Del(ctx, s.name)
	acquired(t, result)
}

// This test covers classic locking bugs: a release that loops for ever on an error.
func TestOutage(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "simple")
	n, m := s.node(lock.Options{Lease: time.Hour})
	lease := take(t, m)
	n.net.Reset(faultnet.All)
	is(t, lease.Unlock(ctx), lock.ErrUnavailable)
	_, err := m.TryLock(ctx)
	is(t, err, lock.ErrUnavailable)
	waiter := m.LockAsync(ctx)
	n.net.Heal()
	acquired(t, waiter)

	short, m := s.node(lock.Options{Lease: 200 * time.Millisecond})
	short.net.Reset(faultnet.All)
	is(t, Receive(t, m.LockAsync(ctx)).Err, lock.ErrUnavailable)
}

func TestClose(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "reentrant")
	n, m := s.node(lock.Options{})
	lease, waiter := take(t, m), m.LockAsync(ctx)
	Must(t, n.Close())
	is(t, context.Cause(lease.Context()), lock.ErrClosed)
	is(t, Receive(t, waiter).Err, lock.ErrClosed)
	is(t, lease.Unlock(ctx), lock.ErrClosed)
	Equal(t, "left to expire", s.exists(), true)
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "")
	n := newNode(t, s.redis, lock.Options{})
	s.admin.RPush(ctx, s.name, "x")
	says := func(err error, want string) {
		t.Helper()
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Fatalf("got error %v, want one with %q", err, want)
		}
	}
	for _, mutex := range exclusiveKinds {
		for name, want := range map[string]string{
			"a{b": "slots", "a}b": "slots", "a{}b": "slots", "": "empty", strings.Repeat("x", 2000): "limit", s.name: "wrong type",
		} {
			says(Receive(t, mutex(n, name).LockAsync(ctx)).Err, want)
		}
	}
	says(Receive(t, n.read(s.name).LockAsync(ctx)).Err, "wrong type")
	says(Receive(t, lock.Multi().LockAsync(ctx)).Err, "no locks")
	says(Receive(t, lock.Multi(n.Simple("x"), n.Fair("x")).LockAsync(ctx)).Err, "both")
	says(Receive(t, n.Simple("x").LockAsync(ctx, lock.FixedLease(0))).Err, "FixedLease")
	_, err := lock.NewClient(nil, lock.Options{})
	says(err, "nil")
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	_, err = lock.NewClient(ring, lock.Options{})
	says(err, "Ring")
}

func TestReadWrite(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		name := newSubject(t, r, "").name
		a := newNode(t, r, lock.Options{})
		b := newNode(t, r, lock.Options{})
		readers := []*lock.Lease{take(t, a.read(name)), take(t, a.read(name)), take(t, b.read(name))}
		for _, reader := range readers {
			busy(t, reader.Context(), b.write(name))
			Must(t, reader.Unlock(ctx))
		}
		writer := take(t, a.write(name))
		busy(t, ctx, a.read(name))
		waiting := []<-chan lock.Result{b.read(name).LockAsync(ctx), b.read(name).LockAsync(ctx)}
		downgraded, err := a.read(name).TryLock(writer.Context())
		Must(t, err)
		Must(t, writer.Unlock(ctx))
		for _, lease := range []*lock.Lease{acquired(t, waiting[0]), acquired(t, waiting[1]), downgraded} {
			busy(t, ctx, b.write(name))
			Must(t, lease.Unlock(ctx))
		}
		take(t, b.write(name))
	})
}

func TestMulti(t *testing.T) {
	EachTopology(t, func(t *testing.T, r *Redis) {
		s := newSubject(t, r, "")
		n := newNode(t, r, lock.Options{})
		first, second := n.Reentrant(s.name), n.Fenced(s.name+"2")
		blocker := take(t, second)
		busy(t, ctx, lock.Multi(second, first))
		Equal(t, "a lock left held", s.exists(), false)
		Must(t, blocker.Unlock(ctx))

		var results []<-chan error
		for i := range 20 {
			m := []*lock.Mutex{lock.Multi(first, second, first), lock.Multi(second, first)}[i%2]
			results = append(results, Go(func() error { return m.Do(ctx, func(context.Context) error { return nil }) }))
		}
		for _, result := range results {
			Must(t, Receive(t, result))
		}
		token, _ := lock.Token(take(t, lock.Multi(first, second)).Context(), s.name+"2")
		Equal(t, "token", token, 22)
	})
}

func TestAcquireReplyAfterTheLeaseHasEndedFails(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "simple")
	n, m := s.node(lock.Options{})
	reply := n.net.HoldReply(operation("acquire"))
	result := m.LockAsync(ctx, lock.FixedLease(100*time.Millisecond), lock.Wait(0))
	Receive(t, reply.Reached())
	take(t, s.mutex())
	reply.Release()
	is(t, Receive(t, result).Err, lock.ErrUnavailable)
}

func TestRepeatedForceUnlockDoesNotFreeTheNextHolder(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "reentrant")
	n, m := s.node(lock.Options{})
	take(t, s.mutex())
	force := n.net.Capture(operation("force"))
	_, err := m.ForceUnlock(ctx)
	Must(t, err)
	next := take(t, m)
	Must(t, force.Replay())
	Must(t, next.Unlock(ctx))
}

func TestMultiReportsALossBesideAnOutage(t *testing.T) {
	t.Parallel()
	r := Start(t)
	short := newNode(t, r, lock.Options{Lease: time.Second})
	long := newNode(t, r, lock.Options{Lease: time.Hour})
	is(t, lock.Multi(short.Simple("a"), long.Simple("b")).Do(ctx, func(ctx context.Context) error {
		short.net.Reset(faultnet.All)
		long.net.Reset(faultnet.All)
		Receive(t, ctx.Done())
		return nil
	}), lock.ErrLost)
}

func TestCloseReleasesTheLocksOfAWaitingMulti(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "multi")
	take(t, newNode(t, s.redis, lock.Options{}).Fair(s.name+"+"))
	n, m := s.node(lock.Options{Lease: time.Hour})
	result := m.LockAsync(ctx)
	Eventually(t, "it has the first", func() bool { return n.Stats().Held == 1 })
	Must(t, n.Close())
	is(t, Receive(t, result).Err, lock.ErrClosed)
	Equal(t, "left in Redis", s.exists(), false)
}

func TestLargeTokenIsWarnedOfOnce(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Start(t), "fenced")
	n, m := s.node(lock.Options{})
	for _, step := range []struct {
		above    int64
		warnings int
	}{{1<<53 - 1, 0}, {1 << 53, 1}, {1 << 60, 1}} {
		Must(t, take(t, m, lock.TokenAbove(step.above)).Unlock(ctx))
		Equal(t, "warnings", n.log.Count("2^53"), step.warnings)
	}
}

func TestCloseFromAnyHook(t *testing.T) {
	t.Parallel()
	r := Start(t)
	for name, hooks := range map[string]func(func()) lock.Hooks{
		"OnError": func(hook func()) lock.Hooks { return lock.Hooks{OnError: func(error) { hook() }} },
		"OnRedis": func(hook func()) lock.Hooks { return lock.Hooks{OnRedis: func(time.Duration, error) { hook() }} },
		"OnWait": func(hook func()) lock.Hooks {
			return lock.Hooks{OnWait: func(ctx context.Context, _ lock.Info) (context.Context, func(error)) {
				return ctx, func(error) { hook() }
			}}
		},
	} {
		s := newSubject(t, r, "reentrant")
		n, m := s.node(lock.Options{Lease: 3 * time.Second})
		closed := make(chan struct{}, 100)
		n.AddHooks(hooks(func() {
			_ = n.Close()
			closed <- struct{}{}
		}))
		Receive(t, m.LockAsync(ctx))
		s.admin.Del(ctx, s.name)
		Receive(t, closed)
		_, err := m.Lock(ctx)
		Equal(t, name+" has closed it", errors.Is(err, lock.ErrClosed), true)
	}
}

func TestNameAndItsTagAreTwoLocks(t *testing.T) {
	eachKind(t, func(t *testing.T, s *subject) {
		if s.kind == "fair" || s.kind == "multi" {
			return // Redisson gives the two names one queue.
		}
		take(t, s.mutex())
		n, m := s.node(lock.Options{})
		queueUp(t, m)
		take(t, exclusiveKinds[s.kind](n, "{"+s.name+"}"))
	})
}

func TestTryThatIsCutShortLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "reentrant")
	n, m := s.node(lock.Options{})
	holder := take(t, s.mutex())
	cancellable, cancel := context.WithCancel(ctx)
	defer cancel()
	var first *faultnet.Rule
	Eventually(t, "a try runs on its caller's goroutine, and is sent again", func() bool {
		busy(t, cancellable, m) // After a quick reply, the next try runs inline.
		first = n.net.HoldRequest(operation("acquire"))
		defer time.AfterFunc(time.Second, first.Release).Stop()
		tries := n.net.Count(operation("acquire"))
		busy(t, cancellable, m)
		return tries.Commands.Load() > 1
	})
	Equal(t, "errors", n.Stats().RedisErrors, 0)
	Eventually(t, "it is undone", func() bool { return len(s.admin.Keys(ctx, "corral_lock_done*").Val()) > 0 })
	Must(t, holder.Unlock(ctx))
	Must(t, first.Replay())
	Equal(t, "taken by the late copy", s.exists(), false)
}
