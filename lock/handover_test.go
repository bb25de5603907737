package lock_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// offers matches a release that names an heir.
func offers(args []string) bool {
	return operation("release")(args) && strings.HasPrefix(args[len(args)-1], "corral_lock__listeners:")
}

// A succession is a release that has offered its lock to a waiter, and is held on its way to Redis.
type succession struct {
	*node
	heir     <-chan lock.Result
	giveUp   func()
	release  *faultnet.Rule
	unlocked <-chan error
}

// succeed brings one about. Only a young hold makes the offer, so a slow machine may need several
// goes.
func (s *subject) succeed() (next succession) {
	n, m := s.node(lock.Options{})
	next = succession{node: n, release: n.net.HoldRequest(offers)}
	Eventually(s.t, "a release makes an offer", func() bool {
		lease := take(s.t, m)
		var waiting context.Context
		waiting, next.giveUp = context.WithCancel(ctx)
		s.t.Cleanup(next.giveUp)
		looked := n.net.HoldReply(operation("acquire"))
		next.heir = m.LockAsync(waiting)
		Receive(s.t, looked.Reached())
		second := m.LockAsync(waiting, lock.FixedLease(time.Hour)) // a crowd; with that option it is never an heir
		Eventually(s.t, "both wait", func() bool { return n.Stats().Waiting == 2 })
		looked.Release()
		s.awaitListeners(s.key("corral_lock__listeners"))
		next.unlocked = Go(func() error { return lease.Unlock(ctx) })
		select {
		case <-next.release.Reached():
			return true
		case err := <-next.unlocked:
			Must(s.t, err)
		}
		next.giveUp()
		for _, waiter := range []<-chan lock.Result{next.heir, second} {
			if r := Receive(s.t, waiter); r.Err == nil {
				Must(s.t, r.Lease.Unlock(ctx))
			}
		}
		return false
	})
	return next
}

func eachPassingKind(t *testing.T, test func(*testing.T, *subject)) {
	t.Parallel()
	r := Real(t)
	for _, kind := range []string{"simple", "reentrant", "fenced"} {
		t.Run(kind, func(t *testing.T) { test(t, newSubject(t, r, kind)) })
	}
}

func TestReleaseHandsTheLockToItsOwnWaiter(t *testing.T) {
	eachPassingKind(t, func(t *testing.T, s *subject) {
		next := s.succeed()
		counter := s.key("redisson_lock_token")
		before, _ := s.admin.Get(ctx, counter).Int64()
		Must(t, next.release.Replay())
		Equal(t, "the lock was never free", s.exists(), true)
		next.release.Release() // as a second run, which does not say who has the lock
		Must(t, Receive(t, next.unlocked))
		lease := granted(t, next.heir)
		if token, ok := lock.Token(lease.Context(), s.name); ok {
			Equal(t, "token", token, before+1)
		}
		Must(t, lease.Unlock(ctx))
	})
}

func TestHeirNeedsNoRoundTrip(t *testing.T) {
	t.Parallel()
	r := Real(t)
	Eventually(t, "an heir that was not looking anyway does not ask", func() bool {
		next := newSubject(t, r, "reentrant").succeed()
		asked := next.net.Count(func(args []string) bool { return operation("acquire")(args) && slices.Contains(args, "30000") })
		next.release.Release()
		granted(t, next.heir)
		return asked.Commands.Load() == 0
	})
}

func TestNoHandOverPastAJavaWaiter(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "reentrant")
	next := s.succeed()
	heard := s.javaListens(s.channel())
	next.release.Release()
	granted(t, next.heir) // and kept, so that no later release is heard
	heard("0")
}

func TestHeirThatLeavesKeepsNothing(t *testing.T) {
	eachPassingKind(t, func(t *testing.T, s *subject) {
		next := s.succeed()
		undo := next.net.Capture(operation("release"))
		next.giveUp()
		is(t, Receive(t, next.heir).Err, context.Canceled)
		Receive(t, undo.Reached())
		Must(t, undo.Replay())
		next.release.Release()
		Must(t, Receive(t, next.unlocked))
		Equal(t, "held", s.exists(), false)
	})
}

func TestStreakLeavesTheLockFreeNowAndThen(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "simple")
	n, m := s.node(lock.Options{})
	passed := n.net.Count(offers)
	const goroutines, each = 8, 50
	var done []<-chan error
	for range goroutines {
		done = append(done, Go(func() (err error) {
			for i := 0; i < each && err == nil; i++ {
				err = m.Do(ctx, func(context.Context) error {
					time.Sleep(time.Millisecond) // the work under the lock
					return nil
				})
			}
			return err
		}))
	}
	for _, result := range done {
		Must(t, Receive(t, result))
	}
	_, published, _ := strings.Cut(s.admin.Info(ctx, "commandstats").Val(), "cmdstat_publish:")
	Equal(t, "some were handed over", passed.Commands.Load() > 0, true)
	var announced int
	_, _ = fmt.Sscanf(published, "calls=%d", &announced)
	Equal(t, "a fifth or more were announced", announced >= goroutines*each/5, true)
}

func TestFairReleaseHandsTheLockToTheHead(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "fair")
	lease := take(t, s.mutex())
	nodes, waiters := s.queueGo(2)
	order := s.queue()
	look := nodes[0].net.HoldRequest(operation("acquire"))
	Receive(t, look.Reached())
	Must(t, lease.Unlock(ctx))
	Equal(t, "the head has it", slices.Equal(s.admin.HKeys(ctx, s.name).Val(), order[:1]), true)
	Equal(t, "only for what is left of its place", s.left() <= 5*time.Second, true)
	look.Release()
	Must(t, granted(t, waiters[0]).Unlock(ctx))

	granted(t, waiters[1])
	Eventually(t, "it has its whole lease", func() bool { return s.left() > 10*time.Second })
}

func TestFairWaiterIgnoresAnOldHandOver(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "fair")
	take(t, s.mutex())
	nodes, waiters := s.queueGo(1)
	owner := s.queue()[0]
	deadline := func() int64 { return int64(s.admin.ZScore(ctx, s.key("corral_lock_alive"), owner).Val()) }
	old := deadline()
	Eventually(t, "it has looked again", func() bool { return deadline() > old+500 })
	looks := nodes[0].net.Count(operation("acquire"))
	s.javaPublishes("", s.channel()+":"+strings.Split(owner, ":")[0], fmt.Sprint(owner, " handed ", old))
	Eventually(t, "it goes on looking", func() bool { return looks.Commands.Load() > 1 })
	Equal(t, "grants", len(waiters[0]), 0)
}
