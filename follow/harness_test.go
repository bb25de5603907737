package follow_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { Main(m) }

var shop = follow.Options{Name: "shop"}

// A fakeSource is a database with one table. A test supplies its changes and the result of each
// barrier, and so decides when each checkpoint pass ends and what it finds.
type fakeSource struct {
	server      string
	atBarrier   chan struct{}          // A pass sends on atBarrier while it waits for a table state.
	tableStates chan source.TableState // Each state ends one barrier.
	deliver     chan func(source.Sink) // Stream calls each function, and then sends on delivered.
	delivered   chan struct{}
}

func newFakeSource() *fakeSource {
	return &fakeSource{
		atBarrier:   make(chan struct{}),
		tableStates: make(chan source.TableState),
		deliver:     make(chan func(source.Sink)),
		delivered:   make(chan struct{}),
	}
}

func (s *fakeSource) Open(source.Plan) (source.Database, error) { return s, nil }
func (s *fakeSource) Identity() (name, server string)           { return "", s.server }
func (*fakeSource) Probe(context.Context) error                 { return nil }

func (s *fakeSource) Lead(_ context.Context, sink source.Sink) (source.Term, error) {
	return fakeTerm{s, sink}, nil
}

type fakeTerm struct {
	*fakeSource
	sink source.Sink
}

func (fakeTerm) Continues(string) bool                          { return false }
func (fakeTerm) Writers(context.Context, int) ([]string, error) { return nil, nil }
func (fakeTerm) Confirm(string)                                 {}
func (fakeTerm) Resign(context.Context)                         {}
func (fakeTerm) Close(context.Context)                          {}

func (t fakeTerm) Stream(ctx context.Context) error {
	for {
		select {
		case do := <-t.deliver:
			do(t.sink)
			t.delivered <- struct{}{}
		case <-ctx.Done():
			return nil
		}
	}
}

func (t fakeTerm) Barrier(ctx context.Context) (source.BarrierResult, error) {
	for atBarrier := t.atBarrier; ; {
		select {
		case atBarrier <- struct{}{}:
			atBarrier = nil
		case state := <-t.tableStates:
			state.KeyErrs = make([]error, 8)
			return source.BarrierResult{Position: "here", Tables: []source.TableState{state}}, nil
		case <-ctx.Done():
			return source.BarrierResult{}, ctx.Err()
		}
	}
}

// finishPass lets one checkpoint pass end, and returns when the next waits at its barrier.
func (s *fakeSource) finishPass(t *testing.T, state source.TableState) {
	s.tableStates <- state
	Receive(t, s.atBarrier)
}

// finishPasses lets every pass end and find an unaltered table, until stop is called.
func (s *fakeSource) finishPasses(t *testing.T) (stop func()) {
	return s.finishPassesWith(t, source.TableState{})
}

func (s *fakeSource) finishPassesWith(t *testing.T, state source.TableState) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	stopped := Go(func() error {
		for {
			select {
			case s.tableStates <- state:
			case <-ctx.Done():
				return nil
			}
		}
	})
	return func() {
		cancel()
		Must(t, Receive(t, stopped))
	}
}

// commitRow delivers one changed row, and returns when its removals have been made.
func (s *fakeSource) commitRow(t *testing.T, before, after *source.Row) {
	s.deliver <- func(sink source.Sink) {
		changes := sink.Begin()
		changes.Row(0, before, after)
		_ = sink.Deliver(changes)
	}
	Receive(t, s.delivered)
}

func (s *fakeSource) insert(t *testing.T, values ...string) { s.commitRow(t, nil, exactRow(values...)) }

// exactRow returns a row whose columns are a, b and so on. The text "NULL" stands for NULL.
func exactRow(values ...string) *source.Row {
	row := &source.Row{MissingColumnError: func(column string) error { return errors.New("no " + column) }}
	for i, text := range values {
		row.Columns = append(row.Columns, string(rune('a'+i)))
		row.Values = append(row.Values, source.Value{Text: text, Known: true, Null: text == "NULL"})
	}
	return row
}

// inexactRow is exactRow for columns whose values have variants.
func inexactRow(values ...string) *source.Row {
	row := exactRow(values...)
	row.Inexact = row.Columns
	return row
}

// noReplicaLag keeps an entry from ending by itself soon after a follower's first Clear, which
// would hide a removal that the follower has lost.
const noReplicaLag = -1

