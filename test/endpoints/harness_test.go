package endpoints

import (
	"cmp"
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

func TestMain(m *testing.M) { Main(m) }

var ctx = context.Background()

// options are those of a cache whose value for a key is that key's version in the database.
type options = cache.Options[string, int]

// A fleet is a group of instances that share one endpoint and one database.
type fleet struct {
	*testing.T
	redis              *Redis
	prefix, lockPrefix string
	timeout            time.Duration // It is long, so that only a test's own fault causes an outage.
	log                LogBuffer

	mu             sync.Mutex
	version, loads int
}

func newFleet(t *testing.T, r *Redis) *fleet {
	prefix := rand.Text()[:8]
	return &fleet{T: t, redis: r, prefix: prefix, lockPrefix: prefix, timeout: 20 * time.Second}
}

type instance struct {
	*cache.Cache[string, int]
	fleet  *fleet
	client *cache.Client
}

func (f *fleet) start(opts options) *instance { return f.startOn(f.redis.Client(f), opts) }

func (f *fleet) startOn(rdb redis.UniversalClient, opts options) *instance {
	client, err := cache.NewClient(rdb, cache.ClientOptions{Prefix: f.prefix, Timeout: f.timeout, Logger: f.log.Logger()})
	Must(f, err)
	f.Cleanup(func() { _ = client.Close() })
	opts.TTL = time.Hour
	opts.LockLease = cmp.Or(opts.LockLease, time.Minute)
	opts.Tags = func(string, int) []string { return []string{"all"} }
	c, err := cache.New(client, "c", opts)
	Must(f, err)
	return &instance{c, f, client}
}

func (f *fleet) locks(opts lock.Options) *lock.Client { return f.locksOn(f.redis.Client(f), opts) }

func (f *fleet) locksOn(rdb redis.UniversalClient, opts lock.Options) *lock.Client {
	opts.Timeout = cmp.Or(opts.Timeout, f.timeout)
	opts.Logger = f.log.Logger()
	client, err := lock.NewClient(rdb, opts)
	Must(f, err)
	f.Cleanup(func() { _ = client.Close() })
	return client
}

func (f *fleet) take(m *lock.Mutex) *lock.Lease {
	f.Helper()
	lease, err := m.TryLock(ctx)
	Must(f, err)
	return lease
}

// mutexes returns, for each kind of lock, a mutex and another that it excludes.
func (f *fleet) mutexes(c *lock.Client, name string) map[string][2]*lock.Mutex {
	name = f.lockPrefix + "-" + name
	pair := func(kind func(string) *lock.Mutex, suffix string) [2]*lock.Mutex {
		return [2]*lock.Mutex{kind(name + suffix), kind(name + suffix)}
	}
	reading, keptOut := c.ReadWrite(name + "-read")
	waiting, writing := c.ReadWrite(name + "-write")
	return map[string][2]*lock.Mutex{
		"simple": pair(c.Simple, "-simple"), "reentrant": pair(c.Reentrant, "-reentrant"), "fenced": pair(c.Fenced, "-fenced"),
		"fair": pair(c.Fair, "-fair"), "read": {reading, keptOut}, "write": {writing, waiting},
	}
}

func (f *fleet) loadMany(_ context.Context, keys []string) (map[string]int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.loads += len(keys)
	values := make(map[string]int)
	for _, key := range keys {
		values[key] = f.version
	}
	return values, nil
}

// commit changes every row, and returns their version.
func (f *fleet) commit() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.version++
	return f.version
}

func (f *fleet) loaded() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.loads
}

var keys = func() (keys []string) {
	for i := range 40 {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}()

// oldest reads all the keys, and returns the lowest version.
func (in *instance) oldest() int {
	in.fleet.Helper()
	values, err := in.GetOrLoadMany(ctx, keys, in.fleet.loadMany)
	Must(in.fleet, err)
	least := values[keys[0]]
	for _, key := range keys {
		least = min(least, values[key])
	}
	return least
}

// first reads one key.
func (in *instance) first() int {
	in.fleet.Helper()
	values, err := in.GetOrLoadMany(ctx, keys[:1], in.fleet.loadMany)
	Must(in.fleet, err)
	return values[keys[0]]
}

// hitOften makes enough L2 hits for an instance with no L1 to switch to plain reads. It calls read
// before and after.
func (in *instance) hitOften(read func() int) {
	read()
	for range 16 {
		in.first()
	}
	read()
}

// awaitCurrent returns once the instance has applied every write up to now.
func (in *instance) awaitCurrent() {
	now := time.Now()
	Eventually(in.fleet, "the instance is current", func() bool { return time.Since(now) > in.Stats().Lag })
}

// onlyWarned fails the test for each logged warning that contains none of the texts.
func (f *fleet) onlyWarned(texts ...string) {
	f.Helper()
lines:
	for line := range strings.Lines(f.log.String()) {
		for _, text := range append(texts, "level=INFO") {
			if strings.Contains(line, text) {
				continue lines
			}
		}
		f.Errorf("logged: %s", line)
	}
}
