package cache_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/codec"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func newCache[K comparable, V any](t *testing.T, in *instance, name string, opts cache.Options[K, V]) *cache.Cache[K, V] {
	t.Helper()
	opts.TTL = time.Hour
	c, err := cache.New(in.client, name, opts)
	Must(t, err)
	return c
}

func says(t *testing.T, err error, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), want) {
		t.Fatalf("got error %v, want one with %q", err, want)
	}
}

func TestWrongSettingsAreNamed(t *testing.T) {
	client := cache.NewLocalClient()
	defer client.Close()
	for want, opts := range map[string]options{
		"TTLFunc": {}, "TTL is -1ns": {TTL: -1}, "Jitter": {TTL: time.Hour, Jitter: 1}, "MaxLag": {TTL: time.Hour, MaxLag: 5},
		"Shared and Clone": {TTL: time.Hour, Shared: true, Clone: cache.DeepCopy[int]},
		"MaxBatch":         {TTL: time.Hour, MaxBatch: -1}, "LockLease": {TTL: time.Hour, LockLease: -1},
	} {
		_, err := cache.New(client, "c", opts)
		says(t, err, want)
	}
	_, err := cache.New(client, "a:b", options{TTL: time.Hour})
	says(t, err, "name")
	_, err = cache.New(client, "c", cache.Options[float64, int]{TTL: time.Hour})
	says(t, err, "KeyFunc")
	_, err = cache.New(client, "c", cache.Options[int, struct{ Callback func() }]{TTL: time.Hour})
	says(t, err, "Callback")
	_, err = cache.New(client, "c", options{TTL: time.Hour})
	Must(t, err)
	_, err = cache.New(client, "c", options{TTL: time.Hour})
	says(t, err, "already")

	_, err = cache.NewClient((*redis.Client)(nil), cache.ClientOptions{})
	says(t, err, "nil")
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	_, err = cache.NewClient(ring, cache.ClientOptions{})
	says(t, err, "Ring")
	_, err = cache.NewClient(ring, cache.ClientOptions{Prefix: "{a}"})
	says(t, err, "Prefix")
}

func TestAbsence(t *testing.T) {
	f := oneServer(t)
	noRow := errors.New("no row")
	a := f.start(options{NotFound: noRow})
	b := f.start(options{NotFound: noRow})
	for i, reported := range []error{cache.ErrNotFound, sql.ErrNoRows, noRow} {
		key := fmt.Sprint(i)
		for _, in := range []*instance{a, a, b} {
			_, err := in.GetOrLoad(ctx, key, func(context.Context, string) (int, error) { return 1, fmt.Errorf("row: %w", reported) })
			for _, want := range []error{cache.ErrNotFound, sql.ErrNoRows, noRow} {
				is(t, err, want)
			}
		}
		Equal(t, "Get", fmt.Sprint(b.Get(ctx, key)), "0 false <nil>")
		Equal(t, "cached for 30 s at most", f.admin.PTTL(ctx, f.entryKey(key)).Val() <= 30*time.Second, true)
	}
	Equal(t, "loads", a.Stats().Loads+b.Stats().Loads, 3)

	_, err := f.start(options{NotFoundTTL: -1}).GetOrLoad(ctx, "k", func(context.Context, string) (int, error) { return 0, sql.ErrNoRows })
	is(t, err, cache.ErrNotFound)
	Equal(t, "cached although turned off", f.inL2("k"), false)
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

func TestKeysStayText(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a, b := f.start(options{}), f.start(options{})
		keys := []string{"", "}", "{", "a", "a}:lock", "a}", "{a}", "a b\r\n", "\x00\xff", "ключ", "*", strings.Repeat("k", 1024)}
		for i, key := range keys {
			Must(t, a.Set(ctx, key, i))
		}
		for i, key := range keys {
			Equal(t, key, b.read(key), i)
		}
		tooLong := strings.Repeat("k", 1025)
		says(t, a.tryRead(tooLong).err, "MaxKeyBytes")
		says(t, a.Delete(ctx, tooLong, "a"), "MaxKeyBytes")
		Equal(t, "the key beside it is still cached", f.inL2("a"), false)
	})
}

func TestValuesComeBackTheSame(t *testing.T) {
	type value struct {
		Tags   []string
		At     time.Time
		hidden int
	}
	f := oneServer(t)
	a, b := f.start(options{}), f.start(options{})
	opts := cache.Options[int, *value]{Clone: func(v *value) *value {
		if v != nil {
			v = &value{slices.Clone(v.Tags), v.At, v.hidden}
		}
		return v
	}}
	first := newCache(t, a, "v", opts)
	second := newCache(t, b, "v", opts)
	original := &value{[]string{"x"}, time.Unix(1, 2).In(time.FixedZone("far", 3600)), 3}
	for _, c := range []*cache.Cache[int, *value]{first, first, second, second} {
		v, err := c.GetOrLoad(ctx, 1, func(context.Context, int) (*value, error) { return original, nil })
		Equal(t, "value", fmt.Sprint(v.Tags, v.At.UnixNano(), v.hidden, err), "[x] 1000000002 3 <nil>")
		v.Tags[0] = "changed"
		v, err = c.GetOrLoad(ctx, 2, func(context.Context, int) (*value, error) { return nil, nil })
		Equal(t, "nil is a value", v == nil && err == nil, true)
	}
	Equal(t, "warnings of the unexported field", a.log.Count("value.hidden"), 1)
}

