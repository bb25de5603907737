package cache_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/loader"
)

// readOrLoad returns, as text, what a read of key gets when its loader would run inLoader and
// return v. A negative v stands for an absent row.
func readOrLoad(c *intCache, key string, v int, inLoader ...func(context.Context)) string {
	got, err := c.GetOrLoad(ctx, key, func(ctx context.Context, _ string) (int, error) {
		for _, do := range inLoader {
			do(ctx)
		}
		if v < 0 {
			return 0, cache.ErrNotFound
		}
		return v, nil
	})
	if err != nil {
		return "absent"
	}
	return fmt.Sprint(got)
}

func setTTL(ttl time.Duration) func(context.Context) {
	return func(ctx context.Context) { cache.SetTTL(ctx, ttl) }
}

func TestLoweredTTLAppliesToStoredEntries(t *testing.T) {
	byValue := func(string, int) time.Duration { return time.Hour }
	opts := []options{
		{TTL: 24 * time.Hour},
		{TTL: 2 * time.Second},
		{TTL: time.Second, StaleIfError: time.Minute},
		{TTL: time.Second, TTLFunc: byValue},
	}
	withVirtualFleet(t, func(t *testing.T, c []*intCache) {
		old := c[0]
		lowered := c[1]
		stale := c[2]
		byFunc := c[3]
		for _, key := range []string{"young", "old", "stale", "by func"} {
			readOrLoad(old, key, 1)
		}
		readOrLoad(old, "absent", -1)
		time.Sleep(time.Second)
		Equal(t, "within the new TTL", readOrLoad(lowered, "young", 2), "1")
		time.Sleep(1001 * time.Millisecond)
		Equal(t, "past the new TTL, from L1 and L2",
			readOrLoad(lowered, "young", 2)+readOrLoad(lowered, "old", 2)+readOrLoad(lowered, "absent", 2), "222")
		Equal(t, "under a TTLFunc", readOrLoad(byFunc, "by func", 2), "1")

		tracked, wasStale := cache.TrackStale(ctx)
		v, err := stale.GetOrLoad(tracked, "stale", func(context.Context, string) (int, error) { return 0, errLoad })
		Equal(t, "within StaleIfError", fmt.Sprint(v, err, wasStale()), "1 <nil> true")
	}, opts...)
}

func TestAnEntrysOwnTTLHoldsOnEveryInstance(t *testing.T) {
	opts := options{TTL: 2 * time.Second}
	withVirtualFleet(t, func(t *testing.T, c []*intCache) {
		Must(t, c[0].SetFor(ctx, "set long", 1, 5*time.Second))
		Must(t, c[0].SetFor(ctx, "set short", 1, time.Second))
		readOrLoad(c[0], "set none", 1)
		Must(t, c[0].SetFor(ctx, "set none", 3, 0))
		readOrLoad(c[0], "long", 1, setTTL(time.Second), setTTL(5*time.Second))
		readOrLoad(c[0], "short", 1, setTTL(time.Second))
		readOrLoad(c[0], "absent", -1, setTTL(5*time.Second))
		Equal(t, "to its caller", readOrLoad(c[0], "none", 1, setTTL(-1)), "1")
		Equal(t, "not cached", readOrLoad(c[0], "none", 2)+readOrLoad(c[0], "set none", 2), "22")

		time.Sleep(1100 * time.Millisecond)
		Equal(t, "shorter", readOrLoad(c[0], "short", 2)+readOrLoad(c[1], "set short", 2), "22")
		time.Sleep(3 * time.Second)
		for _, in := range c {
			Equal(t, "longer", readOrLoad(in, "long", 2)+readOrLoad(in, "set long", 2)+readOrLoad(in, "absent", 2), "11absent")
		}
		time.Sleep(time.Second)
		Equal(t, "past that", readOrLoad(c[1], "long", 2)+readOrLoad(c[0], "set long", 2), "22")
	}, opts, opts)
}

