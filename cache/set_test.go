package cache_test

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// stored returns what a Get finds of "k", or "missing".
func (in *instance) stored() string {
	in.fleet.t.Helper()
	v, ok, err := in.Get(ctx, "k")
	Must(in.fleet.t, err)
	if !ok {
		return "missing"
	}
	return fmt.Sprint(v)
}

// holdSet starts a Set of "k", and returns when the Set has taken the lock but not yet stored the
// value. Calling finish lets the Set end.
func (in *instance) holdSet(v int) (finish func()) {
	t := in.fleet.t
	second := in.net.HoldRequest(faultnet.Script("replace"))
	ended := Go(func() error { return in.Set(ctx, "k", v) })
	Receive(t, second.Reached())
	return func() {
		t.Helper()
		second.Release()
		Must(t, Receive(t, ended))
	}
}

func TestSetLeavesNoGap(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.start(options{})
		l2 := f.start(options{LocalBytes: -1})
		Must(t, a.Set(ctx, "k", 1))
		finish := a.holdSet(2)
		Equal(t, "in the middle", l2.stored()+a.stored(), "11")
		finish()
		Equal(t, "afterwards", l2.stored()+a.stored(), "22")
		Equal(t, "the writer's L1 hits", a.Stats().LocalHits, 2)
		Equal(t, "the lock", f.lock("k"), "")
	})
}

func TestSetsThatOverlap(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.start(options{})
		b := f.start(options{})
		l2 := f.start(options{LocalBytes: -1})
		for _, before := range []string{"missing", "4"} {
			Equal(t, "before", l2.stored(), before)
			earlier, later := a.holdSet(1), b.holdSet(2)
			earlier()
			Equal(t, "after the earlier", l2.stored(), "1")
			Equal(t, "the later keeps its lock", f.lock("k") != "", true)
			later()
			Equal(t, "after both", l2.stored(), "2")

			earlier = a.holdSet(3)
			Must(t, b.Set(ctx, "k", 4))
			earlier()
			Equal(t, "after the earlier has come last", l2.stored()+a.stored(), "44")
		}
	})
}

func TestSetIsNoMissUnderAStreamOfSets(t *testing.T) {
	t.Parallel()
	local := cache.NewLocalClient()
	defer local.Close()
	alone, err := cache.New(local, "c", options{TTL: time.Hour})
	Must(t, err)
	f := newFleet(t, Start(t))
	for _, caches := range [][3]*cache.Cache[string, int]{
		{alone, alone, alone}, {f.start(tagged(options{})).Cache, f.start(tagged(options{})).Cache, f.start(tagged(options{})).Cache},
	} {
		Must(t, caches[0].Set(ctx, "k", 0))
		var writers []<-chan error
		for _, c := range caches[:2] {
			writers = append(writers, Go(func() (err error) {
				for i := 0; i < 150 && err == nil; i++ {
					err = c.Set(ctx, "k", i)
				}
				return err
			}))
		}
		for len(writers[0])+len(writers[1]) < 2 {
			_, ok, err := caches[2].Get(ctx, "k")
			Equal(t, "a Get", fmt.Sprint(ok, err), "true <nil>")
		}
		Must(t, <-writers[0])
		Must(t, <-writers[1])
	}
}

func TestSetLosesToAWriteInItsMiddle(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		a := f.start(tagged(options{}))
		b := f.start(tagged(options{}))
		a.read("k")
		finish := a.holdSet(7)
		Must(t, write(b))
		finish()
		Equal(t, "in L2", f.start(tagged(options{})).read("k"), 1)
		a.awaitValue("k", 1)
	})
}

// The Delete's notification arrives before the reply that says that the Set's value was stored.
func TestSetKeepsOutOfL1WhatALaterWriteRemoved(t *testing.T) {
	f := oneServer(t)
	a, b := f.start(options{}), f.start(options{})
	Must(t, a.Set(ctx, "canary", 0))
	reply := a.net.HoldReply(faultnet.Script("replace"))
	ended := Go(func() error { return a.Set(ctx, "k", 7) })
	Eventually(t, "it is stored", func() bool { return f.inL2("k") })
	Must(t, b.Delete(ctx, "k", "canary"))
	Eventually(t, "the notification has arrived", func() bool { return a.Stats().LocalEntries == 0 })
	reply.Release()
	Must(t, Receive(t, ended))
	Equal(t, "afterwards", a.stored(), "missing")
}