func TestUncacheableValueReachesItsCallers(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	c := newCache(t, a, "any", cache.Options[string, any]{MaxValueBytes: 100, Codec: codec.Msgpack()})
	for _, bad := range []any{strings.Repeat("x", 200), make([]byte, 200), make([]any, 200)} {
		v, err := c.GetOrLoad(ctx, "k", func(context.Context, string) (any, error) { return bad, nil })
		Must(t, err)
		Equal(t, "type", fmt.Sprintf("%T", v), fmt.Sprintf("%T", bad))
		Equal(t, "entry and lock left", f.admin.Exists(ctx, f.prefix+":{any:k}", f.prefix+":{any:k}:lock").Val(), 0)
	}
	Equal(t, "counted", c.Stats().Uncacheable, 3)
	Equal(t, "log lines", a.log.Count("MaxValueBytes"), 1)

	Must(t, c.Set(ctx, "k", "small"))
	says(t, c.Set(ctx, "k", strings.Repeat("x", 200)), "MaxValueBytes")
	Equal(t, "the older value", fmt.Sprint(c.Get(ctx, "k")), "<nil> false <nil>")
}

func TestLocalClient(t *testing.T) {
	inBubble(t, tagged(options{TTL: time.Minute}), func(t *testing.T, c *cache.Cache[string, int]) {
		in := &instance{Cache: c, fleet: &fleet{t: t, db: database{versions: map[string]int{}, loads: map[string]int{}}}}
		for name, write := range writes {
			in.fleet.db.versions["k"] = 0
			Must(t, c.Clear(ctx))
			load := in.holdLoad("k")
			joiner := in.join("k")
			in.fleet.db.commit("k")
			Must(t, write(in))
			load.finish(nil)
			Equal(t, "joiner", Receive(t, joiner), result{})
			Equal(t, name, in.read("k"), 1)
		}
		in.fleet.db.commit("k")
		time.Sleep(53 * time.Second)
		Equal(t, "within its TTL", in.read("k"), 1)
		time.Sleep(7 * time.Second)
		Equal(t, "past it", in.read("k"), 2)
	})
}

func TestHooksAndClientStats(t *testing.T) {
	type span struct{}
	f := oneServer(t)
	a := f.start(options{})
	loads, errs := make(chan string, 1), make(chan error, 100)
	a.client.AddHooks(cache.Hooks{
		OnLoad: func(ctx context.Context, load cache.LoadInfo) (context.Context, func(error)) {
			return context.WithValue(ctx, span{}, 5), func(err error) { loads <- fmt.Sprint(load, err) }
		},
		OnError: func(_ string, err error) {
			select {
			case errs <- err:
			default:
			}
		},
	})
	a.net.Reset(faultnet.All)
	v, _ := a.GetOrLoad(ctx, "k", func(ctx context.Context, _ string) (int, error) { return ctx.Value(span{}).(int), nil })
	Equal(t, "the hook's context", v, 5)
	Equal(t, "load", Receive(t, loads), "{c 1 false} <nil>")
	is(t, Receive(t, errs), cache.ErrUnavailable)
	all := a.client.Stats()
	Equal(t, "stats", [3]uint64{all.Loads, all.Caches["c"].Loads, all.RedisErrors}, [3]uint64{1, 1, 1})
}

func TestCloseFromAHook(t *testing.T) {
	a := oneServer(t).start(options{})
	closed := make(chan error, 1)
	a.client.AddHooks(cache.Hooks{OnLoad: func(ctx context.Context, _ cache.LoadInfo) (context.Context, func(error)) {
		closed <- a.client.Close()
		return ctx, nil
	}})
	read := Go(func() result { return a.tryRead("k") })
	Must(t, Receive(t, closed))
	Receive(t, read)
	is(t, a.Delete(ctx, "k"), cache.ErrClosed)
}

func TestRedisHookUntilItIsRemoved(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	var removed, kept atomic.Int64
	count := func(outages *atomic.Int64) cache.Hooks {
		return cache.Hooks{OnRedis: func(_ time.Duration, err error) {
			if errors.Is(err, cache.ErrUnavailable) {
				outages.Add(1)
			}
		}}
	}
	remove := a.client.AddHooks(count(&removed))
	a.client.AddHooks(count(&kept))
	remove()
	remove()
	a.net.Reset(faultnet.All)
	a.read("k")
	Equal(t, "the hook that was kept heard of the outage", kept.Load() > 0, true)
	Equal(t, "calls of the other", removed.Load(), 0)
}
