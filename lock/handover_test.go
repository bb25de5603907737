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

// offers matches a release that offers the lock to the next waiter.
func offers(args []string) bool {
	return operation("release")(args) && strings.HasPrefix(args[len(args)-1], "corral_lock__listeners:")
}

// A pendingHandover is a release that offers its lock to a waiter, and is paused on its way to
// Redis.
type pendingHandover struct {
	*node
	waiter   <-chan lock.Result
	giveUp   func()
	release  *faultnet.Rule
	unlocked <-chan error
}

// startHandover sets up a pendingHandover. Only the release of a recent hold makes an offer, so a
// slow machine may need several attempts.
func (s *subject) startHandover() (handover pendingHandover) {
	n, m := s.node(lock.Options{})
	handover = pendingHandover{node: n, release: n.net.HoldRequest(offers)}
	Eventually(s.t, "a release makes an offer", func() bool {
		lease := take(s.t, m)
		var waiting context.Context
		waiting, handover.giveUp = context.WithCancel(ctx)
		s.t.Cleanup(handover.giveUp)
		firstTry := n.net.HoldReply(operation("acquire"))
		handover.waiter = m.LockAsync(waiting)
		Receive(s.t, firstTry.Reached())
		// A second waiter makes the lock contended. With FixedLease it never receives a hand-over.
		second := m.LockAsync(waiting, lock.FixedLease(time.Hour))
		Eventually(s.t, "both wait", func() bool { return n.Stats().Waiting == 2 })
		firstTry.Release()
		s.awaitListeners(s.key("corral_lock__listeners"))
		handover.unlocked = Go(func() error { return lease.Unlock(ctx) })
		select {
		case <-handover.release.Reached():
			return true
		case err := <-handover.unlocked:
			Must(s.t, err)
		}
		handover.giveUp()
		for _, waiter := range []<-chan lock.Result{handover.waiter, second} {
			if r := Receive(s.t, waiter); r.Err == nil {
				Must(s.t, r.Lease.Unlock(ctx))
			}
		}
		return false
	})
	return handover
}

func eachHandOverKind(t *testing.T, test func(*testing.T, *subject)) {
	t.Parallel()
	r := Real(t)
	for _, kind := range []string{"simple", "reentrant", "fenced"} {
		t.Run(kind, func(t *testing.T) { test(t, newSubject(t, r, kind)) })
	}
}

func TestReleaseHandsTheLockToItsOwnWaiter(t *testing.T) {
	eachHandOverKind(t, func(t *testing.T, s *subject) {
		handover := s.startHandover()
		counter := s.key("redisson_lock_token")
		before, _ := s.admin.Get(ctx, counter).Int64()
		Must(t, handover.release.Replay())
		Equal(t, "the lock was never free", s.exists(), true)
		handover.release.Release() // The reply to this second run does not say who has the lock.
		Must(t, Receive(t, handover.unlocked))
		lease := acquired(t, handover.waiter)
		if token, ok := lock.Token(lease.Context(), s.name); ok {
			Equal(t, "token", token, before+1)
		}
		Must(t, lease.Unlock(ctx))
	})
}

func TestNextWaiterNeedsNoRoundTrip(t *testing.T) {
	t.Parallel()
	r := Real(t)
	Eventually(t, "the next waiter sends no try, unless one was due anyway", func() bool {
		handover := newSubject(t, r, "reentrant").startHandover()
		tries := handover.net.Count(func(args []string) bool { return operation("acquire")(args) && slices.Contains(args, "30000") })
		handover.release.Release()
		acquired(t, handover.waiter)
		return tries.Commands.Load() == 0
	})
}

func TestNoHandOverPastAJavaWaiter(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "reentrant")
	handover := s.startHandover()
	received := s.javaListens(s.channel())
	handover.release.Release()
	acquired(t, handover.waiter) // The lock stays held, so Java receives no later release.
	received("0")
}

func TestNextWaiterThatLeavesKeepsNothing(t *testing.T) {
	eachHandOverKind(t, func(t *testing.T, s *subject) {
		handover := s.startHandover()
		undo := handover.net.Capture(operation("release"))
		handover.giveUp()
		is(t, Receive(t, handover.waiter).Err, context.Canceled)
		Receive(t, undo.Reached())
		Must(t, undo.Replay())
		handover.release.Release()
		Must(t, Receive(t, handover.unlocked))
		Equal(t, "held", s.exists(), false)
	})
}

func TestHandOversLeaveTheLockFreeNowAndThen(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "simple")
	n, m := s.node(lock.Options{})
	offered := n.net.Count(offers)
	const goroutines, each = 8, 50
	var done []<-chan error
	for range goroutines {
		done = append(done, Go(func() (err error) {
			for i := 0; i < each && err == nil; i++ {
				err = m.Do(ctx, func(context.Context) error {
					time.Sleep(time.Millisecond) // This is the work under the lock.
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
	Equal(t, "some were handed over", offered.Commands.Load() > 0, true)
	var announced int
	_, _ = fmt.Sscanf(published, "calls=%d", &announced)
	Equal(t, "a fifth or more were announced", announced >= goroutines*each/5, true)
}

// The previous release of Corral hands a fair lock to the head of the queue, with a short lease.
func TestFairWaiterAcceptsAHandOverFromThePreviousRelease(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "fair")
	take(t, s.mutex())
	_, waiters := s.queueGo(2)
	head := s.queue()[0]
	clientChannel := s.channel() + ":" + strings.Split(head, ":")[0]
	s.awaitListeners(clientChannel)

	handOver := s.admin.TxPipeline()
	handOver.LRem(ctx, s.key("redisson_lock_queue"), 1, head)
	for _, key := range []string{s.deadlines(), s.key("corral_lock_alive"), s.key("corral_lock_tickets") + ":" + s.name} {
		handOver.ZRem(ctx, key, head)
	}
	handOver.Del(ctx, s.name)
	handOver.HSet(ctx, s.name, head, 1)
	handOver.PExpire(ctx, s.name, 5*time.Second)
	handOver.Publish(ctx, clientChannel, head+" handed 1")
	_, err := handOver.Exec(ctx)
	Must(t, err)

	lease := acquired(t, waiters[0])
	Equal(t, "it has its full lease", s.left() > 10*time.Second, true)
	Equal(t, "waiters left", len(s.queue()), 1)
	Must(t, lease.Unlock(ctx))
	acquired(t, waiters[1])
}

func TestFairWaiterIgnoresAnOldHandOver(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "fair")
	take(t, s.mutex())
	nodes, waiters := s.queueGo(1)
	owner := s.queue()[0]
	deadline := func() int64 { return int64(s.admin.ZScore(ctx, s.key("corral_lock_alive"), owner).Val()) }
	old := deadline()
	Eventually(t, "it has tried again", func() bool { return deadline() > old+500 })
	tries := nodes[0].net.Count(operation("acquire"))
	s.javaPublishes("", s.channel()+":"+strings.Split(owner, ":")[0], fmt.Sprint(owner, " handed ", old))
	Eventually(t, "it keeps trying", func() bool { return tries.Commands.Load() > 1 })
	Equal(t, "results", len(waiters[0]), 0)
}