func TestSetTTLAppliesToOneLoad(t *testing.T) {
	withVirtualFleet(t, func(t *testing.T, caches []*intCache) {
		c := caches[0]
		never := func(ctx context.Context, _ string) (int, error) {
			cache.SetTTL(ctx, 0)
			return 1, nil
		}
		cache.SetTTL(ctx, 0)
		readOrLoad(c, "outer", 1, func(ctx context.Context) {
			_, _ = c.GetOrLoad(ctx, "inner", never)
			_, _ = c.GetOrLoad(cache.Bypass(ctx), "bypassed", never)
		})
		Equal(t, "outer and inner", readOrLoad(c, "outer", 2)+readOrLoad(c, "inner", 2), "12")

		batch := func(ctx context.Context, _ []string) (map[string]int, error) {
			cache.SetTTL(ctx, 0)
			return map[string]int{"a": 1, "b": 1}, nil
		}
		_, err := c.GetOrLoadMany(ctx, []string{"a", "b"}, batch)
		Must(t, err)
		coalesced := c.Wrap(loader.Coalesce(batch, loader.CoalesceOptions{MaxBatch: 2, Window: time.Minute}))
		first := Go(func() error {
			_, err := coalesced(ctx, "a")
			return err
		})
		_, err = coalesced(ctx, "b")
		Must(t, err)
		Must(t, <-first)
		Equal(t, "each key of a batch", readOrLoad(c, "a", 2)+readOrLoad(c, "b", 2), "22")
	}, options{TTL: time.Hour})
}

// previousOf reads "k" with a loader that returns v, and returns what Previous gave that loader.
func previousOf(c *intCache, v int) (seen string) {
	readOrLoad(c, "k", v, func(ctx context.Context) {
		_, ofAnotherType := cache.Previous[string](ctx)
		old, ok := cache.Previous[int](ctx)
		seen = fmt.Sprint(old, ok || ofAnotherType)
	})
	synctest.Wait()
	return seen
}

func TestPrevious(t *testing.T) {
	const ttl = time.Second
	for name, opts := range map[string]options{
		"from L1":      {},
		"from L2":      {LocalBytes: -1, StaleIfError: time.Hour},
		"in a refresh": {StaleWhileRevalidate: time.Hour},
	} {
		opts.TTL = ttl
		t.Run(name, func(t *testing.T) {
			withVirtualFleet(t, func(t *testing.T, c []*intCache) {
				Equal(t, "at first", previousOf(c[0], 1), "0 false")
				time.Sleep(ttl + time.Millisecond)
				Equal(t, "past the TTL", previousOf(c[0], 2), "1 true")
				for name, write := range writes {
					if name != "Set" {
						Must(t, write(&instance{Cache: c[1]}))
						synctest.Wait()
						Equal(t, "after "+name, previousOf(c[0], -1), "0 false")
						time.Sleep(ttl + time.Millisecond)
						Equal(t, "after absence", previousOf(c[0], 3), "0 false")
					}
				}
			}, tagged(opts), tagged(opts))
		})
	}
	_, ok := cache.Previous[int](ctx)
	Equal(t, "outside a loader", ok, false)
}

func TestPreviousIsNotWhatAWriteRemovedBeforeItsNotification(t *testing.T) {
	f := oneServer(t)
	const ttl = 20 * time.Millisecond
	unnotified := f.start(options{TTL: ttl, MaxLag: time.Hour})
	unnotified.read("k")
	unnotified.net.DropMessages()
	f.start(options{}).update("k")
	elapse(ttl)
	readOrLoad(unnotified.Cache, "k", 1, func(ctx context.Context) {
		if old, ok := cache.Previous[int](ctx); ok {
			t.Errorf("Previous returned %d", old)
		}
	})
}

func TestAnAuditGetsNoPreviousValue(t *testing.T) {
	withVirtualFleet(t, func(t *testing.T, c []*intCache) {
		var seen []bool
		for range 2 {
			readOrLoad(c[0], "k", 1, func(ctx context.Context) {
				_, ok := cache.Previous[int](ctx)
				seen = append(seen, ok)
			})
			synctest.Wait()
		}
		Equal(t, "the load and the audit", fmt.Sprint(seen), "[false false]")
	}, options{TTL: time.Hour, Audit: 1})
}

func TestTTL(t *testing.T) {
	f := oneServer(t)
	opts := options{Jitter: 0.5, TTLFunc: func(key string, _ int) time.Duration {
		return map[string]time.Duration{"never": -time.Hour, "brief": briefTTL - time.Hour}[key] + time.Hour
	}}
	a, b := f.start(opts), f.start(opts)
	var lives []time.Duration
	for _, key := range numbered(50) {
		a.read(key)
		lives = append(lives, f.admin.PTTL(ctx, f.entryKey(key)).Val())
	}
	shortest, longest := slices.Min(lives), slices.Max(lives)
	Equal(t, "jittered within bounds", shortest > 29*time.Minute && longest <= time.Hour && longest-shortest > 5*time.Minute, true)

	a.read("never")
	a.read("never")
	Equal(t, "loads of a value that is not to be cached", f.db.loadsOf("never"), 2)
	a.read("brief")
	b.read("brief")
	f.db.commit("brief")
	elapse(briefTTL)
	Equal(t, "L1 past the entry's TTL", b.read("brief"), 1)
}
