package cache_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

type (
	anyWrapper     struct{ redis.UniversalClient }
	multiDBWrapper struct{ *redis.MultiDBClient }
	clientWithRing struct {
		*redis.Client
		Sessions *redis.Ring
	}
)

func TestClientsThatSplitAFleetAreRefused(t *testing.T) {
	f := realServer(t)
	multi, err := redis.NewMultiDBClient(ctx, &redis.MultiDBOptions{Clients: []redis.MultiDBClientConfig{
		{Options: &redis.Options{Addr: f.redis.Servers[0].Addr}},
		{Options: &redis.Options{Addr: f.redis.Servers[0].Addr, DB: 1}},
	}})
	Must(t, err)
	defer multi.Close()
	pipelined, err := multi.AutoPipeline()
	Must(t, err)
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()

	const multiReason, ringReason = "MultiDBClient is not supported, as each instance fails over", "Ring is not supported, as"
	for name, c := range map[string]struct {
		rdb    redis.UniversalClient
		reason string
	}{
		"a MultiDBClient":    {multi, multiReason},
		"its AutoPipeliner":  {pipelined, multiReason},
		"embedded":           {&multiDBWrapper{multi}, multiReason},
		"in several layers":  {anyWrapper{&anyWrapper{pipelined}}, multiReason},
		"a Ring in a struct": {anyWrapper{ring}, ringReason},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := cache.NewClient(c.rdb, cache.ClientOptions{})
			wantErrorText(t, err, c.reason)
			_, err = lock.NewClient(c.rdb, lock.Options{})
			wantErrorText(t, err, c.reason)
		})
	}
}

func TestOtherKindsOfClientSeeEachOthersWrites(t *testing.T) {
	t.Parallel()
	r := Real(t)
	connect := func(t *testing.T, opts redis.Options) *redis.Client {
		opts.Addr = r.Servers[0].Addr
		rdb := redis.NewClient(&opts)
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}
	for name, newClient := range map[string]func(*testing.T) (redis.UniversalClient, error){
		"AutoPipeliner": func(t *testing.T) (redis.UniversalClient, error) {
			return connect(t, redis.Options{}).AutoPipeline()
		},
		"asynchronous AutoPipeliner": func(t *testing.T) (redis.UniversalClient, error) {
			return connect(t, redis.Options{}).AsyncAutoPipeline()
		},
		"client-side caching": func(t *testing.T) (redis.UniversalClient, error) {
			return connect(t, redis.Options{ClientSideCacheConfig: &redis.ClientSideCacheConfig{}}), nil
		},
		"a wrapper that also has a Ring": func(t *testing.T) (redis.UniversalClient, error) {
			ring := redis.NewRing(&redis.RingOptions{})
			t.Cleanup(func() { _ = ring.Close() })
			return clientWithRing{connect(t, redis.Options{}), ring}, nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, r)
			rdb, err := newClient(t)
			Must(t, err)
			_, unusedNet := r.FaultyClient(t)
			reader := f.launch(options{LocalBytes: -1, MaxLag: time.Second}, rdb, unusedNet)
			writer := f.start(options{})
			for version := range 20 {
				for range 30 { // After this many hits, L2 is read with plain commands.
					Equal(t, "value", reader.read("k"), version)
				}
				writer.update("k")
			}
		})
	}
}
