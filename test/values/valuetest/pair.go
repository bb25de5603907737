// Package valuetest holds values to the promise that they come back as they went in.
// Package valuetest checks that values come back from a cache as they went in.
package valuetest

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/internal/testenv/valuedump"
)

// A Pair is two instances on one Redis.
type Pair struct {
	Log     redistest.LogBuffer // of the first, which loads
	t       *testing.T
	admin   redis.UniversalClient
	clients [2]*cache.Client
}

// NewPair returns a Pair that is closed with the test.
func NewPair(t *testing.T, r *redistest.Redis) *Pair {
	p := &Pair{t: t, admin: r.Client(t)}
	for i, log := range []*redistest.LogBuffer{&p.Log, new(redistest.LogBuffer)} {
		client, err := cache.NewClient(r.Client(t), cache.ClientOptions{Timeout: 20 * time.Second, Logger: log.Logger()})
		redistest.Must(t, err)
		t.Cleanup(func() { _ = client.Close() })
		p.clients[i] = client
	}
	return p
}

// A Result is what came of reading a value.
type Result[V any] struct {
	Values    []V // if it is cached: from the loader, L1, L2 and the other L1
	Loads     uint64
	LocalOnly uint64
	Stored    string // what Redis had after each instance's reads
	Log       string // what the first instance logged meanwhile
}

// Reads reads v through a new cache, twice on each instance.
func Reads[V any](p *Pair, opts cache.Options[int, V], v V) (r Result[V]) {
	p.t.Helper()
	name, logged := rand.Text(), len(p.Log.String())
	opts.TTL = time.Hour
	opts.MaxLag = time.Hour
	for _, client := range p.clients {
		c, err := cache.New(client, name, opts)
		redistest.Must(p.t, err)
		for range 2 {
			got, err := c.GetOrLoad(p.t.Context(), 1, func(context.Context, int) (V, error) { return v, nil })
			redistest.Must(p.t, err)
			r.Values = append(r.Values, got)
		}
		r.Loads += c.Stats().Loads
		r.LocalOnly += c.Stats().LocalOnly
		r.Stored += p.admin.Get(p.t.Context(), "corral:{"+name+":1}").Val()
	}
	r.Log = p.Log.String()[logged:]
	return r
}

func (r Result[V]) expect(t *testing.T, v V, loads, localOnly uint64) {
	t.Helper()
	if r.Loads != loads || r.LocalOnly != localOnly {
		t.Errorf("%s: %d loads, %d for L1 alone\n%s", valuedump.Of(&v), r.Loads, r.LocalOnly, r.Log)
	}
	for i, got := range r.Values {
		if got, want := valuedump.Of(&got), valuedump.Of(&v); got != want {
			t.Errorf("read %d:\ngot  %s\nwant %s", i+1, got, want)
		}
	}
}

// Kept checks that v is cached, without a word, and comes back the same.
func Kept[V any](p *Pair, v V) {
	p.t.Helper()
	r := Reads(p, cache.Options[int, V]{}, v)
	r.expect(p.t, v, 1, 0)
	if r.Log != "" {
		p.t.Errorf("%T: logged %s", v, r.Log)
	}
}

// KeptLocally checks that v comes back the same, is loaded once by each instance, and stays out of
// Redis. One log line must have path, and the way to share it.
func KeptLocally[V any](p *Pair, v V, path string) {
	p.t.Helper()
	r := Reads(p, cache.Options[int, V]{}, v)
	r.expect(p.t, v, 2, 2)
	if strings.Count(r.Log, "\n") != 1 || !strings.Contains(r.Log, path) || !strings.Contains(r.Log, "to_share=") {
		p.t.Errorf("%s: want one log line with %q, got\n%s", valuedump.Of(&v), path, r.Log)
	}
	if r.Stored != "" {
		p.t.Errorf("%s: Redis has %q", valuedump.Of(&v), r.Stored)
	}
}
