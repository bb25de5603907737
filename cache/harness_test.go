package cache_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/cache/cachetest"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// This file is the harness that the package's tests share. Start with fleet and instance. The
// promises that the tests cite by number are in docs/promises.md.

func TestMain(m *testing.M) { Main(m) }

var (
	ctx     = context.Background()
	errLoad = errors.New("the database is down")
)

// options configures the cache under test. The value of a key is its version in the database, which
// starts at 0.
type options = cache.Options[string, int]

// A fleet is a set of instances of the cache "c" that share one Redis and one database.
type fleet struct {
	t      *testing.T
	redis  *Redis
	admin  redis.UniversalClient
	prefix string
	// timeout is long, so that only a fault which the test injects counts as an outage.
	timeout time.Duration
	db      database
}

func newFleet(t *testing.T, r *Redis) *fleet {
	f := &fleet{t: t, redis: r, admin: r.Client(t), prefix: rand.Text()[:8], timeout: 20 * time.Second}
	f.db.versions = make(map[string]int)
	f.db.loads = make(map[string]int)
	return f
}

// eachTopology runs test on one server and on a Cluster.
func eachTopology(t *testing.T, test func(*testing.T, *fleet)) {
	EachTopology(t, func(t *testing.T, r *Redis) { test(t, newFleet(t, r)) })
}

// oneServer makes t parallel, and returns a fleet on a new server, which may be miniredis.
func oneServer(t *testing.T) *fleet {
	t.Parallel()
	return newFleet(t, Start(t))
}

// realServer is like oneServer, but needs redis-server. The lines of config configure it.
func realServer(t *testing.T, config ...string) *fleet {
	t.Parallel()
	return newFleet(t, Real(t, config...))
}

func (f *fleet) entryKey(key string) string { return f.prefix + ":{c:" + key + "}" }
func (f *fleet) logKey() string             { return f.prefix + ":{c}:ledger" }
func (f *fleet) inL2(key string) bool       { return f.admin.Exists(ctx, f.entryKey(key)).Val() == 1 }
func (f *fleet) lock(key string) string     { return f.admin.Get(ctx, f.entryKey(key)+":lock").Val() }

// awaitWaiter returns once an instance waits for key's current load lock.
func (f *fleet) awaitWaiter(key string) {
	f.t.Helper()
	Eventually(f.t, "an instance waits for "+key, func() bool { return cmp.Or(f.lock(key), "-")[0] == 'w' })
}

// An instance is one process of the service: a Client and its cache, behind a faulty network.
type instance struct {
	*cache.Cache[string, int]
	fleet  *fleet
	client *cache.Client
	net    *faultnet.Net
	log    *LogBuffer
}

// connect returns an instance on rdb that has opened no cache. The instance closes rdb at the end
// of the test.
func (f *fleet) connect(rdb redis.UniversalClient, net *faultnet.Net) *instance {
	f.t.Helper()
	in := &instance{fleet: f, net: net, log: new(LogBuffer)}
	var err error
	in.client, err = cache.NewClient(rdb, cache.ClientOptions{Prefix: f.prefix, Timeout: f.timeout, Logger: in.log.Logger()})
	Must(f.t, err)
	f.t.Cleanup(func() {
		// The reset ends whatever the test still holds. With rdb closed too, Close fails at once
		// instead of retrying its dials for seconds.
		net.Reset(faultnet.All)
		_ = rdb.Close()
		_ = in.client.Close()
	})
	return in
}

// launch starts an instance on rdb, and does not wait for it to reach Redis.
func (f *fleet) launch(opts options, rdb redis.UniversalClient, net *faultnet.Net) *instance {
	f.t.Helper()
	in := f.connect(rdb, net)
	opts.TTL = cmp.Or(opts.TTL, time.Hour)
	var err error
	in.Cache, err = cache.New(in.client, "c", opts)
	Must(f.t, err)
	return in
}

