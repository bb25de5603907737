package values_test

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/internal/testenv/valuedump"
)

func TestMain(m *testing.M) { Main(m) }

var ctx = context.Background()

// A pair is two instances that share a Redis.
type pair struct {
	t             *testing.T
	admin         redis.UniversalClient
	prefix        string
	first, second *cache.Client
	log           LogBuffer // log has what the first instance has logged.
}

// newPair makes t parallel, and returns a pair on a new server.
func newPair(t *testing.T) *pair {
	t.Parallel()
	return newPairOn(t, Start(t))
}

func newPairOn(t *testing.T, r *Redis) *pair {
	p := &pair{t: t, admin: r.Client(t), prefix: rand.Text()[:8]}
	newClient := func(log *LogBuffer) *cache.Client {
		// The timeout is long, so that a slow machine does not look like an outage.
		client, err := cache.NewClient(r.Client(t), cache.ClientOptions{Prefix: p.prefix, Timeout: 20 * time.Second, Logger: log.Logger()})
		Must(t, err)
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	p.first = newClient(&p.log)
	p.second = newClient(new(LogBuffer))
	return p
}

// entryKey returns the Redis key of an entry.
func (p *pair) entryKey(cacheName, key string) string {
	return p.prefix + ":{" + cacheName + ":" + key + "}"
}

func newCache[K comparable, V any](t *testing.T, client *cache.Client, name string, opts cache.Options[K, V]) *cache.Cache[K, V] {
	t.Helper()
	opts.TTL = time.Hour
	c, err := cache.New(client, name, opts)
	Must(t, err)
	return c
}

// A result is what readThrough observed. Its counts are totals over both instances.
type result[V any] struct {
	Values    []V // For a value in Redis, these come from the loader, L1, L2 and the other L1.
	Loads     uint64
	LocalOnly uint64
	Stored    string // Stored joins what Redis held after each instance's reads.
	Log       string // Log is what the first instance logged during the reads.
}

// readThrough reads one key of a new cache twice on each instance, with a loader that returns v.
func readThrough[V any](p *pair, opts cache.Options[int, V], v V) (r result[V]) {
	p.t.Helper()
	name, logStart := rand.Text(), len(p.log.String())
	opts.MaxLag = time.Hour
	for _, client := range []*cache.Client{p.first, p.second} {
		c := newCache(p.t, client, name, opts)
		for range 2 {
			got, err := c.GetOrLoad(ctx, 1, func(context.Context, int) (V, error) { return v, nil })
			Must(p.t, err)
			r.Values = append(r.Values, got)
		}
		r.Loads += c.Stats().Loads
		r.LocalOnly += c.Stats().LocalOnly
		r.Stored += p.admin.Get(ctx, p.entryKey(name, "1")).Val()
	}
	r.Log = p.log.String()[logStart:]
	return r
}

// expect checks the counts, and that every read returned a value equal to v.
func (r result[V]) expect(t *testing.T, v V, loads, localOnly uint64) {
	t.Helper()
	want := valuedump.Of(&v)
	if r.Loads != loads || r.LocalOnly != localOnly {
		t.Errorf("%s: %d loads, %d for L1 alone\n%s", want, r.Loads, r.LocalOnly, r.Log)
	}
	for i := range r.Values {
		if got := valuedump.Of(&r.Values[i]); got != want {
			t.Errorf("read %d:\ngot  %s\nwant %s", i+1, got, want)
		}
	}
}

// wantInRedis checks that v is loaded once, comes back equal on both instances, and logs nothing.
func wantInRedis[V any](p *pair, v V) {
	p.t.Helper()
	r := readThrough(p, cache.Options[int, V]{}, v)
	r.expect(p.t, v, 1, 0)
	if r.Log != "" {
		p.t.Errorf("%T: logged %s", v, r.Log)
	}
}

// wantLocalOnly checks that v comes back equal, is loaded once by each instance, and stays out of
// Redis. The log must have exactly one line, with path and a remedy.
func wantLocalOnly[V any](p *pair, v V, path string) {
	p.t.Helper()
	r := readThrough(p, cache.Options[int, V]{}, v)
	r.expect(p.t, v, 2, 2)
	if strings.Count(r.Log, "\n") != 1 || !strings.Contains(r.Log, path) || !strings.Contains(r.Log, "to_share=") {
		p.t.Errorf("%s: want one log line with %q, got\n%s", valuedump.Of(&v), path, r.Log)
	}
	if r.Stored != "" {
		p.t.Errorf("%s: Redis has %q", valuedump.Of(&v), r.Stored)
	}
}
