package limiter

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func always() bool { return true }

func wait(ctx context.Context, r *Request, wanted func() bool) error {
	_, err := r.Wait(ctx, time.Minute, wanted)
	return err
}

var lastKeyID atomic.Uint64

func newRequest(l *Limiter) *Request {
	r := &Request{Limiter: l, KeyID: lastKeyID.Add(1), Began: monotime.Now()}
	r.AddCaller(monotime.Forever)
	return r
}

// full returns a Limiter with one permit, and the request that holds it.
func full(t *testing.T) (*Limiter, *Request) {
	l := New(1)
	holder := newRequest(l)
	Equal(t, "a permit", holder.TryAcquire(), true)
	Equal(t, "the same one again", holder.TryAcquire(), true)
	return l, holder
}

// queue makes request wait for a permit, and returns the channel of its outcome.
func queue(t *testing.T, request *Request) <-chan error {
	Equal(t, "a permit at once", request.TryAcquire(), false)
	done := Go(func() error { return wait(t.Context(), request, always) })
	synctest.Wait()
	return done
}

func TestPermitsGoInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, holder := full(t)
		first, second := newRequest(l), newRequest(l)
		firstIn, secondIn := queue(t, first), queue(t, second)
		load := holder.TakePermit()
		holder.Release() // The load has the permit, so this releases nothing.
		time.Sleep(time.Second)
		load.Release()
		load.Release()
		Equal(t, "a newcomer jumps the queue", newRequest(l).TryAcquire(), false)
		Must(t, <-firstIn)
		synctest.Wait()
		Equal(t, "the second is in", len(secondIn), 0)
		Equal(t, "the first has waited", first.Waited, time.Second)
		first.Release()
		Must(t, <-secondIn)
	})
}

func TestAWaitEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := full(t)
		l.Observe(time.Second)
		late := newRequest(l)
		late.Waited = 50 * time.Second
		Equal(t, "error", <-queue(t, late), ErrShed)
		Equal(t, "waited in all, leaving time for a load", late.Waited, time.Minute-1125*time.Millisecond)

		closed := errors.New("closed")
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(closed)
		Equal(t, "error", wait(ctx, newRequest(l), always), closed)

		var left atomic.Bool
		abandoned := newRequest(l)
		done := Go(func() error { return wait(t.Context(), abandoned, func() bool { return !left.Load() }) })
		synctest.Wait()
		left.Store(true)
		abandoned.CallerLeft()
		Equal(t, "error", <-done, ErrUnwanted)
		Equal(t, "queued", l.Demand()+l.queue.Len(), 0)

		for range maxQueued {
			l.queue.PushBack(new(waiter))
		}
		Equal(t, "error", wait(t.Context(), newRequest(l), always), ErrShed)
	})
}

// overload queues a request every 100 ms until the oldest is shed. It returns the other requests,
// and the channels of their outcomes.
func overload(t *testing.T, l *Limiter) (requests []*Request, waits []<-chan error) {
	for len(waits) == 0 || len(waits[0]) == 0 {
		time.Sleep(100 * time.Millisecond)
		requests = append(requests, newRequest(l))
		waits = append(waits, queue(t, requests[len(requests)-1]))
	}
	Equal(t, "the oldest", <-waits[0], ErrShed)
	return requests[1:], waits[1:]
}

func TestOrderInAnOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, holder := full(t)
		l.Observe(time.Second)
		requests, waits := overload(t, l)
		Equal(t, "waiters kept", len(waits), minKept)
		newest := len(waits) - 1
		holder.Release()
		Must(t, <-waits[newest])

		requests[0].AddCaller(monotime.Forever) // A second caller makes this request the newest.
		part := newRequest(l)
		part.ContinuesBatch = true
		partIn := queue(t, part)
		requests[newest].Release()
		Must(t, <-partIn)
		part.Release()
		Must(t, <-waits[0])
	})
}

func TestABurstThatTricklesInIsNotAnOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := full(t)
		var burst []*Request
		for range 30 {
			burst = append(burst, newRequest(l))
		}
		for _, request := range burst {
			time.Sleep(100 * time.Millisecond)
			queue(t, request)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		Equal(t, "still queued", l.queuedLocked(), len(burst))
	})
}

func TestTheFewThatAreKeptDoNotStarve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := full(t)
		_, waits := overload(t, l)
		Equal(t, "waiters kept, who came 100 ms apart", time.Duration(len(waits))*100*time.Millisecond, longWait)
	})
}

func TestTheFleetsPermits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, released := New(2), 0
		l.ShareWithFleet(func() {})
		first, second := newRequest(l), newRequest(l)
		firstIn := queue(t, first)
		secondIn := queue(t, second)
		thirdIn := queue(t, newRequest(l))
		Equal(t, "demand", l.Demand(), 2)
		Equal(t, "an offer is taken", l.Offer(func() { released++ }), true)
		Must(t, <-firstIn)
		l.SetFleetLimited(false)
		Must(t, <-secondIn)
		Equal(t, "one past the Limiter's own limit", l.Offer(nil), false)
		first.Release()
		Must(t, <-thirdIn)
		Equal(t, "fleet permits released", released, 1)
	})
}

func TestAnExemptRequestNeedsNoPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := full(t)
		waiting, between := newRequest(l), newRequest(l)
		in := queue(t, waiting)
		waiting.SetParent(l)
		Must(t, <-in)
		Equal(t, "before it is exempt", between.TryAcquire(), false)
		between.SetParent(l)
		Must(t, wait(t.Context(), between, always))
		Equal(t, "waited, and may load", waiting.Waited+between.Waited == 0 && waiting.TryAcquire(), true)
		waiting.Release()
		Equal(t, "it released a permit that it never had", newRequest(l).TryAcquire(), false)
	})
}

func TestNestedLoadsQueueUnlessTheirLimitersFormACycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := full(t)
		b, _ := full(t)
		first, second := newRequest(b), newRequest(a)
		first.SetParent(a)
		firstIn := queue(t, first)
		time.Sleep(time.Second)
		Equal(t, "in without a permit", len(firstIn), 0)
		second.SetParent(b)
		Equal(t, "the one that closes the cycle may load", second.TryAcquire(), true)
		Must(t, <-firstIn)
		Equal(t, "the first has waited", first.Waited <= time.Second+nestedRecheckInterval, true)
	})
}

func TestLimiterThatIsOnlyReadFromACycleKeepsItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pages := New(1)
		rows, permit := full(t)
		forRow := newRequest(rows)
		forRow.SetParent(pages)
		rowIn := queue(t, forRow)
		newRequest(pages).SetParent(pages)
		time.Sleep(time.Second)
		Equal(t, "in without a permit", len(rowIn), 0)
		permit.Release()
		Must(t, <-rowIn)
	})
}

func TestNobodyIsShedBeforeTheFleetHasReplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New(8)
		l.ShareWithFleet(func() {})
		l.Observe(time.Hour)
		first := queue(t, newRequest(l))
		second := queue(t, newRequest(l))
		time.Sleep(30 * time.Second)
		Equal(t, "an offer is taken", l.Offer(func() {}), true)
		Must(t, <-first)
		l.Refused()
		Equal(t, "one that would have to wait", <-second, ErrShed)
	})
}

func TestRefreshesGetAShare(t *testing.T) {
	for limit, want := range map[int]int{1: 1, 8: 2, -1: maxRefreshes} {
		l := New(limit)
		var last Permit
		for range want {
			var ok bool
			last, ok = l.TryRefresh()
			Equal(t, "one within the share", ok, true)
		}
		_, ok := l.TryRefresh()
		Equal(t, "one more", ok, false)
		last.Release()
		_, ok = l.TryRefresh()
		Equal(t, "after one has ended", ok && newRequest(l).TryAcquire(), true)
	}
}
