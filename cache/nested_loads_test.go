package cache_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// These tests cover loaders that read a cache or take locks.

// A hop is a key of some cache.
type hop struct {
	cache *cache.Cache[string, int]
	key   string
}

// readRing reads each hop at once. When all are loading, each loader reads the next hop.
func readRing(t *testing.T, ring ...hop) (errs []error) {
	var loading sync.WaitGroup
	loading.Add(len(ring))
	begun := make([]sync.Once, len(ring))
	var read func(ctx context.Context, i int) (int, error)
	read = func(ctx context.Context, i int) (int, error) {
		return ring[i].cache.GetOrLoad(ctx, ring[i].key, func(ctx context.Context, _ string) (int, error) {
			begun[i].Do(loading.Done)
			loading.Wait()
			return read(ctx, (i+1)%len(ring))
		})
	}
	var reads []<-chan error
	for i := range ring {
		reads = append(reads, Go(func() error {
			_, err := read(ctx, i)
			return err
		}))
	}
	for _, r := range reads {
		errs = append(errs, Receive(t, r))
	}
	return errs
}

func wantCycleErrors(t *testing.T, errs []error, keys ...string) {
	t.Helper()
	for _, err := range errs {
		for _, word := range append(keys, "cycle") {
			if !strings.Contains(fmt.Sprint(err), word) {
				t.Errorf("the error lacks %q: %v", word, err)
			}
		}
	}
}

func TestLoadersThatWaitForEachOther(t *testing.T) {
	opts := options{TTL: time.Hour, LoadTimeout: time.Hour, LockLease: time.Hour}
	second := func(t *testing.T, client *cache.Client) *cache.Cache[string, int] {
		c, err := cache.New(client, "d", opts)
		Must(t, err)
		return c
	}
	t.Run("without Redis", func(t *testing.T) {
		withLocalCache(t, opts, func(t *testing.T, c *cache.Cache[string, int]) {
			other := cache.NewLocalClient()
			defer other.Close()
			began := time.Now()
			wantCycleErrors(t, readRing(t, hop{c, "A"}, hop{c, "B"}), "c:A", "c:B")
			wantCycleErrors(t, readRing(t, hop{c, "X"}, hop{second(t, other), "Y"}, hop{c, "Z"}), "c:X", "d:Y", "c:Z")
			Equal(t, "time", time.Since(began), 0)
		})
	})
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.start(opts)
		wantCycleErrors(t, readRing(t, hop{a.Cache, "A"}, hop{a.Cache, "B"}), "c:A", "c:B")
		wantCycleErrors(t, readRing(t, hop{a.Cache, "C"}, hop{second(t, a.client), "D"}), "c:C", "d:D")
	})
}

func TestLoadersOnTwoInstancesThatWaitForEachOther(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		opts := options{LoadTimeout: time.Hour, LockLease: time.Hour}
		var loading sync.WaitGroup
		loading.Add(2)
		request := func(in *instance, key string) <-chan error {
			var begun sync.Once
			var load func(context.Context, string) (int, error)
			load = func(ctx context.Context, key string) (int, error) {
				begun.Do(loading.Done)
				loading.Wait()
				return in.GetOrLoad(ctx, map[string]string{"A": "B\n\"", "B\n\"": "A"}[key], load)
			}
			return Go(func() error {
				_, err := in.GetOrLoad(ctx, key, load)
				return err
			})
		}
		first := request(f.start(opts), "A")
		second := request(f.start(opts), "B\n\"")
		wantCycleErrors(t, []error{Receive(t, first), Receive(t, second)}, "c:A", `c:B\n\"`)
		Eventually(t, "no wait is left in Redis", func() bool { return f.admin.Exists(ctx, f.prefix+":{:waits}").Val() == 0 })
	})
}

func TestACycleThroughABatchIsFound(t *testing.T) {
	withLocalCache(t, options{TTL: time.Hour}, func(t *testing.T, c *cache.Cache[string, int]) {
		began := time.Now()
		var load func(context.Context, string) (int, error)
		load = func(ctx context.Context, key string) (int, error) {
			time.Sleep(map[string]time.Duration{"b": ms, "t": 2 * ms, "s": 3 * ms}[key])
			return c.GetOrLoad(ctx, map[string]string{"s": "b", "b": "t", "t": "s"}[key], load)
		}
		reads := []<-chan error{Go(func() error {
			_, err := c.GetOrLoadMany(ctx, []string{"a", "b"}, func(ctx context.Context, _ []string) (map[string]int, error) {
				_, err := load(ctx, "b")
				return nil, err
			})
			return err
		})}
		for _, key := range []string{"s", "t"} {
			reads = append(reads, Go(func() error {
				_, err := c.GetOrLoad(ctx, key, load)
				return err
			}))
		}
		wantCycleErrors(t, []error{<-reads[0], <-reads[1], <-reads[2]})
		Equal(t, "the cycle was found within a second", time.Since(began) < time.Second, true)
	})
}

