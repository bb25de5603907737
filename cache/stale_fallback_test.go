package cache_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover StaleIfError when the loader is slow or keeps failing.

func TestSlowLoadFallsBackToAStaleValue(t *testing.T) {
	for name, c := range map[string]struct{ soft, deadline, want time.Duration }{
		"a deadline":         {deadline: 300 * ms, want: 270 * ms},
		"a far deadline":     {deadline: 5 * time.Second, want: 4900 * ms},
		"SoftTimeout":        {soft: 50 * ms, want: 50 * ms},
		"SoftTimeout, first": {soft: 50 * ms, deadline: 300 * ms, want: 50 * ms},
		"a deadline, first":  {soft: time.Second, deadline: 300 * ms, want: 270 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			opts := firstVersionExpires(options{StaleIfError: time.Hour, SoftTimeout: c.soft, ReplicaLag: -1})
			withLocalCache(t, opts, func(t *testing.T, users *cache.Cache[string, int]) {
				Must(t, users.SetMany(ctx, map[string]int{"k": 0, "a": 0, "b": 0}))
				time.Sleep(briefTTL)
				slow := func(context.Context, []string) (map[string]int, error) {
					time.Sleep(20 * time.Second)
					return map[string]int{"k": 1, "a": 1, "b": 1}, nil
				}
				read := func(keys ...string) string {
					ctx, wasStale := cache.TrackStale(ctx)
					if c.deadline > 0 {
						var cancel context.CancelFunc
						ctx, cancel = context.WithTimeout(ctx, c.deadline)
						defer cancel()
					}
					began := time.Now()
					values, err := users.GetOrLoadMany(ctx, keys, slow)
					return fmt.Sprint(values, err, wasStale(), time.Since(began))
				}
				Equal(t, "the flight leader", read("k"), fmt.Sprint("map[k:0] <nil> true ", c.want))
				Equal(t, "a read that joins one flight and leads two", read("k", "a", "b"),
					fmt.Sprint("map[a:0 b:0 k:0] <nil> true ", c.want))
				time.Sleep(20 * time.Second)
				Equal(t, "the loads went on", read("k", "a", "b"), "map[a:1 b:1 k:1] <nil> false 0s")
				Equal(t, "loads", users.Stats().Loads, 3)
			})
		})
	}
}

func TestALargeBatchWaitsOnceForItsStaleValues(t *testing.T) {
	opts := firstVersionExpires(options{StaleIfError: time.Hour, MaxBatch: 10})
	hung := func(ctx context.Context, _ []string) (map[string]int, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	keys := numbered(200)
	withLocalCache(t, opts, func(t *testing.T, c *cache.Cache[string, int]) {
		for _, key := range keys {
			Must(t, c.Set(ctx, key, 0))
		}
		time.Sleep(briefTTL)
		brief, cancel := context.WithTimeout(ctx, 300*ms)
		defer cancel()
		began := time.Now()
		values, err := c.GetOrLoadMany(brief, keys, hung)
		Equal(t, "values, error and time", fmt.Sprint(len(values), err, time.Since(began)), "200 <nil> 270ms")
	})

	f := oneServer(t)
	f.start(opts).expire(keys...)
	opts.SoftTimeout = ms
	cold := f.start(opts)
	values, err := cold.GetOrLoadMany(ctx, keys, hung)
	Equal(t, "from L2, and keys loaded", fmt.Sprint(len(values), err, cold.Stats().Loads <= 10), "200 <nil> true")
}

func TestSoftTimeoutWithNothingStaleWaits(t *testing.T) {
	opts := firstVersionExpires(options{StaleIfError: time.Hour, SoftTimeout: 50 * ms})
	withLocalCache(t, opts, func(t *testing.T, c *cache.Cache[string, int]) {
		get := c.Wrap(func(context.Context, string) (int, error) {
			time.Sleep(time.Second)
			return 1, nil
		})
		Equal(t, "a cold key", fmt.Sprint(get(ctx, "cold")), "1 <nil>")

		Must(t, c.Set(ctx, "k", 0))
		time.Sleep(briefTTL)
		read := Go(func() string { return fmt.Sprint(get(ctx, "k")) })
		synctest.Wait()
		Must(t, c.Delete(ctx, "k"))
		Equal(t, "a key that is deleted during the wait", <-read, "1 <nil>")
	})
}

func TestStaleValueFromL2IsServedWhileAnotherInstanceLoads(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		opts := firstVersionExpires(options{StaleIfError: time.Hour})
		loading := f.start(opts)
		opts.SoftTimeout = ms
		opts.LocalBytes = -1
		waiting := f.start(opts)
		loading.expire("k", "own")
		load := loading.holdLoad("k")
		Equal(t, "while another instance loads", waiting.readTracked("k"), "0 true <nil>")
		load.finish(nil)
		waiting.awaitValue("k", 1)
		Equal(t, "loads", f.db.loadsOf("k"), 1)

		own := waiting.holdLoad("own")
		Equal(t, "while it loads itself", Receive(t, own.result), result{})
		own.release <- nil
		Eventually(t, "the load has gone on", func() bool {
			v, _, _ := loading.Get(ctx, "own")
			return v == 1
		})
	})
}

