package cache_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func (in *instance) inspect(key string) cache.EntryInfo {
	in.fleet.t.Helper()
	info, err := in.Inspect(ctx, key)
	Must(in.fleet.t, err)
	return info
}

func (in *instance) wantNotServed(key, why string) {
	in.fleet.t.Helper()
	if info := in.inspect(key); info.Local || info.Remote || !strings.Contains(info.NotServed, why) {
		in.fleet.t.Fatalf("got %+v, want %q", info, why)
	}
}

func TestInspectChangesNothing(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a, b := f.start(options{}), f.start(options{})
		a.read("k")
		before := b.Stats()
		b.wantNotServed("other", "no entry")
		for range 2 {
			info := b.inspect("k")
			size := len(f.admin.Get(ctx, f.entryKey("k")).Val())
			Equal(t, "the entry", info, cache.EntryInfo{Remote: true, Age: info.Age, TTL: info.TTL, Size: size})
		}
		after := b.Stats()
		after.Lag = before.Lag
		Equal(t, "Stats", after, before)
		Equal(t, "locks left by Inspect", f.admin.Exists(ctx, f.entryKey("other")+":lock").Val(), 0)

		a.net.Reset(faultnet.All)
		info, err := a.Inspect(ctx, "k")
		wantError(t, err, cache.ErrUnavailable)
		Equal(t, "L1 in an outage", info.Local && !info.Remote && info.NotServed == "", true)
	})
}

func TestInspectReportsAges(t *testing.T) {
	opts := options{TTL: 3 * time.Second, StaleIfError: time.Minute}
	withVirtualFleet(t, func(t *testing.T, c []*intCache) {
		describe := func(c *intCache, key string) string {
			info, err := c.Inspect(ctx, key)
			Must(t, err)
			return fmt.Sprint(info.Local, info.Remote, info.Age, info.TTL, info.Absent, " ", info.NotServed)
		}
		readOrLoad(c[0], "k", 1)
		readOrLoad(c[0], "absent", -1)
		time.Sleep(time.Second)
		Equal(t, "where it was loaded", describe(c[0], "k"), "true true 1s 2s false ")
		Equal(t, "absence, elsewhere", describe(c[1], "absent"), "false true 1s 2s true ")
		time.Sleep(3 * time.Second)
		Equal(t, "stale", describe(c[0], "k"), "true true 4s -1s false the entry is past its TTL")
	}, opts, opts)
}

func TestInspectSaysWhyAnEntryIsNotServed(t *testing.T) {
	f := oneServer(t)
	a := f.start(tagged(options{}))
	b := f.start(tagged(options{}))
	for write, why := range map[string]string{"Delete": "no entry", "DeleteTags": "tags has been deleted", "Clear": "cleared"} {
		a.read("k")
		Must(t, writes[write](a))
		b.wantNotServed("k", why)
	}
	f.start(options{Version: "2"}).read("newer")
	b.wantNotServed("newer", "another Version")
	f.admin.Set(ctx, f.entryKey("text"), "text", 0)
	f.admin.LPush(ctx, f.entryKey("list"), "item")
	b.wantNotServed("text", "damaged")
	b.wantNotServed("list", "damaged")
}

func TestInspectNamesTheLoader(t *testing.T) {
	f := oneServer(t)
	watcher := f.start(options{})
	host, _ := os.Hostname()
	for given, want := range map[string]string{"": fmt.Sprint(host, ":", os.Getpid()), "pod {1}_2.é\n": "pod {1}_2.é\n"} {
		client, err := cache.NewClient(f.admin, cache.ClientOptions{Prefix: f.prefix, Timeout: f.timeout, Instance: given})
		Must(t, err)
		defer client.Close()
		in := &instance{fleet: f, client: client}
		in.Cache = newCache(t, in, "c", options{})
		load := in.holdLoad(want)
		info := watcher.inspect(want)
		Equal(t, "while it loads", fmt.Sprint(info.Loading, info.Loader), fmt.Sprint(true, want))
		load.finish(nil)
		Equal(t, "afterwards", watcher.inspect(want).Loading, false)
	}
	f.admin.Set(ctx, f.entryKey("old")+":lock", "- 0 0 ABC_2.1700000000.123456", time.Hour)
	info := watcher.inspect("old")
	Equal(t, "a lock of an older release names no loader", info.Loading && info.Loader == "", true)

	alone := &instance{fleet: f, client: cache.NewLocalClient()}
	defer alone.client.Close()
	alone.Cache = newCache(t, alone, "c", options{})
	load := alone.holdLoad("k")
	Equal(t, "with no Redis", alone.inspect("k").Loading, true)
	load.finish(nil)
}
