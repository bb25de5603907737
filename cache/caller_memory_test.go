package cache_test

import (
	"context"
	"fmt"
	"testing"
	"time"
	"unsafe"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/loader"
)

// These tests check that Corral keeps none of a caller's memory after the call returns. Fiber's
// c.Params, for example, returns a string that points into a buffer which the next request
// overwrites.

// borrow returns the string "alice", and a function that turns it into "bobby".
func borrow() (name string, reuse func()) {
	buffer := []byte("alice")
	return unsafe.String(&buffer[0], len(buffer)), func() { copy(buffer, "bobby") }
}

// abandonLoad starts a read, cancels it once its loader runs, and reuses the key's memory.
// It then checks that the loader still sees Alice's key.
func abandonLoad[K comparable](t *testing.T, keyFunc func(K) string, keyOf func(name string) (K, func()), nameIn func(K) string) {
	t.Helper()
	for _, batch := range []bool{false, true} {
		c := newCache(t, newFleet(t, Start(t)).start(options{}), "names", cache.Options[K, string]{KeyFunc: keyFunc})
		name, reuse := borrow()
		key, reuseKey := keyOf(name)
		request, leave := context.WithCancel(ctx)
		reused := make(chan struct{})
		load := func(_ context.Context, key K) (string, error) {
			leave()
			<-reused
			return "the value of " + nameIn(key), nil
		}
		var err error
		if batch {
			_, err = c.GetOrLoadMany(request, []K{key}, func(ctx context.Context, keys []K) (map[K]string, error) {
				v, err := load(ctx, keys[0])
				return map[K]string{keys[0]: v}, err
			})
		} else {
			_, err = c.GetOrLoad(request, key, load)
		}
		wantError(t, err, context.Canceled)
		reuse()
		reuseKey()
		close(reused)

		alice, _ := keyOf("alice")
		Eventually(t, "the load has ended", func() bool {
			_, found, _ := c.Get(ctx, alice)
			return found
		})
		Equal(t, fmt.Sprintf("with a key of type %T", key), fmt.Sprint(c.Get(ctx, alice)), "the value of alicetrue <nil>")
	}
}

func TestALoadOutlastsItsKeysMemory(t *testing.T) {
	t.Parallel()
	type name string
	type pair struct {
		Tenant int
		name   string
	}
	type query struct{ Names []string }
	nothing := func() {}
	abandonLoad(t, nil, func(s string) (string, func()) { return s, nothing }, func(k string) string { return k })
	abandonLoad(t, nil, func(s string) (name, func()) { return name(s), nothing }, func(k name) string { return string(k) })
	abandonLoad(t, nil, func(s string) (pair, func()) { return pair{1, s}, nothing }, func(k pair) string { return k.name })

	held := func(k any) string { return k.([1]string)[0] }
	abandonLoad(t, held, func(s string) (any, func()) { return [1]string{s}, nothing }, held)
	first := func(q *query) string { return q.Names[0] }
	abandonLoad(t, first, func(s string) (*query, func()) {
		q := &query{[]string{s}}
		return q, func() { q.Names = []string{"carol"} }
	}, first)
}

func TestBackgroundLoadsOutlastTheirKeysMemory(t *testing.T) {
	for kind, opts := range map[string]cache.Options[string, string]{
		"refresh": {TTL: time.Millisecond, StaleWhileRevalidate: time.Hour},
		"audit":   {TTL: time.Hour, Audit: 1},
	} {
		t.Run(kind, func(t *testing.T) {
			c, err := cache.New(oneServer(t).start(options{}).client, "names", opts)
			Must(t, err)
			Must(t, c.Set(ctx, "alice", "old"))
			elapse(time.Millisecond)
			name, reuse := borrow()
			reused, seen := make(chan struct{}), make(chan string, 2)
			_, err = c.GetOrLoad(ctx, name, func(_ context.Context, key string) (string, error) {
				<-reused
				seen <- key
				return "old", nil
			})
			Must(t, err)
			reuse()
			close(reused)
			Equal(t, "the loader's key", Receive(t, seen), "alice")
		})
	}
}

func TestACoalescedQueryOutlastsAKeysMemory(t *testing.T) {
	t.Parallel()
	name, reuse := borrow()
	request, leave := context.WithCancel(ctx)
	reused, seen := make(chan struct{}), make(chan string, 1)
	_, err := loader.Coalesce(func(_ context.Context, keys []string) (map[string]int, error) {
		leave()
		<-reused
		seen <- keys[0]
		return nil, nil
	}, loader.CoalesceOptions{})(request, name)
	wantError(t, err, context.Canceled)
	reuse()
	close(reused)
	Equal(t, "the query's key", Receive(t, seen), "alice")
}

func TestValuesTagsAndNamesOutlastTheirMemory(t *testing.T) {
	a := oneServer(t).start(options{})
	type session struct{ user string }
	name, reuse := borrow()
	c := newCache(t, a, name, cache.Options[string, session]{
		MaxLag: time.Hour,
		Tags:   func(key string, _ session) []string { return []string{key} },
	})
	Must(t, c.Set(ctx, "first", session{})) // A Set waits for the cache's first poll response.
	var reported cache.WriteInfo
	remove := a.client.AddHooks(cache.Hooks{OnWrite: func(ctx context.Context, write cache.WriteInfo) (context.Context, func(error)) {
		reported = write
		return ctx, nil
	}})
	Must(t, c.DeleteTags(ctx, name))
	remove()
	Must(t, c.Set(ctx, name, session{name}))
	Must(t, cache.InTransaction(ctx, func(inner context.Context) error {
		Must(t, c.DeleteTags(inner, name))
		Must(t, c.Set(ctx, name, session{name}))
		reuse()
		Equal(t, "the value", fmt.Sprint(c.Get(ctx, "alice")), "{alice} true <nil>")
		return nil
	}))
	Equal(t, "after its tag was deleted", fmt.Sprint(c.Get(ctx, "alice")), "{} false <nil>")
	Equal(t, "what the hook kept", reported.Cache+" "+reported.Tags[0], "alice alice")
}
