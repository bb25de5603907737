package cache_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

const briefTTL = 50 * time.Millisecond

// firstVersionExpires gives version 0 of a key a TTL of briefTTL, and later versions hours.
func firstVersionExpires(opts options) options {
	opts.TTLFunc = func(_ string, version int) time.Duration { return briefTTL + time.Duration(version)*time.Hour }
	return opts
}

// expire leaves version 0 of keys past its TTL, and version 1 in the database.
func (in *instance) expire(keys ...string) {
	for _, key := range keys {
		Must(in.fleet.t, in.Set(ctx, key, 0))
		in.fleet.db.commit(key)
	}
	elapse(briefTTL)
}

// plantBackoff records in key's load lock that its loads have failed many times. The backoff lasts
// an hour, so that no stall of the test outlasts it.
func (f *fleet) plantBackoff(key string) {
	until := time.Now().Add(time.Hour).UnixMilli()
	f.admin.Set(ctx, f.entryKey(key)+":lock", fmt.Sprint("- 9 ", until, " "), time.Hour)
}

// readTracked reads key, and returns the value, whether it was stale, and the error.
func (in *instance) readTracked(key string) string {
	ctx, wasStale := cache.TrackStale(ctx)
	v, err := in.GetOrLoad(ctx, key, in.fleet.db.load)
	return fmt.Sprint(v, wasStale(), err)
}

func TestStaleWhileRevalidate(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		opts := firstVersionExpires(options{StaleWhileRevalidate: time.Hour})
		a, b := f.start(opts), f.start(opts)
		a.expire("k")
		refresh := a.holdLoad("k")
		Equal(t, "answered at once", Receive(t, refresh.result), result{})
		Equal(t, "from L2 on another instance", b.readTracked("k"), "0 true <nil>")
		Equal(t, "stale answers", b.Stats().StaleAnswers, 1)
		_, ok, _ := b.Get(ctx, "k")
		Equal(t, "Get serves it", ok, false)

		refresh.release <- nil
		b.awaitValue("k", 1)
		Equal(t, "refreshed", b.readTracked("k"), "1 false <nil>")
		Equal(t, "loads", f.db.loadsOf("k"), 1)
	})
}

func TestStaleBatches(t *testing.T) {
	f := oneServer(t)
	keys := numbered(3)
	for i, opts := range []options{{StaleIfError: time.Hour}, {StaleWhileRevalidate: time.Hour}} {
		a := f.start(firstVersionExpires(opts))
		f.db.versions = make(map[string]int)
		Must(t, a.Clear(ctx))
		a.expire(keys...)
		read := func() string { return fmt.Sprint(a.GetOrLoadMany(ctx, keys, f.db.loadMany)) }
		f.db.setDown(i == 0)
		Equal(t, "stale", read(), "map[0:0 1:0 2:0] <nil>")
		f.db.setDown(false)
		Eventually(t, "they are reloaded", func() bool { return read() == "map[0:1 1:1 2:1] <nil>" })
	}
}

func TestStaleIfError(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		opts := firstVersionExpires(options{StaleIfError: time.Hour})
		a, b := f.start(opts), f.start(opts)
		a.expire("k")
		f.db.setDown(true)
		Equal(t, "from L1", a.readTracked("k"), "0 true <nil>")
		Equal(t, "from L2", b.readTracked("k"), "0 true <nil>")
		wantError(t, a.tryRead("never loaded").err, errLoad)
		a.net.Reset(faultnet.All)
		Equal(t, "without Redis", a.readTracked("k"), "0 true <nil>")
		f.db.setDown(false)
		Eventually(t, "the backoff ends", func() bool { return b.readTracked("k") == "1 false <nil>" })
	})
}

func TestRemovedValueIsNeverServedStale(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Delete", "DeleteTags", "Clear"} {
		f := newFleet(t, Start(t))
		opts := tagged(firstVersionExpires(options{StaleIfError: time.Hour, MaxLag: time.Hour}))
		a, b := f.start(opts), f.start(opts)
		a.expire("k")
		a.net.DropMessages()
		load := a.holdLoad("k")
		Must(t, writes[name](b))
		wantError(t, load.finish(errLoad).err, errLoad)
	}
}

