package cache_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover promise 6: one caller cannot hurt another.

func TestCancellationEndsOnlyItsOwnWait(t *testing.T) {
	type valueKey struct{}
	f := oneServer(t)
	a := f.start(options{})
	first, cancel := context.WithCancel(context.WithValue(ctx, valueKey{}, 42))
	loading, release := make(chan struct{}), make(chan struct{})
	leader := Go(func() error {
		_, err := a.GetOrLoad(first, "k", func(ctx context.Context, _ string) (int, error) {
			close(loading)
			<-release
			return ctx.Value(valueKey{}).(int), ctx.Err()
		})
		return err
	})
	Receive(t, loading)
	joiner := a.join("k")
	cancel()
	wantError(t, Receive(t, leader), context.Canceled)
	close(release)
	Equal(t, "joiner", Receive(t, joiner), result{value: 42})
}

func TestCancellationDuringAFetch(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	reply := a.net.HoldReply(faultnet.Script("fetch"))
	first, cancel := context.WithCancel(ctx)
	leader := Go(func() error {
		_, err := a.GetOrLoad(first, "k", f.db.load)
		return err
	})
	Receive(t, reply.Reached())
	joiner := a.join("k")
	cancel()
	wantError(t, Receive(t, leader), context.Canceled)
	reply.Release()
	Equal(t, "joiner", Receive(t, joiner), result{})
}

func TestBrokenLoaderFreesItsKey(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{LoadTimeout: 500 * time.Millisecond, LockLease: time.Hour, MaxLoads: 1})
	for key, broken := range map[string]func(){
		"panic": func() { panic("boom") }, "Goexit": runtime.Goexit, "LoadTimeout": func() { <-t.Context().Done() },
	} {
		_, err := a.GetOrLoad(ctx, key, func(context.Context, string) (int, error) {
			broken()
			return 0, nil
		})
		if err == nil || !strings.Contains(err.Error(), key) {
			t.Fatalf("%s: got error %v", key, err)
		}
		Equal(t, key, Receive(t, a.goRead(key)), result{})
	}
	Equal(t, "load errors", a.Stats().LoadErrors, 3)
}

func TestWaitersOfAFailedLoadCauseOneMore(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		load := f.start(options{}).holdLoad("k")
		f.db.setDown(true)
		var waiters []<-chan result
		for range 5 {
			in := f.start(options{})
			fetch := in.net.Capture(faultnet.Script("fetch"))
			waiters = append(waiters, in.goRead("k"))
			Receive(t, fetch.Reached())
		}
		wantError(t, load.finish(errLoad).err, errLoad)
		errs := make(map[error]int)
		for _, waiter := range waiters {
			errs[Receive(t, waiter).err]++
		}
		Equal(t, "loads", f.db.loadsOf("k"), 2)
		Equal(t, "waiters that got ErrLoadFailed", errs[cache.ErrLoadFailed], 4)

		f.db.setDown(false)
		Equal(t, "a new caller", f.start(options{}).read("k"), 0)
	})
}

func TestWaiterOutlivesNonStopWrites(t *testing.T) {
	f := oneServer(t)
	waiter := f.start(options{LoadTimeout: 2 * time.Second})
	busy := f.start(options{LockLease: time.Hour})
	// None of busy's loads ever ends, so none has a value to hand off.
	busy.holdLoad("k")
	read := waiter.goRead("k")
	// In each round, another load takes the lock before the waiter can fetch again.
	for range 2 {
		f.awaitWaiter("k")
		fetch := waiter.net.HoldRequest(faultnet.Script("fetch"))
		busy.update("k")
		busy.holdLoad("k")
		Receive(t, fetch.Reached())
		fetch.Release()
	}
	Equal(t, "result", Receive(t, read), result{value: 2})
	Equal(t, "cached", waiter.Stats().LocalEntries, 0)
}
