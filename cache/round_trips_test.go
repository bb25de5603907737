package cache_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover what calls cost in round trips and connections.

func TestRoundTrips(t *testing.T) {
	f := oneServer(t)
	a, b := f.start(options{}), f.start(options{})
	// The first write and read load the scripts into Redis.
	a.update("warm")
	a.read("warm")
	trips := func(in *instance, do func()) int64 {
		count := in.net.Count(faultnet.Script("fetch", "finish", "delete", "force_acquire", "replace", "append", "renew", "acks"))
		do()
		return count.Trips.Load()
	}
	Equal(t, "cold miss", trips(a, func() { a.read("k") }), 2)
	Equal(t, "L1 hit", trips(a, func() { a.read("k") }), 0)
	Equal(t, "L2 hit", trips(b, func() { b.read("k") }), 1)
	Equal(t, "Delete", trips(a, func() { a.update("k") }), 1)
	Must(t, a.Set(ctx, "warm", 1))
	Equal(t, "Set", trips(a, func() { Must(t, a.Set(ctx, "k", 1)) }), 2)
	Equal(t, "Delete of 100", trips(a, func() { Must(t, a.Delete(ctx, numbered(100)...)) }), 1)
	many := func(in *instance) func() {
		return func() {
			_, err := in.GetOrLoadMany(ctx, numbered(300)[100:], f.db.loadMany)
			Must(t, err)
		}
	}
	Equal(t, "cold batch", trips(a, many(a)), 2)
	Equal(t, "batch from L2", trips(b, many(b)), 1)
}

func TestConcurrentReadsSharePipelines(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	trips := a.net.Count(faultnet.Script("fetch"))
	a.net.Cut(faultnet.All)
	var reads sync.WaitGroup
	for _, key := range numbered(100) {
		ctx, waiting := joinSignal()
		reads.Go(func() { _, _, _ = a.Get(ctx, key) })
		Receive(t, waiting)
	}
	a.net.Heal()
	reads.Wait()
	if n := trips.Trips.Load(); n > 20 {
		t.Fatalf("100 reads took %d round trips", n)
	}
}

func TestOneSubscriptionPerClient(t *testing.T) {
	f := realServer(t)
	a := f.start(options{})
	for _, name := range numbered(20) {
		c, err := cache.New(a.client, name, options{TTL: time.Hour})
		Must(t, err)
		Must(t, c.Set(ctx, "k", 1))
	}
	Equal(t, "subscribers", strings.Count(f.admin.ClientList(ctx).Val(), " sub=0 "), strings.Count(f.admin.ClientList(ctx).Val(), "\n")-1)
	Equal(t, "channels", len(f.admin.PubSubChannels(ctx, "*").Val()), 1)
}
