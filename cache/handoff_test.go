package cache_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover promise 1, one load, while a key is written and when several Versions read it.

func TestHotKeyLoadsOncePerWrite(t *testing.T) {
	for _, name := range []string{"Delete", "DeleteTags", "Clear"} {
		t.Run(name, func(t *testing.T) {
			f := realServer(t)
			const instances, rounds = 20, 20
			var (
				loads, written atomic.Int64
				readers        sync.WaitGroup
				done           atomic.Bool
			)
			slow := func(ctx context.Context, key string) (int, error) {
				loads.Add(1)
				defer time.Sleep(150 * ms)
				return f.db.load(ctx, key)
			}
			opts := tagged(options{Strict: true, MaxLag: time.Minute, LockLease: time.Minute})
			var fleet []*instance
			for range instances {
				fleet = append(fleet, f.start(opts))
			}
			for _, in := range fleet {
				readers.Go(func() {
					for ; !done.Load(); time.Sleep(5 * ms) {
						least := written.Load()
						if v, err := in.GetOrLoad(ctx, "k", slow); err != nil || int64(v) < least {
							t.Errorf("after write %d, a read gave version %d and error %v", least, v, err)
						}
					}
				})
			}
			for range rounds {
				time.Sleep(100 * ms)
				f.db.commit("k")
				Must(t, writes[name](fleet[0]))
				written.Add(1)
			}
			done.Store(true)
			readers.Wait()
			if n := loads.Load(); n > rounds+1 {
				t.Errorf("%d loads for %d writes", n, rounds)
			}
			for _, in := range fleet {
				Must(t, in.client.Close())
			}
		})
	}
}

func TestRevokedLoadAnswersOnlyReadsThatBeganBeforeTheWrite(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		opts := options{LockLease: time.Hour}
		loading, waiting := f.start(opts), f.start(opts)
		first := loading.holdLoad("k")
		before := waiting.goRead("k")
		f.awaitWaiter("k")

		fetch := waiting.net.HoldRequest(faultnet.Script("fetch"))
		loading.update("k")
		second := loading.holdLoad("k")
		Receive(t, fetch.Reached())
		fetch.Release()
		f.awaitWaiter("k")
		after := waiting.join("k")

		first.finish(nil)
		Equal(t, "the read from before the write", Receive(t, before), result{})
		Equal(t, "in L2, and in L1", fmt.Sprint(f.inL2("k"), waiting.Stats().LocalEntries), "false 0")
		second.finish(nil)
		Equal(t, "the read from after it", Receive(t, after), result{value: 1})
		Equal(t, "loads", f.db.loadsOf("k"), 2)
	})
}

func TestLoadFromBeforeAClearAnswersOnlyReadsThatBeganBeforeIt(t *testing.T) {
	for _, name := range []string{"DeleteTags", "Clear"} {
		t.Run(name, func(t *testing.T) {
			eachTopology(t, func(t *testing.T, f *fleet) {
				opts := tagged(options{LockLease: time.Hour, MaxLag: time.Hour})
				loading := f.start(opts)
				early := f.start(opts)
				late := f.start(opts)
				load := loading.holdLoad("k")
				before := early.goRead("k")
				f.awaitWaiter("k")
				f.db.commit("k")
				Must(t, writes[name](late))
				fetch := late.net.Capture(faultnet.Script("fetch"))
				after := late.goRead("k")
				Receive(t, fetch.Reached())
				stored := late.net.HoldRequest(faultnet.Script("finish"))

				load.finish(nil)
				Equal(t, "the read from before the write", Receive(t, before), result{})
				stored.Release()
				Equal(t, "the read from after it", Receive(t, after), result{value: 1})
				early.awaitValue("k", 1)
				Equal(t, "loads", f.db.loadsOf("k"), 2)
			})
		})
	}
}

func TestOwnTagDeleteCountsInAnEpochNotYetPolled(t *testing.T) {
	t.Parallel()
	f := newFleet(t, SharedCluster(t))
	opts := tagged(options{LockLease: time.Hour, MaxLag: time.Hour})
	loading, writer := f.start(opts), f.start(opts)
	load := loading.holdLoad("k")
	writer.net.DropMessages()
	poll := writer.net.HoldRequest(faultnet.Script("poll"))
	Receive(t, poll.Reached())
	Must(t, loading.Clear(ctx))
	f.db.commit("k")
	Must(t, writes["DeleteTags"](writer))
	read := writer.goRead("k")
	f.awaitWaiter("k")
	again := writer.net.HoldRequest(faultnet.Script("fetch"))
	// A second fetch shows that the reply to the first has been handled.
	Receive(t, again.Reached())
	poll.Release()
	load.finish(nil)
	again.Release()
	Equal(t, "the read from after its own write", Receive(t, read), result{value: 1})
}

func TestVersionsLoadOnceEach(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		var versions []*instance
		for _, version := range []string{"1", "2", "3"} {
			versions = append(versions, f.start(options{Version: version, LocalBytes: -1}))
		}
		readAll := func(want int) {
			for range 3 {
				for _, in := range versions {
					Equal(t, "value", in.read("k"), want)
				}
			}
		}
		readAll(0)
		Equal(t, "loads", f.db.loadsOf("k"), 3)
		for i, in := range versions {
			in.update("k")
			readAll(i + 1)
		}
		f.db.commit("k")
		Must(t, versions[0].Set(ctx, "k", 4))
		readAll(4)
		Equal(t, "loads", f.db.loadsOf("k"), 3+3*3+2)
	})
}

func TestAnotherVersionsEntryKeepsItsOwnTTL(t *testing.T) {
	f := oneServer(t)
	brief := f.start(options{Version: "1", TTL: briefTTL, LocalBytes: -1})
	long := f.start(options{Version: "2", LocalBytes: -1})
	long.read("k")
	brief.read("k")
	elapse(briefTTL)
	_, ok, _ := brief.Get(ctx, "k")
	Equal(t, "the brief one is served", ok, false)
	_, ok, _ = long.Get(ctx, "k")
	Equal(t, "the long one is served", ok, true)
}