func TestRemovedValueIsNotServedDuringASlowLoad(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		a := f.start(tagged(firstVersionExpires(options{StaleIfError: time.Hour, SoftTimeout: ms, LocalBytes: -1})))
		Must(t, a.Set(ctx, "k", 0))
		elapse(briefTTL)
		load := a.holdLoad("k")
		Equal(t, "before the write", Receive(t, load.result), result{})
		Must(t, write(a))

		brief, cancel := context.WithTimeout(ctx, 50*ms)
		defer cancel()
		v, err := a.GetOrLoad(brief, "k", func(ctx context.Context, _ string) (int, error) {
			<-ctx.Done()
			return 0, ctx.Err()
		})
		Equal(t, "the removed value is served", v == 0 && err == nil, false)
	})
}

func TestFailingLoadsBackOff(t *testing.T) {
	withLocalCache(t, firstVersionExpires(options{StaleIfError: time.Hour}), func(t *testing.T, c *cache.Cache[string, int]) {
		Must(t, c.Set(ctx, "k", 0))
		time.Sleep(briefTTL)
		var up atomic.Bool
		get := c.Wrap(func(context.Context, string) (int, error) {
			if !up.Load() {
				return 0, errLoad
			}
			return 1, nil
		})
		for range 600 {
			Equal(t, "answer", fmt.Sprint(get(ctx, "k")), "0 <nil>")
			time.Sleep(5 * ms)
		}
		Equal(t, "loads in 3 s, and stale answers", [2]uint64{c.Stats().Loads, c.Stats().StaleAnswers}, [2]uint64{4, 600})
		up.Store(true)
		time.Sleep(time.Second)
		Equal(t, "after the pause", fmt.Sprint(get(ctx, "k")), "1 <nil>")
	})
}

func TestBackoffIsFleetWideAndNeedsAStaleValue(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		opts := firstVersionExpires(options{StaleIfError: time.Hour})
		a := f.start(opts)
		a.expire("k")
		for _, key := range []string{"k", "cold"} {
			f.plantBackoff(key)
		}
		b := f.start(opts)
		Equal(t, "from L2", b.readTracked("k"), "0 true <nil>")
		fetches := b.net.Count(faultnet.Script("fetch"))
		Equal(t, "and then from L1", b.readTracked("k"), "0 true <nil>")
		Equal(t, "loads and fetches", [2]int{f.db.loadsOf("k"), int(fetches.Commands.Load())}, [2]int{})

		Equal(t, "a key with no stale value", b.readTracked("cold"), "0 false <nil>")
		Must(t, a.Clear(ctx))
		b.awaitCurrent(time.Now())
		Equal(t, "a key whose stale value was removed", b.readTracked("k"), "1 false <nil>")
	})
}