// newCache returns a cache of client, or of a new local Client if client is nil.
func newCache[K comparable](t *testing.T, client *cache.Client, opts cache.Options[K, string]) *cache.Cache[K, string] {
	if client == nil {
		client = cache.NewLocalClient()
	}
	t.Cleanup(func() { _ = client.Close() })
	opts.TTL = time.Hour
	opts.ReplicaLag = noReplicaLag
	c, err := cache.New(client, "c", opts)
	Must(t, err)
	return c
}

func start(t *testing.T, s *fakeSource, opts follow.Options, rules ...follow.Rule) *follow.Follower {
	f, err := follow.Start(s, opts, rules...)
	Must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func has[K comparable](t *testing.T, c *cache.Cache[K, string], key K) bool {
	_, ok, err := c.Get(t.Context(), key)
	Must(t, err)
	return ok
}

// cacheOn returns the cache of one more instance, which has no Redis if r is nil. Nothing in it
// ages out during a test.
func cacheOn[K comparable, V any](t *testing.T, r *Redis, opts cache.Options[K, V]) *cache.Cache[K, V] {
	client := cache.NewLocalClient()
	if r != nil {
		client = clientOn(t, r)
	}
	t.Cleanup(func() { _ = client.Close() })
	return cacheOf(t, client, opts)
}

// testPrefixes has a Prefix for each test, which its instances share and other tests do not.
var testPrefixes sync.Map

func clientOptions(t *testing.T) cache.ClientOptions {
	prefix, _ := testPrefixes.LoadOrStore(t, rand.Text()[:8])
	return cache.ClientOptions{Prefix: prefix.(string), Timeout: 20 * time.Second, Logger: new(LogBuffer).Logger()}
}

func clientOn(t *testing.T, r *Redis) *cache.Client {
	client, err := cache.NewClient(r.Client(t), clientOptions(t))
	Must(t, err)
	return client
}

func cacheOf[K comparable, V any](t *testing.T, client *cache.Client, opts cache.Options[K, V]) *cache.Cache[K, V] {
	opts.TTL = time.Hour
	opts.NotFoundTTL = time.Hour
	opts.MaxLag = time.Hour
	opts.ReplicaLag = noReplicaLag
	c, err := cache.New(client, "c", opts)
	Must(t, err)
	return c
}

// cacheKeys loads each key with the value "old".
func cacheKeys[K comparable](t *testing.T, c *cache.Cache[K, string], keys ...K) {
	for _, key := range keys {
		_, err := c.GetOrLoad(t.Context(), key, func(context.Context, K) (string, error) { return "old", nil })
		Must(t, err)
	}
}

// keysLeft prints those of keys that are cached.
func keysLeft[K comparable](t *testing.T, c *cache.Cache[K, string], keys ...K) string {
	var left []K
	for _, key := range keys {
		if has(t, c, key) {
			left = append(left, key)
		}
	}
	return fmt.Sprint(left)
}

// faultyCache returns a cache, and the network between it and Redis.
func faultyCache(t *testing.T, r *Redis, maxLag time.Duration) (*cache.Cache[string, string], *faultnet.Net) {
	rdb, net := r.FaultyClient(t)
	client, err := cache.NewClient(rdb, cache.ClientOptions{Timeout: 20 * time.Second, Logger: new(LogBuffer).Logger()})
	Must(t, err)
	return newCache(t, client, cache.Options[string, string]{MaxLag: maxLag}), net
}

func statusContains(f *follow.Follower, text string) bool {
	return strings.Contains(fmt.Sprint(f.Status().Err), text)
}

func mustSync(t *testing.T, f *follow.Follower) {
	t.Helper()
	Must(t, Receive(t, Go(func() error { return f.Sync(t.Context()) })))
}

// awaitHeartbeats returns once the leader and a standby have each sent a few more heartbeats.
func awaitHeartbeats(t *testing.T, r *Redis) {
	admin, key := r.Servers[0].Admin, electionKey(t, r)
	for range 3 {
		for _, field := range []string{"holder", "standbys"} {
			last := admin.HGet(t.Context(), key, field).Val()
			Eventually(t, "another heartbeat", func() bool { return admin.HGet(t.Context(), key, field).Val() != last })
		}
	}
}

// electionKey returns the Redis key of the test's only election.
func electionKey(t *testing.T, r *Redis) string {
	return r.Servers[0].Admin.Keys(t.Context(), "corral:{:follow:*}").Val()[0]
}
