package cache_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/cache/cachetest"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/loader"
)

type intCache = cache.Cache[string, int]

// inVirtualTime gives test an instance for each of opts.
func inVirtualTime(t *testing.T, test func(*testing.T, []*intCache), opts ...options) {
	synctest.Test(t, func(t *testing.T) {
		var caches []*intCache
		for i, client := range cachetest.Fleet(t, len(opts)) {
			opts[i].Jitter = -1
			c, err := cache.New(client, "c", opts[i])
			Must(t, err)
			caches = append(caches, c)
		}
		synctest.Wait()
		test(t, caches)
	})
}

// loadOf returns what a read of key gets, if its loader would return v.
func loadOf(c *intCache, key string, v int, inLoader ...func(context.Context)) string {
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

func lasting(ttl time.Duration) func(context.Context) {
	return func(ctx context.Context) { cache.SetTTL(ctx, ttl) }
}

func TestLoweredTTLAppliesToStoredEntries(t *testing.T) {
	byValue := func(string, int) time.Duration { return time.Hour }
	inVirtualTime(t, func(t *testing.T, c []*intCache) {
		old := c[0]
		lowered := c[1]
		stale := c[2]
		byFunc := c[3]
		for _, key := range []string{"young", "old", "stale", "by func"} {
			loadOf(old, key, 1)
		}
		loadOf(old, "absent", -1)
		time.Sleep(time.Second)
		Equal(t, "within the new TTL", loadOf(lowered, "young", 2), "1")
		time.Sleep(1001 * time.Millisecond)
		Equal(t, "past it, from L1 and L2", loadOf(lowered, "young", 2)+loadOf(lowered, "old", 2)+loadOf(lowered, "absent", 2), "222")
		Equal(t, "under a TTLFunc", loadOf(byFunc, "by func", 2), "1")

		tracked, wasStale := cache.TrackStale(ctx)
		v, err := stale.GetOrLoad(tracked, "stale", func(context.Context, string) (int, error) { return 0, errLoad })
		Equal(t, "within StaleIfError", fmt.Sprint(v, err, wasStale()), "1 <nil> true")
	}, options{TTL: 24 * time.Hour}, options{TTL: 2 * time.Second}, options{TTL: time.Second, StaleIfError: time.Minute}, options{TTL: time.Second, TTLFunc: byValue})
}

func TestATTLOfItsOwnHoldsOnEveryInstance(t *testing.T) {
	opts := options{TTL: 2 * time.Second}
	inVirtualTime(t, func(t *testing.T, c []*intCache) {
		Must(t, c[0].SetFor(ctx, "set long", 1, 5*time.Second))
		Must(t, c[0].SetFor(ctx, "set short", 1, time.Second))
		loadOf(c[0], "set none", 1)
		Must(t, c[0].SetFor(ctx, "set none", 3, 0))
		loadOf(c[0], "long", 1, lasting(time.Second), lasting(5*time.Second))
		loadOf(c[0], "short", 1, lasting(time.Second))
		loadOf(c[0], "absent", -1, lasting(5*time.Second))
		Equal(t, "to its caller", loadOf(c[0], "none", 1, lasting(-1)), "1")
		Equal(t, "not cached", loadOf(c[0], "none", 2)+loadOf(c[0], "set none", 2), "22")

		time.Sleep(1100 * time.Millisecond)
		Equal(t, "shorter", loadOf(c[0], "short", 2)+loadOf(c[1], "set short", 2), "22")
		time.Sleep(3 * time.Second)
		for _, in := range c {
			Equal(t, "longer", loadOf(in, "long", 2)+loadOf(in, "set long", 2)+loadOf(in, "absent", 2), "11absent")
		}
		time.Sleep(time.Second)
		Equal(t, "past that", loadOf(c[1], "long", 2)+loadOf(c[0], "set long", 2), "22")
	}, opts, opts)
}

func TestSetTTLIsOfOneLoad(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, caches []*intCache) {
		c := caches[0]
		never := func(ctx context.Context, _ string) (int, error) { cache.SetTTL(ctx, 0); return 1, nil }
		cache.SetTTL(ctx, 0)
		loadOf(c, "outer", 1, func(ctx context.Context) {
			_, _ = c.GetOrLoad(ctx, "inner", never)
			_, _ = c.GetOrLoad(cache.Bypass(ctx), "bypassed", never)
		})
		Equal(t, "outer and inner", loadOf(c, "outer", 2)+loadOf(c, "inner", 2), "12")

		batch := func(ctx context.Context, _ []string) (map[string]int, error) {
			cache.SetTTL(ctx, 0)
			return map[string]int{"a": 1, "b": 1}, nil
		}
		_, err := c.GetOrLoadMany(ctx, []string{"a", "b"}, batch)
		Must(t, err)
		coalesced := c.Wrap(loader.Coalesce(batch, loader.CoalesceOptions{MaxBatch: 2, Window: time.Minute}))
		first := Go(func() error { _, err := coalesced(ctx, "a"); return err })
		_, err = coalesced(ctx, "b")
		Must(t, err)
		Must(t, <-first)
		Equal(t, "each key of a batch", loadOf(c, "a", 2)+loadOf(c, "b", 2), "22")
	}, options{TTL: time.Hour})
}

// previousOf returns what the loader of "k" is told, which then returns v.
func previousOf(c *intCache, v int) (told string) {
	loadOf(c, "k", v, func(ctx context.Context) {
		_, ofAnotherType := cache.Previous[string](ctx)
		old, ok := cache.Previous[int](ctx)
		told = fmt.Sprint(old, ok || ofAnotherType)
	})
	synctest.Wait()
	return told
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
			inVirtualTime(t, func(t *testing.T, c []*intCache) {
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

func TestPreviousIsNotWhatAnUnheardWriteRemoved(t *testing.T) {
	f := oneServer(t)
	const ttl = 20 * time.Millisecond
	deaf := f.start(options{TTL: ttl, MaxLag: time.Hour})
	deaf.read("k")
	deaf.net.DropMessages()
	f.start(options{}).update("k")
	elapse(ttl)
	loadOf(deaf.Cache, "k", 1, func(ctx context.Context) {
		if old, ok := cache.Previous[int](ctx); ok {
			t.Errorf("it is told of %d", old)
		}
	})
}

func TestAnAuditIsToldOfNoPreviousValue(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, c []*intCache) {
		var told []bool
		for range 2 {
			loadOf(c[0], "k", 1, func(ctx context.Context) {
				_, ok := cache.Previous[int](ctx)
				told = append(told, ok)
			})
			synctest.Wait()
		}
		Equal(t, "the load and the audit", fmt.Sprint(told), "[false false]")
	}, options{TTL: time.Hour, Audit: 1})
}
