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

func wait(ctx context.Context, t *Request, wanted func() bool) error {
	_, err := t.Wait(ctx, time.Minute, wanted)
	return err
}

var work atomic.Uint64

func newTicket(g *Limiter) *Request {
	t := &Request{Limiter: g, KeyID: work.Add(1), Began: monotime.Now()}
	t.AddWaiter(monotime.Forever)
	return t
}

func full(t *testing.T) (*Limiter, *Request) {
	g := New(1)
	holder := newTicket(g)
	Equal(t, "a place", holder.TryAcquire(), true)
	Equal(t, "the same one again", holder.TryAcquire(), true)
	return g, holder
}

func queue(t *testing.T, ticket *Request) <-chan error {
	Equal(t, "a place at once", ticket.TryAcquire(), false)
	done := Go(func() error { return wait(t.Context(), ticket, always) })
	synctest.Wait()
	return done
}

func TestPlacesGoInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, holder := full(t)
		first, second := newTicket(g), newTicket(g)
		firstIn, secondIn := queue(t, first), queue(t, second)
		load := holder.TakePermit()
		holder.Release() // it has nothing left to give back
		time.Sleep(time.Second)
		load.Release()
		load.Release()
		Equal(t, "a newcomer jumps the queue", newTicket(g).TryAcquire(), false)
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
		g, _ := full(t)
		g.Observe(time.Second)
		late := newTicket(g)
		late.Waited = 50 * time.Second
		Equal(t, "error", <-queue(t, late), ErrShed)
		Equal(t, "waited in all, leaving time for a load", late.Waited, time.Minute-1125*time.Millisecond)

		closed := errors.New("closed")
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(closed)
		Equal(t, "error", wait(ctx, newTicket(g), always), closed)

		var left atomic.Bool
		deserted := newTicket(g)
		done := Go(func() error { return wait(t.Context(), deserted, func() bool { return !left.Load() }) })
		synctest.Wait()
		left.Store(true)
		deserted.WaiterLeft()
		Equal(t, "error", <-done, ErrUnwanted)
		Equal(t, "queued", g.Demand()+g.fresh.Len(), 0)

		for range maxQueued {
			g.fresh.PushBack(new(waiter))
		}
		Equal(t, "error", wait(t.Context(), newTicket(g), always), ErrShed)
	})
}

// overload queues a Ticket each 100 ms, until one is shed, and returns the waits that are left.
func overload(t *testing.T, g *Limiter) (tickets []*Request, waits []<-chan error) {
	for len(waits) == 0 || len(waits[0]) == 0 {
		time.Sleep(100 * time.Millisecond)
		tickets = append(tickets, newTicket(g))
		waits = append(waits, queue(t, tickets[len(tickets)-1]))
	}
	Equal(t, "the oldest", <-waits[0], ErrShed)
	return tickets[1:], waits[1:]
}

func TestOrderInAnOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, holder := full(t)
		g.Observe(time.Second)
		tickets, waits := overload(t, g)
		Equal(t, "waiters kept", len(waits), minKept)
		newest := len(waits) - 1
		holder.Release()
		Must(t, <-waits[newest])

		tickets[0].AddWaiter(monotime.Forever) // a second caller makes it the newest
		part := newTicket(g)
		part.ContinuesBatch = true
		partIn := queue(t, part)
		tickets[newest].Release()
		Must(t, <-partIn)
		part.Release()
		Must(t, <-waits[0])
	})
}

func TestABurstThatTricklesInIsNotAnOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, _ := full(t)
		var burst []*Request
		for range 30 {
			burst = append(burst, newTicket(g))
		}
		for _, ticket := range burst {
			time.Sleep(100 * time.Millisecond)
			queue(t, ticket)
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		Equal(t, "still queued", g.queuedLocked(), len(burst))
	})
}

func TestTheFewThatAreKeptDoNotStarve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, _ := full(t)
		_, waits := overload(t, g)
		Equal(t, "waiters kept, who came 100 ms apart", time.Duration(len(waits))*100*time.Millisecond, standingWait)
	})
}

func TestTheFleetsPlaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, givenBack := New(2), 0
		g.ShareWithFleet(func() {})
		first, second := newTicket(g), newTicket(g)
		firstIn := queue(t, first)
		secondIn := queue(t, second)
		thirdIn := queue(t, newTicket(g))
		Equal(t, "demand", g.Demand(), 2)
		Equal(t, "an offer is taken", g.Offer(func() { givenBack++ }), true)
		Must(t, <-firstIn)
		g.SetFleetLimited(false)
		Must(t, <-secondIn)
		Equal(t, "one past the Gate's own limit", g.Offer(nil), false)
		first.Release()
		Must(t, <-thirdIn)
		Equal(t, "given back", givenBack, 1)
	})
}

func TestAnExemptTicketNeedsNoPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, _ := full(t)
		waiting, between := newTicket(g), newTicket(g)
		in := queue(t, waiting)
		waiting.SetParent(g)
		Must(t, <-in)
		Equal(t, "before it is exempt", between.TryAcquire(), false)
		between.SetParent(g)
		Must(t, wait(t.Context(), between, always))
		Equal(t, "waited, and may load", waiting.Waited+between.Waited == 0 && waiting.TryAcquire(), true)
		waiting.Release()
		Equal(t, "it gave back a place that it never had", newTicket(g).TryAcquire(), false)
	})
}

func TestNestedLoadsQueueUnlessTheirGatesFormACircle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := full(t)
		b, _ := full(t)
		first, second := newTicket(b), newTicket(a)
		first.SetParent(a)
		firstIn := queue(t, first)
		time.Sleep(time.Second)
		Equal(t, "in without a place", len(firstIn), 0)
		second.SetParent(b)
		Equal(t, "the one that closes the circle may load", second.TryAcquire(), true)
		Must(t, <-firstIn)
		Equal(t, "the first has waited", first.Waited <= time.Second+nestedReview, true)
	})
}

func TestNobodyIsShedBeforeTheFleetHasAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(8)
		g.ShareWithFleet(func() {})
		g.Observe(time.Hour)
		first := queue(t, newTicket(g))
		second := queue(t, newTicket(g))
		time.Sleep(30 * time.Second)
		Equal(t, "an offer is taken", g.Offer(func() {}), true)
		Must(t, <-first)
		g.Refused()
		Equal(t, "one that would have to wait", <-second, ErrShed)
	})
}

func TestRefreshesGetAShare(t *testing.T) {
	for places, want := range map[int]int{1: 1, 8: 2, -1: maxRefreshes} {
		g := New(places)
		var last Permit
		for range want {
			var ok bool
			last, ok = g.TryRefresh()
			Equal(t, "one within the share", ok, true)
		}
		_, ok := g.TryRefresh()
		Equal(t, "one more", ok, false)
		last.Release()
		_, ok = g.TryRefresh()
		Equal(t, "after one has ended", ok && newTicket(g).TryAcquire(), true)
	}
}