// start returns an instance that has subscribed to notifications, and has polled the invalidation
// log since. It makes one read, which counts in its Stats.
func (f *fleet) start(opts options, changes ...func(*redis.UniversalOptions)) *instance {
	f.t.Helper()
	rdb, net := f.redis.FaultyClient(f.t, changes...)
	subscribe := net.HoldRequest(func(args []string) bool { return args[0] == "subscribe" })
	in := f.launch(opts, rdb, net)
	Receive(f.t, subscribe.Reached())
	_, _, _ = in.Get(ctx, "")
	began := time.Now()
	subscribe.Release()
	in.awaitCurrent(began)
	return in
}

// awaitCurrent returns once the instance has applied every write from before t.
func (in *instance) awaitCurrent(t time.Time) {
	in.fleet.t.Helper()
	Eventually(in.fleet.t, "the instance is current", func() bool { return time.Since(t) > in.Stats().Lag })
}

type result struct {
	value int
	err   error
}

func (in *instance) tryRead(key string) result {
	v, err := in.GetOrLoad(ctx, key, in.fleet.db.load)
	return result{v, err}
}

func (in *instance) read(key string) int {
	in.fleet.t.Helper()
	r := in.tryRead(key)
	Must(in.fleet.t, r.err)
	return r.value
}

func (in *instance) goRead(key string) <-chan result {
	return Go(func() result { return in.tryRead(key) })
}

// update commits a new version of key, and then deletes it from the cache.
func (in *instance) update(key string) {
	in.fleet.t.Helper()
	in.fleet.db.commit(key)
	Must(in.fleet.t, in.Delete(ctx, key))
}

// awaitValue reads key until the instance serves want.
func (in *instance) awaitValue(key string, want int) {
	in.fleet.t.Helper()
	Eventually(in.fleet.t, "the new value is served", func() bool { return in.read(key) == want })
}

// A heldLoad is a read whose loader has read the database and not yet returned.
type heldLoad struct {
	t       *testing.T
	loading chan struct{}
	release chan error
	result  <-chan result
}

// startHeldRead starts a read whose loader, if it is called, waits for finish.
func (in *instance) startHeldRead(key string) *heldLoad {
	h := &heldLoad{t: in.fleet.t, loading: make(chan struct{}), release: make(chan error, 1)}
	h.result = Go(func() result {
		v, err := in.GetOrLoad(ctx, key, func(ctx context.Context, key string) (int, error) {
			v, _ := in.fleet.db.load(ctx, key)
			close(h.loading)
			select {
			case err := <-h.release:
				return v, err
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		})
		return result{v, err}
	})
	return h
}

// holdLoad is like startHeldRead, but returns only once the loader is running.
func (in *instance) holdLoad(key string) *heldLoad {
	in.fleet.t.Helper()
	h := in.startHeldRead(key)
	Receive(h.t, h.loading)
	return h
}

// finish lets the loader return with err, and returns the result of the read.
func (h *heldLoad) finish(err error) result {
	h.t.Helper()
	h.release <- err
	return Receive(h.t, h.result)
}

// joinSignal returns a context for a read, and a channel that is closed once the read has joined a
// flight and begun to wait. It relies on the cache not calling Done any earlier.
func joinSignal() (context.Context, <-chan struct{}) {
	c := &joinSignalContext{Context: ctx, waiting: make(chan struct{})}
	return c, c.waiting
}

type joinSignalContext struct {
	context.Context
	once    sync.Once
	waiting chan struct{}
}

func (c *joinSignalContext) Done() <-chan struct{} {
	c.once.Do(func() { close(c.waiting) })
	return nil
}

// join starts a read, and returns once the read has joined a flight.
func (in *instance) join(key string) <-chan result {
	in.fleet.t.Helper()
	ctx, waiting := joinSignal()
	read := Go(func() result {
		v, err := in.GetOrLoad(ctx, key, in.fleet.db.load)
		return result{v, err}
	})
	Receive(in.fleet.t, waiting)
	return read
}

// A database holds a version for each key, and records the loads.
type database struct {
	mu       sync.Mutex
	versions map[string]int
	loads    map[string]int
	batches  [][]string
	down     bool
}

func (db *database) load(_ context.Context, key string) (int, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.loads[key]++
	if db.down {
		return 0, errLoad
	}
	return db.versions[key], nil
}

func (db *database) loadMany(ctx context.Context, keys []string) (map[string]int, error) {
	db.mu.Lock()
	db.batches = append(db.batches, keys)
	db.mu.Unlock()
	values := make(map[string]int)
	for _, key := range keys {
		v, err := db.load(ctx, key)
		if err != nil {
			return nil, err
		}
		values[key] = v
	}
	return values, nil
}

func (db *database) commit(key string) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.versions[key]++
}

