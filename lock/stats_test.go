package lock_test

import (
	"testing"
	"time"

	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// The bounds follow from the order of events, so the machine's speed does not matter.
func TestStatsOfAWaitAndAHold(t *testing.T) {
	t.Parallel()
	s := newSubject(t, Real(t), "reentrant")
	holder, held := s.node(lock.Options{})
	waiter, wanted := s.node(lock.Options{})

	start := time.Now()
	lease := take(t, held)
	next := wanted.LockAsync(ctx)
	Eventually(t, "it is waiting", func() bool { return waiter.Stats().Waiting == 1 })
	overlapStart := time.Now()
	Equal(t, "held in Redis", s.exists(), true)
	overlap := time.Since(overlapStart)
	Must(t, lease.Unlock(ctx))
	Must(t, acquired(t, next).Unlock(ctx))
	total := time.Since(start)

	Equal(t, "still waiting", waiter.Stats().Waiting, 0)
	for name, got := range map[string]time.Duration{"WaitTime": waiter.Stats().WaitTime, "HoldTime": holder.Stats().HoldTime} {
		if got < overlap || got > total {
			t.Errorf("%s is %v, want %v to %v", name, got, overlap, total)
		}
	}
}