func TestLoadersThatWaitForOneKeyAreNoCycle(t *testing.T) {
	f := oneServer(t)
	a, b := f.start(options{}), f.start(options{})
	shared := a.holdLoad("shared")
	var reads []<-chan result
	for i, in := range []*instance{a, b, b} {
		reads = append(reads, Go(func() result {
			v, err := in.GetOrLoad(ctx, fmt.Sprint(i), func(ctx context.Context, _ string) (int, error) {
				return in.GetOrLoad(ctx, "shared", f.db.load)
			})
			return result{v, err}
		}))
	}
	Eventually(t, "all three waits are recorded in Redis", func() bool {
		return f.admin.ZCard(ctx, f.prefix+":{:waits}:expiry").Val() == 3
	})
	shared.finish(nil)
	for _, read := range reads {
		Equal(t, "result", Receive(t, read), result{})
	}
}

type requestKey struct{}

// tryInLoader returns a loader that waits for gate and then tries to lock mutex. The channel
// reports whether the loader got the lock, whether its context had a fencing token, the request
// value in its context, and the error.
func tryInLoader(mutex *lock.Mutex, gate <-chan struct{}) (func(context.Context, string) (int, error), <-chan string) {
	seen := make(chan string, 1)
	return func(ctx context.Context, _ string) (int, error) {
		<-gate
		_, fenced := lock.Token(ctx, "job")
		ok, err := mutex.TryDo(ctx, func(context.Context) error { return nil })
		seen <- fmt.Sprintf("%t %t %v %v", ok, fenced, ctx.Value(requestKey{}), err)
		return 1, nil
	}, seen
}

func TestALoadInheritsItsCallersLockOnlyWhileTheCallerWaits(t *testing.T) {
	f := oneServer(t)
	locks, err := lock.NewClient(f.admin, lock.Options{Timeout: f.timeout})
	Must(t, err)
	defer locks.Close()
	mutex := locks.Fenced("job")
	lease, err := mutex.Lock(context.WithValue(ctx, requestKey{}, "request"))
	Must(t, err)
	held, open := lease.Context(), make(chan struct{})
	close(open)

	opts := firstVersionExpires(options{StaleWhileRevalidate: time.Hour})
	a := f.start(opts)
	opts.RefreshContext = func(context.Context) context.Context { return context.Background() }
	b := f.start(opts)
	a.expire("stale", "stale too")
	for _, c := range []struct {
		in        *instance
		key, want string
	}{{a, "cold", "true true request <nil>"}, {a, "stale", "false false request <nil>"}, {b, "stale too", "false false <nil> <nil>"}} {
		load, seen := tryInLoader(mutex, open)
		_, err := c.in.GetOrLoad(held, c.key, load)
		Must(t, err)
		Equal(t, c.key, Receive(t, seen), c.want)
	}

	gate := make(chan struct{})
	load, seen := tryInLoader(mutex, gate)
	cancellable, leave := context.WithCancel(held)
	_, err = a.GetOrLoad(cancellable, "left", func(ctx context.Context, key string) (int, error) {
		leave()
		return load(ctx, key)
	})
	wantError(t, err, context.Canceled)
	close(gate)
	Equal(t, "after its caller has left", Receive(t, seen), "false false request <nil>")
}

func TestNestedLoadsTakeNoPermit(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{MaxLoads: 1})
	loading, queued := make(chan struct{}), make(chan struct{})
	outer := Go(func() error {
		_, err := a.GetOrLoad(ctx, "outer", func(ctx context.Context, _ string) (int, error) {
			close(loading)
			<-queued
			if _, err := a.GetOrLoad(ctx, "new", f.db.load); err != nil {
				return 0, err
			}
			return a.GetOrLoad(ctx, "queued", f.db.load)
		})
		return err
	})
	Receive(t, loading)
	fetch := a.net.Capture(faultnet.Script("fetch"))
	other := a.goRead("queued")
	Receive(t, fetch.Reached())
	Equal(t, "the lock of a queued load", f.lock("queued"), "")
	close(queued)
	Must(t, Receive(t, outer))
	Must(t, Receive(t, other).err)
	Equal(t, "loads", f.db.loadsOf("queued"), 1)
}

func TestLoaderThatReadsItsOwnKey(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{LoadTimeout: time.Hour})
	var load func(context.Context, string) (int, error)
	load = func(ctx context.Context, key string) (int, error) {
		return a.GetOrLoad(ctx, map[string]string{"a": "b", "b": "a"}[key], load)
	}
	err := Receive(t, Go(func() error {
		_, err := a.GetOrLoad(ctx, "a", load)
		return err
	}))
	Equal(t, "names the cause", strings.Contains(fmt.Sprint(err), "itself loading"), true)
}