func (db *database) setDown(down bool) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.down = down
}

func (db *database) loadsOf(key string) int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.loads[key]
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// elapse sleeps until d has surely passed. It is for durations under test, such as a TTL, and never
// for ordering goroutines.
func elapse(d time.Duration) { time.Sleep(d + 5*time.Millisecond) }

func wantErrorText(t *testing.T, err error, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), want) {
		t.Fatalf("got error %v, want one with %q", err, want)
	}
}

func newCache[K comparable, V any](t *testing.T, in *instance, name string, opts cache.Options[K, V]) *cache.Cache[K, V] {
	t.Helper()
	opts.TTL = time.Hour
	c, err := cache.New(in.client, name, opts)
	Must(t, err)
	return c
}

// numbered returns the keys "0" to n-1.
func numbered(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint(i)
	}
	return keys
}

// writes has one function for each kind of write. Each one affects the key "k".
var writes = map[string]func(*instance) error{
	"Delete":     func(in *instance) error { return in.Delete(ctx, "k") },
	"Set":        func(in *instance) error { return in.Set(ctx, "k", 1) },
	"DeleteTags": func(in *instance) error { return in.DeleteTags(ctx, "tag of k") },
	"Clear":      func(in *instance) error { return in.Clear(ctx) },
}

// tagged returns opts with two tags on each entry: "all", and "tag of " plus the key.
func tagged(opts options) options {
	opts.Tags = func(key string, _ int) []string { return []string{"all", "tag of " + key} }
	return opts
}

// eachWrite runs test for each kind of write, on each topology. The write that test is given first
// commits the next version of "k" in the database.
func eachWrite(t *testing.T, test func(t *testing.T, f *fleet, write func(*instance) error)) {
	t.Parallel()
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			eachTopology(t, func(t *testing.T, f *fleet) {
				test(t, f, func(in *instance) error {
					f.db.commit("k")
					return write(in)
				})
			})
		})
	}
}

const ms = time.Millisecond

type intCache = cache.Cache[string, int]

// withVirtualFleet runs test in virtual time, on a cachetest.Fleet with one instance for each of
// opts.
func withVirtualFleet(t *testing.T, test func(*testing.T, []*intCache), opts ...options) {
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

// withLocalCache runs test in virtual time, on a cache with no Redis.
func withLocalCache(t *testing.T, opts options, test func(*testing.T, *cache.Cache[string, int])) {
	synctest.Test(t, func(t *testing.T) {
		client := cache.NewLocalClient()
		defer client.Close()
		c, err := cache.New(client, "c", opts)
		Must(t, err)
		test(t, c)
	})
}

// nodeOf returns the address of the Cluster node that has a Redis key.
func (f *fleet) nodeOf(key string) string {
	f.t.Helper()
	node, err := f.redis.Primary(key)
	Must(f.t, err)
	return node.Addr
}

// keyAwayFrom returns a key whose entry is not on the Cluster node at addr.
func (f *fleet) keyAwayFrom(addr string) string {
	for _, key := range numbered(100) {
		if node, err := f.redis.Primary(f.entryKey(key)); err == nil && node.Addr != addr {
			return key
		}
	}
	f.t.Fatal("every key is on one node")
	return ""
}