func TestFailedRefreshBacksOffAcrossTheFleet(t *testing.T) {
	f := oneServer(t)
	opts := firstVersionExpires(options{StaleWhileRevalidate: time.Hour})
	a, b := f.start(opts), f.start(opts)
	a.expire("k")
	f.db.setDown(true)
	a.read("k")
	Eventually(t, "the failure is recorded", func() bool { return len(f.lock("k")) > 3 && f.lock("k")[:4] == "- 1 " })

	f.plantBackoff("k")
	fetches := b.net.Count(faultnet.Script("fetch"))
	Eventually(t, "the other has tried twice", func() bool { return b.read("k") == 0 && fetches.Commands.Load() >= 3 })
	Equal(t, "its loads", b.Stats().Loads, 0)
}

func TestRefreshYieldsAndEndsAtClose(t *testing.T) {
	f := oneServer(t)
	a := f.start(firstVersionExpires(options{StaleWhileRevalidate: time.Hour, MaxLoads: 4}))
	a.expire("a", "b")
	cancelled := make(chan struct{})
	_, err := a.GetOrLoad(ctx, "a", func(ctx context.Context, _ string) (int, error) {
		<-ctx.Done()
		close(cancelled)
		return 0, ctx.Err()
	})
	Must(t, err)
	Eventually(t, "the refresh runs", func() bool { return a.Stats().Refreshes == 1 })
	a.read("b")
	for _, key := range numbered(3) {
		a.holdLoad(key)
	}
	Equal(t, "refreshes, with a permit for one", a.Stats().Refreshes, 1)
	Must(t, a.client.Close())
	Receive(t, cancelled)
	Equal(t, "lock", f.lock("a"), "")
}

func TestRefreshAheadIsOncePerFleet(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		// A load that takes half the TTL is refreshed when half the TTL is left.
		opts := options{RefreshAhead: true, Jitter: -1, TTLFunc: func(_ string, version int) time.Duration {
			return 4*time.Second + time.Duration(version)*time.Hour
		}}
		instances := []*instance{f.start(opts), f.start(opts), f.start(opts)}
		first := instances[0].holdLoad("k")
		elapse(2 * time.Second)
		first.finish(nil)
		f.db.commit("k")
		Eventually(t, "all have the new value", func() bool {
			return instances[0].read("k")+instances[1].read("k")+instances[2].read("k") == 3
		})
		Equal(t, "loads", f.db.loadsOf("k"), 2)
		Equal(t, "refreshes", instances[0].Stats().Refreshes+instances[1].Stats().Refreshes+instances[2].Stats().Refreshes, 1)
	})
}

func TestHotKeyNeverWaitsAndUnreadKeyExpires(t *testing.T) {
	withLocalCache(t, options{TTL: time.Minute, RefreshAhead: true, Jitter: -1}, func(t *testing.T, c *cache.Cache[string, int]) {
		var loads atomic.Int64
		get := c.Wrap(func(context.Context, string) (int, error) {
			time.Sleep(100 * time.Millisecond)
			return int(loads.Add(1)), nil
		})
		// The reads span ten TTLs.
		for range 6000 {
			_, err := get(ctx, "k")
			Must(t, err)
			time.Sleep(100 * time.Millisecond)
		}
		Equal(t, "misses", c.Stats().Misses, 1)
		time.Sleep(10 * time.Minute)
		Equal(t, "loads", loads.Load(), 11)
		_, ok, _ := c.Get(ctx, "k")
		Equal(t, "still cached", ok, false)
	})
}

func TestStaleWindowsEnd(t *testing.T) {
	opts := options{TTL: time.Minute, StaleWhileRevalidate: time.Minute, StaleIfError: time.Hour}
	withLocalCache(t, opts, func(t *testing.T, c *cache.Cache[string, int]) {
		Must(t, c.Set(ctx, "k", 7))
		get := c.Wrap(func(context.Context, string) (int, error) { return 0, errLoad })
		time.Sleep(time.Minute)
		for range 500 {
			v, _ := get(ctx, "k")
			Equal(t, "value", v, 7)
			time.Sleep(100 * time.Millisecond)
		}
		Equal(t, "tries in 50 s, backing off", c.Stats().Refreshes, 11)
		time.Sleep(30 * time.Minute)
		Equal(t, "within StaleIfError", fmt.Sprint(get(ctx, "k")), "7 <nil>")
		time.Sleep(30 * time.Minute)
		_, err := get(ctx, "k")
		wantError(t, err, errLoad)
	})
}