func TestReplayedSetDoesNotUndoALaterOne(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.start(options{})
		l2 := f.start(options{LocalBytes: -1})
		Must(t, a.Set(ctx, "warm", 0))
		begin := a.net.Capture(faultnet.Script("force_acquire"))
		commit := a.net.Capture(faultnet.Script("replace"))
		Must(t, a.Set(ctx, "k", 1))
		Must(t, a.Set(ctx, "k", 2))
		for _, step := range []*faultnet.Rule{commit, begin, commit} {
			Must(t, step.Replay())
			Equal(t, "after a replay", l2.stored(), "2")
		}
		Must(t, a.Delete(ctx, "k"))
		finish := a.holdSet(3)
		Must(t, commit.Replay())
		Equal(t, "after a replay in the middle of a later Set", l2.stored(), "missing")
		finish()
	})
}

func TestSetWhoseLockIsLostLeavesNoOlderValue(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	other := f.start(options{Version: "other", LocalBytes: -1})
	for _, versions := range [][]*instance{{a}, {a, other}} {
		Must(t, a.Delete(ctx, "k"))
		for _, in := range versions {
			in.read("k")
		}
		finish := a.holdSet(7)
		Must(t, f.admin.Del(ctx, f.entryKey("k")+":lock").Err())
		finish()
		Equal(t, "the other version's", other.stored(), "missing")
		Equal(t, "an older value is left", f.start(options{}).stored() == "0", false)
	}
}

func TestSetComesAfterWritesThatItWasNotNotifiedOf(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		opts := tagged(options{MaxLag: time.Hour})
		unnotified, b := f.start(opts), f.start(opts)
		unnotified.net.DropMessages()
		for _, write := range []string{"DeleteTags", "Clear"} {
			Must(t, writes[write](b))
			Must(t, unnotified.Set(ctx, "k", 7))
			Equal(t, "after "+write, f.start(opts).stored(), "7")
		}
	})
}

func TestSetOfALargeValueReachesRedisBeforeItsRecord(t *testing.T) {
	f := oneServer(t)
	opts := cache.Options[string, []int]{Strict: true}
	a := newCache(t, f.start(options{}), "large", opts)
	b := newCache(t, f.start(options{}), "large", opts)
	for version := range 3 {
		value := make([]int, 200_000)
		for i := range value {
			value[i] = version + i*i
		}
		Must(t, a.Set(ctx, "k", value))
		got, ok, err := b.Get(ctx, "k")
		Equal(t, "a Strict reader", strings.TrimSpace(fmt.Sprintln(ok, err, got[:1])), fmt.Sprintf("true <nil> [%d]", version))
	}
}

func TestSetRevokesALoadThoughItsOwnLockWasLost(t *testing.T) {
	f := oneServer(t)
	a, b := f.start(options{}), f.start(options{})
	load := b.holdLoad("k")
	held := f.lock("k")
	f.db.commit("k")
	finish := a.holdSet(1)
	// The load's lock comes back, as it could in a failover.
	Must(t, f.admin.Set(ctx, f.entryKey("k")+":lock", held, time.Hour).Err())
	finish()
	load.finish(nil)
	Equal(t, "afterwards", f.start(options{}).read("k"), 1)
}

// In virtual time Redis's clock does not advance, so timestamps cannot order the Sets.
func TestSetsInOneInstant(t *testing.T) {
	opts := options{TTL: time.Hour, LocalBytes: -1}
	withVirtualFleet(t, func(t *testing.T, caches []*intCache) {
		for round := range 100 {
			var writers sync.WaitGroup
			for _, c := range caches {
				writers.Go(func() {
					err := c.Set(ctx, "k", round)
					if v, ok, _ := c.Get(ctx, "k"); v != round || !ok || err != nil {
						t.Errorf("round %d: got %d, %t, %v", round, v, ok, err)
					}
				})
			}
			writers.Wait()
		}
	}, opts, opts, opts)
}

func TestSetOfAKeyThatDoesNotEqualItself(t *testing.T) {
	opts := cache.Options[float64, int]{KeyFunc: func(k float64) string { return fmt.Sprint(k) }}
	c := newCache(t, oneServer(t).start(options{}), "floats", opts)
	Must(t, c.Set(ctx, math.NaN(), 7))
	v, ok, err := c.Get(ctx, math.NaN())
	Equal(t, "its value", fmt.Sprint(v, ok, err), "7 true <nil>")
}
