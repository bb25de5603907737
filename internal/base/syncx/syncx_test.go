package syncx

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

func TestEveryIncrementCounts(t *testing.T) {
	c := NewCounter()
	var all sync.WaitGroup
	for range 100 {
		all.Go(func() {
			for range 100 {
				c.Inc()
			}
		})
	}
	all.Wait()
	if got := c.Value(); got != 100*100 {
		t.Errorf("got %d", got)
	}
}

func TestAStoppedGroupRefusesWorkButWaitsForForks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGroup()
		g.Go(func() {
			<-g.Ctx.Done()
			time.Sleep(time.Second)
			g.Fork(func() { time.Sleep(time.Minute) })
		})
		g.Stop(io.EOF)
		if g.Enter() || g.Go(func() {}) {
			t.Error("work entered after Stop")
		}
		if cause := context.Cause(g.Ctx); !errors.Is(cause, io.EOF) {
			t.Errorf("the cause is %v", cause)
		}

		began := time.Now()
		g.WaitUpTo(2 * time.Second)
		if waited := time.Since(began); waited != 2*time.Second {
			t.Errorf("WaitUpTo took %v", waited)
		}
		g.WaitUpTo(time.Hour)
		if waited := time.Since(began); waited != time.Second+time.Minute {
			t.Errorf("the wait for all work took %v", waited)
		}
	})
}

func TestAGroupStopsWithItsParent(t *testing.T) {
	parent, cancel := context.WithCancel(t.Context())
	g := NewGroupUnder(parent)
	cancel()
	if !g.Stopped() || g.Enter() {
		t.Error("the group outlived its parent")
	}
}

func TestFireWakesOnlyEarlierWaiters(t *testing.T) {
	var b Broadcast
	b.Fire()
	first, second := b.Next(), b.Next()
	b.Fire()
	if !Closed(first) || !Closed(second) || Closed(b.Next()) {
		t.Errorf("woken: %v, %v, and a later waiter %v", Closed(first), Closed(second), Closed(b.Next()))
	}
}

func TestAwaitEndsAtTheFirstEvent(t *testing.T) {
	const soon, late = time.Second, time.Hour
	for first, c := range map[string]struct{ signal, ctx, deadline time.Duration }{
		"signal":   {soon, late, late},
		"context":  {late, soon, late},
		"deadline": {late, late, soon},
	} {
		synctest.Test(t, func(t *testing.T) {
			signal := make(chan struct{})
			defer time.AfterFunc(c.signal, func() { close(signal) }).Stop()
			ctx, cancel := context.WithTimeout(t.Context(), c.ctx)
			defer cancel()
			began := monotime.Now()
			closed := Await(ctx, signal, began.Add(c.deadline))
			if waited := monotime.Now().Sub(began); closed != (first == "signal") || waited != soon {
				t.Errorf("%s: got %v after %v", first, closed, waited)
			}
		})
	}
}
