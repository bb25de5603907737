package cache_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests check that a cache which follows no database pays nothing for the variants of its
// keys, which are the texts that a database would treat as equal.

func TestOtherCachesTagDeletesLeaveACacheWithoutTagsAlone(t *testing.T) {
	r, name := Real(t), "without-tags"
	opts := cache.Options[string, User]{TTL: time.Hour, MaxLag: time.Hour}
	clientOpts := cache.ClientOptions{Prefix: "scanned", Timeout: 20 * time.Second}
	open := func() (*cache.Cache[string, User], *faultnet.Counter) {
		rdb, net := r.FaultyClient(t)
		tombstoneReads := net.Count(faultnet.Script("tombstones"))
		client, err := cache.NewClient(rdb, clientOpts)
		Must(t, err)
		t.Cleanup(func() { _ = client.Close() })
		c, err := cache.New(client, name, opts)
		Must(t, err)
		return c, tombstoneReads
	}
	running, _ := open()
	Must(t, running.Set(ctx, "Ann", User{ID: 1}))

	// This Client finds the cache by SCAN, which does not show that it has no tags.
	writer, err := cache.NewClient(r.Client(t), clientOpts)
	Must(t, err)
	defer writer.Close()
	moreThanAreRemembered := make([]string, 140_000)
	for i := range moreThanAreRemembered {
		moreThanAreRemembered[i] = "tag" + strconv.Itoa(i)
	}
	Must(t, writer.DeleteTags(ctx, moreThanAreRemembered...))

	started, tombstoneReads := open()
	for which, c := range map[string]*cache.Cache[string, User]{"running": running, "new": started} {
		info, err := c.Inspect(ctx, "Ann")
		Must(t, err)
		Equal(t, "why a "+which+" instance does not serve it", info.NotServed, "")
	}
	Equal(t, "reads of tombstones", tombstoneReads.Commands.Load(), 0)
}

func TestKeyVariantsCostNoAllocations(t *testing.T) {
	client := cache.NewLocalClient()
	defer client.Close()
	opts := cache.Options[string, User]{TTL: time.Hour, LocalBytes: -1}
	local, err := cache.New(client, "c", opts)
	Must(t, err)
	remote, err := cache.New(connect(t, Real(t)), "variants", opts)
	Must(t, err)
	opts.Tags = func(string, User) []string { return []string{"tag"} }
	tagged, err := cache.New(connect(t, Real(t)), "tagged-variants", opts)
	Must(t, err)
	Must(t, tagged.DeleteTags(ctx, "another"))

	paths := map[string]*cache.Cache[string, User]{"load": local, "hit in L2": remote, "hit with tags": tagged}
	for path, c := range paths {
		get := c.Wrap(loadUser[string])
		// Work in the background counts too, so the least of several runs is taken.
		allocations := func(key string) float64 {
			runs := make([]float64, 10)
			for i := range runs {
				runs[i] = testing.AllocsPerRun(20, func() { _, _ = get(ctx, key) })
			}
			return slices.Min(runs)
		}
		odd := strings.Repeat("Müßig 😀", 4)
		got := allocations(odd)
		plain := allocations(strings.Repeat("a", len(odd)))
		if got > plain+10 { // Finding the canonical form would take over 40.
			t.Errorf("a %s makes %v allocations, and with a plain key %v", path, got, plain)
		}
	}
}
