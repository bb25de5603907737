package cache_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/codec"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests measure the whole process, so none is parallel.

func connect(t testing.TB, r *Redis) *cache.Client {
	client, err := cache.NewClient(r.Client(t), cache.ClientOptions{Timeout: 20 * time.Second})
	Must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func loadUser[K comparable](context.Context, K) (User, error) { return User{ID: 1, Name: "Ada"}, nil }

func hitAllocations[K comparable](t *testing.T, client *cache.Client, name string, key K, opts cache.Options[K, User]) {
	opts.TTL = time.Hour
	opts.MaxLag = time.Hour
	c, err := cache.New(client, name, opts)
	Must(t, err)
	get := c.Wrap(loadUser[K])
	Equal(t, name, testing.AllocsPerRun(1000, func() { _, _ = get(ctx, key) }), 0)
	Equal(t, name+": hits", c.Stats().LocalHits, 1000)
}

func TestHitAllocatesNothing(t *testing.T) {
	type pair struct {
		Tenant string
		ID     uint32
	}
	client := connect(t, Start(t))
	hitAllocations(t, client, "string", "k", cache.Options[string, User]{})
	hitAllocations(t, client, "integer", int64(-1234567), cache.Options[int64, User]{})
	hitAllocations(t, client, "uuid", [16]byte{1}, cache.Options[[16]byte, User]{})
	hitAllocations(t, client, "struct", pair{"a:b", 7}, cache.Options[pair, User]{})
	hitAllocations(t, client, "everything", 7, cache.Options[int, User]{
		Strict: true, RefreshAhead: true, StaleIfError: time.Hour, Tags: func(int, User) []string { return []string{"t"} },
	})
}

func TestL2HitAllocatesLittle(t *testing.T) {
	r := Real(t)
	c, err := cache.New(connect(t, r), "c", cache.Options[int, User]{TTL: time.Hour, LocalBytes: -1})
	Must(t, err)
	rdb, get := r.Client(t), c.Wrap(loadUser[int])
	bare := testing.AllocsPerRun(200, func() { rdb.Get(ctx, "corral:{c:1}") })
	if hit := testing.AllocsPerRun(200, func() { _, _ = get(ctx, 1) }); hit > bare+22 {
		t.Errorf("a hit makes %v allocations, and a bare GET %v", hit, bare)
	}
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestHeapLevelsOffUnderChurn(t *testing.T) {
	const budget = 4 << 20
	for size, keys := range map[int]int{8: 80_000, 2000: 20_000, 100_000: 400} {
		client := cache.NewLocalClient()
		before := heap()
		c, err := cache.New(client, "c", cache.Options[int, []byte]{TTL: time.Hour, LocalBytes: budget})
		Must(t, err)
		value := make([]byte, size)
		for key := range keys {
			Must(t, c.Set(ctx, key, value))
		}
		if grown := heap() - before; grown > 2*budget || grown < budget/2 {
			t.Errorf("with %d-byte values the heap grew by %.1f times LocalBytes", size, float64(grown)/budget)
		}
		Equal(t, "some were evicted", c.Stats().Evictions > 0, true)
		Must(t, client.Close())
	}
}

func TestTimesInAZoneAreChargedFor(t *testing.T) {
	times := slices.Repeat([]time.Time{time.Unix(1_700_000_000, 0).In(time.FixedZone("", 19800))}, 50)
	for _, c := range []codec.Codec{codec.Msgpack(), codec.JSON()} {
		client := cache.NewLocalClient()
		before := heap()
		days, err := cache.New(client, "c", cache.Options[int, []time.Time]{TTL: time.Hour, Codec: c})
		Must(t, err)
		for key := range 1000 {
			Must(t, days.Set(ctx, key, times))
		}
		ratio := float64(heap()-before) / float64(days.Stats().LocalBytes)
		t.Logf("%v: %.2f", c, ratio)
		if ratio > 1.5 || ratio < 1/1.5 {
			t.Errorf("%v: the heap is %.2f times what is charged", c, ratio)
		}
		Must(t, client.Close())
	}
}

func TestCloseUnderTraffic(t *testing.T) {
	rdb := Start(t).Client(t)
	Must(t, rdb.Ping(ctx).Err())
	before := goleak.IgnoreCurrent()
	for range 5 {
		client, err := cache.NewClient(rdb, cache.ClientOptions{Timeout: 20 * time.Second, Logger: new(LogBuffer).Logger()})
		Must(t, err)
		c, err := cache.New(client, "c", cache.Options[string, User]{
			TTL: 5 * time.Millisecond, StaleWhileRevalidate: time.Hour, LocalBytes: 20_000, Strict: true, MaxLoads: 4,
		})
		Must(t, err)
		var traffic sync.WaitGroup
		for worker := range 16 {
			traffic.Go(func() {
				var err error
				for i := 0; err == nil; i++ {
					key := strconv.Itoa(i % 200)
					switch {
					case worker == 0 && i%50 == 0:
						err = c.Clear(ctx)
					case worker < 3:
						err = c.Set(ctx, key, User{})
					default:
						_, err = c.GetOrLoad(ctx, key, loadUser[string])
					}
				}
				if !errors.Is(err, cache.ErrClosed) {
					t.Error(err)
				}
			})
		}
		Eventually(t, "there is traffic", func() bool { return c.Stats().Misses > 300 })
		Must(t, client.Close())
		traffic.Wait()
	}
	Must(t, rdb.Ping(ctx).Err())
	Eventually(t, "no goroutine is left", func() bool {
		return goleak.Find(before, goleak.IgnoreAnyFunction("github.com/alicebob/miniredis/v2/server.(*Server).servePeer"),
			goleak.IgnoreAnyFunction("github.com/alicebob/miniredis/v2/server.(*Server).servePeer.func2")) == nil
	})
}

func TestFrozenRedisPilesNothingUp(t *testing.T) {
	r := Real(t)
	client, err := cache.NewClient(r.Client(t), cache.ClientOptions{Timeout: 50 * time.Millisecond, Logger: new(LogBuffer).Logger()})
	Must(t, err)
	defer client.Close()
	c, err := cache.New(client, "c", cache.Options[int, User]{TTL: time.Hour, LocalBytes: 1 << 20})
	Must(t, err)
	Must(t, r.Servers[0].Pause())
	goroutines, bytes := runtime.NumGoroutine(), heap()
	for key := range 25_000 {
		_, err := c.GetOrLoad(ctx, key, loadUser[int])
		Must(t, err)
		Equal(t, "the write fails", errors.Is(c.Delete(ctx, -key), cache.ErrUnavailable), true)
	}
	Equal(t, "few more goroutines", runtime.NumGoroutine()-goroutines < 60, true)
	Equal(t, "little more heap", heap()-bytes < 8<<20, true)
}

func TestClosedCachesLeaveNothingBehind(t *testing.T) {
	client, err := cache.NewClient(Real(t).Client(t), cache.ClientOptions{Timeout: 20 * time.Second, LocalBytes: 64 << 20})
	Must(t, err)
	defer client.Close()
	var freed atomic.Int64
	const tenants = 20
	for i := range int64(tenants) {
		c, err := cache.New(client, "tenant", cache.Options[int, User]{
			TTL: time.Hour, LocalBytes: i % 2 * 4096, Strict: true, MaxFleetLoads: 4,
		})
		Must(t, err)
		for key := range 10 {
			_, err = c.GetOrLoad(ctx, key, loadUser[int])
			Must(t, err)
		}
		runtime.AddCleanup(c, func(int) { freed.Add(1) }, 0)
		Must(t, c.Close())
	}
	Eventually(t, "the closed caches are collected", func() bool {
		runtime.GC()
		return freed.Load() >= tenants-1
	})
}
