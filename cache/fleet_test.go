package cache_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { Main(m) }

var (
	ctx     = context.Background()
	errLoad = errors.New("the database is down")
)

// The value of a key is its version in the database, which starts at 0.
type options = cache.Options[string, int]

// A fleet is instances of one cache, over one Redis and one database.
type fleet struct {
	t       *testing.T
	redis   *Redis
	admin   redis.UniversalClient
	prefix  string
	timeout time.Duration // long, so that only a test's own fault is an outage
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

func oneServer(t *testing.T) *fleet {
	t.Parallel()
	return newFleet(t, Start(t))
}

func realServer(t *testing.T, config ...string) *fleet {
	t.Parallel()
	return newFleet(t, Real(t, config...))
}

func (f *fleet) entryKey(key string) string { return f.prefix + ":{c:" + key + "}" }
func (f *fleet) ledgerKey() string          { return f.prefix + ":{c}:ledger" }
func (f *fleet) inL2(key string) bool       { return f.admin.Exists(ctx, f.entryKey(key)).Val() == 1 }
func (f *fleet) lock(key string) string     { return f.admin.Get(ctx, f.entryKey(key)+":lock").Val() }

// awaitWaiter returns once an instance waits for key's present load lock.
func (f *fleet) awaitWaiter(key string) {
	f.t.Helper()
	Eventually(f.t, "an instance waits for "+key, func() bool { return cmp.Or(f.lock(key), "-")[0] == 'w' })
}

type instance struct {
	*cache.Cache[string, int]
	fleet  *fleet
	client *cache.Client
	net    *faultnet.Net
	log    *LogBuffer
}

// launch starts an instance without waiting for it.
func (f *fleet) launch(opts options, rdb redis.UniversalClient, net *faultnet.Net) *instance {
	f.t.Helper()
	in := &instance{fleet: f, net: net, log: new(LogBuffer)}
	var err error
	in.client, err = cache.NewClient(rdb, cache.ClientOptions{Prefix: f.prefix, Timeout: f.timeout, Logger: in.log.Logger()})
	Must(f.t, err)
	f.t.Cleanup(func() {
		net.Reset(faultnet.All)
		_ = in.client.Close()
	})
	opts.TTL = cmp.Or(opts.TTL, time.Hour)
	in.Cache, err = cache.New(in.client, "c", opts)
	Must(f.t, err)
	return in
}

// start returns an instance that has subscribed, and heard from the ledger since.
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

// offerLoad starts a read whose loader, if it is called, waits for finish.
func (in *instance) offerLoad(key string) *heldLoad {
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

func (in *instance) holdLoad(key string) *heldLoad {
	in.fleet.t.Helper()
	h := in.offerLoad(key)
	Receive(h.t, h.loading)
	return h
}

func (h *heldLoad) finish(err error) result {
	h.t.Helper()
	h.release <- err
	return Receive(h.t, h.result)
}

// joining returns a context that tells when its read has joined a flight and
// begun to wait: nothing asks for Done before that.
func joining() (context.Context, <-chan struct{}) {
	c := &joiningContext{Context: ctx, waiting: make(chan struct{})}
	return c, c.waiting
}

type joiningContext struct {
	context.Context
	once    sync.Once
	waiting chan struct{}
}

func (c *joiningContext) Done() <-chan struct{} {
	c.once.Do(func() { close(c.waiting) })
	return nil
}

// join starts a read, and returns once it is on a flight.
func (in *instance) join(key string) <-chan result {
	in.fleet.t.Helper()
	ctx, waiting := joining()
	read := Go(func() result {
		v, err := in.GetOrLoad(ctx, key, in.fleet.db.load)
		return result{v, err}
	})
	Receive(in.fleet.t, waiting)
	return read
}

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

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// elapse lets a duration that the test is about run out.
func elapse(d time.Duration) { time.Sleep(d + 5*time.Millisecond) }
