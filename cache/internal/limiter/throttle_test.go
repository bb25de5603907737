package limiter

import (
	"testing"
	"testing/synctest"
	"time"

	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestThrottleLowersTheLimitButNeverRaisesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, holder := full(t)
		l.Throttle(5, time.Minute)
		waiting := queue(t, newRequest(l))
		Equal(t, "held up by the throttle, at the ceiling", l.HoldingUp(), false)

		l.Throttle(0, time.Minute)
		holder.Release()
		synctest.Wait()
		Equal(t, "outcomes with no permits", len(waiting), 0)
		Equal(t, "held up by the throttle", l.HoldingUp(), true)

		l.Unthrottle()
		Must(t, <-waiting)
		Equal(t, "overloaded", l.Overloaded(), false)
	})
}

func TestAThrottledLimiterServesTheNewestAndShedsAfterMaxWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxWait = 200 * time.Millisecond
		l, holder := full(t)
		oldest, newest := newRequest(l), newRequest(l)
		oldestDone := queue(t, oldest) // It was queued before the throttle, which must apply to it too.
		l.Throttle(1, maxWait)
		time.Sleep(time.Millisecond)
		newestDone := queue(t, newest)
		holder.Release()
		Must(t, <-newestDone)
		Equal(t, "error", <-oldestDone, ErrShed)
		Equal(t, "waited", oldest.Waited, maxWait)

		part := newRequest(l)
		part.ContinuesBatch = true
		partDone := queue(t, part)
		time.Sleep(2 * maxWait)
		newest.Release()
		Must(t, <-partDone)
	})
}
