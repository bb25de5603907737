package cache_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestClosedCacheFreesItsName(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{Strict: true, MaxLag: time.Hour, LockLease: time.Hour})
	b := f.start(options{})
	other := newCache(t, a, "other", options{})
	a.read("kept")
	load := a.holdLoad("k")
	Must(t, a.Close())
	Must(t, a.Close())
	wantError(t, Receive(t, load.result).err, cache.ErrClosed)
	wantError(t, a.tryRead("kept").err, cache.ErrClosed)
	wantError(t, a.Set(ctx, "k", 1), cache.ErrClosed)
	_, err := a.Inspect(ctx, "k")
	wantError(t, err, cache.ErrClosed)
	Equal(t, "caches and entries", fmt.Sprint(len(a.client.Stats().Caches), a.Stats().LocalEntries), "1 0")
	Must(t, other.Set(ctx, "k", 1))
	// This write would wait an hour if the closed cache had kept its Strict lease.
	b.update("k")
	Equal(t, "a read that needs the closed cache's load lock", b.read("k"), 1)

	closed := a.Cache
	a.Cache = newCache(t, a, "c", options{MaxLag: time.Hour})
	Must(t, closed.Close())
	a.read("kept")
	Equal(t, "loads of an entry that stayed in Redis", f.db.loadsOf("kept"), 1)
	b.update("kept")
	a.awaitValue("kept", 1)
}

func TestClosedCachesFailedWritesAreDelivered(t *testing.T) {
	f := realServer(t)
	a, b := f.start(options{}), f.start(options{})
	b.read("k")
	Must(t, f.admin.Do(ctx, "ACL", "SETUSER", "default", "-del").Err())
	f.db.commit("k")
	wantError(t, a.Delete(ctx, "k"), cache.ErrUnavailable)
	Must(t, a.Close())
	Equal(t, "Pending", a.client.Status().Pending, 1)
	a.Cache = newCache(t, a, "c", options{})
	Equal(t, "a read by a new cache of the same name", a.read("k"), 1)
	Must(t, a.Close())

	Must(t, f.admin.Do(ctx, "ACL", "SETUSER", "default", "+del").Err())
	deadline, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	Must(t, a.client.Shutdown(deadline))
	Equal(t, "left in L2", f.inL2("k"), false)
}

func TestTransactionOutlastsItsCache(t *testing.T) {
	f := oneServer(t)
	for _, reopen := range []bool{false, true} {
		a := f.start(options{MaxLag: time.Hour})
		a.net.DropMessages()
		before := a.read("k")
		Must(t, cache.InTransaction(ctx, func(inner context.Context) error {
			Must(t, a.Delete(inner, "k"))
			Must(t, a.Close())
			if reopen {
				a.Cache = newCache(t, a, "c", options{MaxLag: time.Hour})
				a.read("k")
			}
			f.db.commit("k")
			return nil
		}))
		if !reopen {
			a = f.start(options{})
		}
		Equal(t, "after the commit", a.read("k"), before+1)
	}
}

func TestWriteWaitsForStrictReadersThoughItsCacheCloses(t *testing.T) {
	f := oneServer(t)
	a := f.start(tagged(options{}))
	strict := f.start(tagged(options{Strict: true, MaxLag: time.Second}))
	strict.read("k")
	strict.net.Reset(faultnet.All)
	f.db.commit("k")
	recorded := a.net.Capture(faultnet.Script("append"))
	ended := Go(func() error { return a.client.DeleteTags(ctx, "all") })
	Receive(t, recorded.Reached())
	Must(t, a.Close())
	Must(t, Receive(t, ended))
	Equal(t, "the reader", strict.read("k"), 1)
}

func TestClientDeletesTagsInEachCache(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	caches := []*intCache{a.Cache, newCache(t, a, "by-id", tagged(options{})), newCache(t, a, "lists", tagged(options{}))}
	left := func() (keys string) {
		for _, c := range caches {
			found, err := c.GetMany(ctx, []string{"k", "other"})
			Must(t, err)
			keys += fmt.Sprint(len(found))
		}
		return keys
	}
	for _, c := range caches {
		Must(t, c.SetMany(ctx, map[string]int{"k": 1, "other": 1}))
	}
	Must(t, cache.InTransaction(ctx, func(ctx context.Context) error {
		Must(t, a.client.DeleteTags(ctx, "tag of k"))
		Equal(t, "left in a transaction", left(), "211")
		for _, c := range caches {
			Must(t, c.Set(context.Background(), "k", 1))
		}
		return nil
	}))
	Equal(t, "left", left(), "211")

	a.net.Reset(faultnet.All)
	wantError(t, a.client.DeleteTags(ctx, "all"), cache.ErrUnavailable)
	Equal(t, "Pending, in two caches here and in any elsewhere", a.client.Status().Pending, 3)
	Must(t, a.client.Close())
	wantError(t, a.client.DeleteTags(ctx, "all"), cache.ErrClosed)
}

func TestCachesShareTheClientsBudget(t *testing.T) {
	const budget = 1 << 20
	f := oneServer(t)
	client, err := cache.NewClient(f.admin, cache.ClientOptions{Prefix: f.prefix, Timeout: f.timeout, LocalBytes: budget})
	Must(t, err)
	defer client.Close()
	fill := func(name string, own int64) {
		c := newCache(t, &instance{client: client}, name, cache.Options[string, string]{LocalBytes: own})
		values := make(map[string]string)
		for _, key := range numbered(400) {
			values[key] = strings.Repeat("x", 1000)
		}
		Must(t, c.SetMany(ctx, values))
	}
	for _, name := range numbered(8) {
		fill(name, 0)
	}
	Eventually(t, "the caches fit the budget", func() bool { return client.Stats().LocalBytes <= budget })
	Equal(t, "the caches use most of the budget", client.Stats().LocalBytes > budget/2, true)
	fill("own", 8*budget)
	fill("none", -1)
	stats := client.Stats().Caches
	Equal(t, "entries of the caches that set LocalBytes", fmt.Sprint(stats["own"].LocalEntries, stats["none"].LocalEntries), "400 0")
}

func TestLocalClient(t *testing.T) {
	withLocalCache(t, tagged(options{TTL: time.Minute, ReplicaLag: -1}), func(t *testing.T, c *cache.Cache[string, int]) {
		in := &instance{Cache: c, fleet: &fleet{t: t, db: database{versions: map[string]int{}, loads: map[string]int{}}}}
		for name, write := range writes {
			in.fleet.db.versions["k"] = 0
			Must(t, c.Clear(ctx))
			load := in.holdLoad("k")
			joiner := in.join("k")
			in.fleet.db.commit("k")
			Must(t, write(in))
			load.finish(nil)
			Equal(t, "joiner", Receive(t, joiner), result{})
			Equal(t, name, in.read("k"), 1)
		}
		in.fleet.db.commit("k")
		time.Sleep(53 * time.Second)
		Equal(t, "within its TTL", in.read("k"), 1)
		time.Sleep(7 * time.Second)
		Equal(t, "past its TTL", in.read("k"), 2)
	})
}
