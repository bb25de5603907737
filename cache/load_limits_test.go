package cache_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover MaxLoads and MaxFleetLoads.

// awaitPermitRequests returns once n loads hold a fleet permit or wait for one.
func (f *fleet) awaitPermitRequests(n int64) {
	f.t.Helper()
	Eventually(f.t, fmt.Sprint(n, " loads hold or await a fleet permit"), func() bool {
		return f.admin.ZCard(ctx, f.prefix+":{c}:loads").Val() == n
	})
}

func TestMaxFleetLoadsBoundsTheFleet(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		const limit = 10
		var (
			mu            sync.Mutex
			running, peak int
			full          = make(chan struct{})
			readers       sync.WaitGroup
		)
		load := func(ctx context.Context, key string) (int, error) {
			mu.Lock()
			running++
			if running > peak {
				peak = running
				if peak == limit {
					close(full)
				}
			}
			mu.Unlock()
			<-full
			time.Sleep(5 * ms)
			mu.Lock()
			defer mu.Unlock()
			running--
			return f.db.load(ctx, key)
		}
		var fleet []*instance
		for range 8 {
			fleet = append(fleet, f.start(options{MaxFleetLoads: limit, LockLease: time.Minute}))
		}
		keys := numbered(400)
		for i, key := range keys {
			readers.Go(func() {
				if _, err := fleet[i%len(fleet)].GetOrLoad(ctx, key, load); err != nil {
					t.Error(err)
				}
			})
		}
		readers.Wait()
		Equal(t, "loads at once", peak, limit)
		f.awaitPermitRequests(0)
	})
}

func TestAFleetPermitOutlastsItsLeaseAndIsPassedOn(t *testing.T) {
	f := oneServer(t)
	opts := options{MaxFleetLoads: 1, LockLease: time.Second}
	a, b := f.start(opts), f.start(opts)
	Must(t, a.Set(ctx, "in L2", 5))
	load := a.holdLoad("a")
	queued := b.goRead("b")
	f.awaitPermitRequests(2)
	Equal(t, "an L2 hit needs no permit", b.read("in L2"), 5)
	elapse(opts.LockLease * 3 / 2)
	Equal(t, "the queued key's loads, and lock", fmt.Sprint(f.db.loadsOf("b"), f.lock("b")), "0")
	load.finish(nil)
	Equal(t, "the queued read", Receive(t, queued), result{})
}

func TestADeadInstancesFleetPermitsComeBack(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		opts := options{MaxFleetLoads: 2, LockLease: time.Second}
		dead, b := f.start(opts), f.start(opts)
		dead.holdLoad("a")
		dead.holdLoad("b")
		dead.net.Reset(faultnet.All)
		b.holdLoad("c")
		b.holdLoad("d")
	})
}

func TestWithoutRedisMaxLoadsAloneApplies(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{MaxFleetLoads: 1, MaxLoads: 3, LockLease: time.Hour})
	first := a.holdLoad("a")
	queued := a.startHeldRead("b")
	f.awaitPermitRequests(2)
	a.net.Reset(faultnet.All)
	Receive(t, queued.loading)
	third := a.holdLoad("c")
	fourth := a.join("d")
	Equal(t, "loads", a.Stats().Loads, 3)

	a.net.Heal()
	for _, load := range []*heldLoad{first, queued, third} {
		Must(t, load.finish(nil).err)
	}
	Must(t, Receive(t, fourth).err)
	f.awaitPermitRequests(0)
}

func TestMaxLoads(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{MaxLoads: 3})
	Must(t, f.start(options{}).Set(ctx, "in L2", 5))
	held := []*heldLoad{a.holdLoad("a"), a.holdLoad("b"), a.holdLoad("c")}
	queued := a.join("d")
	Equal(t, "an L2 hit needs no permit", a.read("in L2"), 5)
	Equal(t, "loads", a.Stats().Loads, 3)
	held[0].finish(nil)
	Equal(t, "queued read", Receive(t, queued), result{})
}
