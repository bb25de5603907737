package follow_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestStartRefusesWhatCannotWork(t *testing.T) {
	type pair struct{ A, B int }
	ints := newCache(t, nil, cache.Options[int, string]{})
	pairs := newCache(t, nil, cache.Options[pair, string]{})
	floats := newCache(t, nil, cache.Options[float64, string]{KeyFunc: func(f float64) string { return fmt.Sprint(f) }})
	closed := cache.NewLocalClient()
	ofClosed := newCache(t, closed, cache.Options[int, string]{})
	Must(t, closed.Close())
	refused := func(cause string, src follow.Source, opts follow.Options, rules ...follow.Rule) {
		t.Helper()
		if _, err := follow.Start(src, opts, rules...); !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	for cause, rule := range map[string]follow.Rule{
		"names 2 columns, and a key of type int takes 1": follow.Keys(ints, "t", "a", "b"),
		"names 1 columns":     follow.Keys(pairs, "t", "a"),
		"use KeysFunc":        follow.Keys(floats, "t", "a"),
		"not a table name":    follow.All(ints, ""),
		"function is nil":     follow.KeysFunc(ints, "t", nil),
		"has no Options.Tags": follow.Tags(ints, "t", func(follow.Row) []string { return nil }),
		"rule 1 has no cache": follow.Keys[int, string](nil, "t", "a"),
		"closed":              follow.All(ofClosed, "t"),
	} {
		refused(cause, newFakeSource(), shop, rule)
	}
	all := follow.All(ints, "t")
	refused("no rules", newFakeSource(), shop)
	refused("Source is nil", nil, shop, all)
	refused("1 to 40 of", newFakeSource(), follow.Options{Name: "My-shop"}, all)
	refused("MaxKeys", newFakeSource(), follow.Options{Name: "shop", MaxKeys: -1}, all)

	start(t, newFakeSource(), shop, all)
	shard := newFakeSource()
	shard.server = "another"
	refused("a Name of its own", shard, shop, all)
}

func TestColumnsAreReadIntoAKey(t *testing.T) {
	type key struct {
		small  uint8
		Code   string
		Active bool
		ID     [16]byte
	}
	c := newCache(t, nil, cache.Options[key, string]{KeyFunc: func(k key) string { return fmt.Sprint(k) }})
	s := newFakeSource()
	f := start(t, s, shop, follow.Keys(c, "t", "a", "b", "c", "d"))
	const uuid = "ff000000-0000-0000-0000-000000000001"
	id, bystander := [16]byte{0: 0xff, 15: 1}, key{small: 9}
	for removed, row := range map[key][]string{
		{255, "x", true, id}:   {"255", "x", "t", uuid},
		{1, "x", false, id}:    {"1", "x  ", "0", `\x` + strings.ReplaceAll(uuid, "-", "")},
		{2, "x  ", false, id}:  {"2", "x  ", "f", uuid},
		{0, "", true, id}:      {"NULL", "NULL", "1", uuid},
		{3, "NULL ", true, id}: {"3", "NULL ", "t", uuid},
	} {
		Must(t, c.SetMany(t.Context(), map[key]string{removed: "", bystander: ""}))
		s.insert(t, row...)
		Equal(t, fmt.Sprint("left after ", row), [2]bool{has(t, c, removed), has(t, c, bystander)}, [2]bool{false, true})
	}
	for _, row := range [][]string{{"256", "x", "t", uuid}, {"1", "x", "maybe", uuid}, {"1", "x", "t", "ff"}, {"1"}} {
		Must(t, c.Set(t.Context(), bystander, ""))
		s.insert(t, row...)
		Equal(t, fmt.Sprint("left after ", row), has(t, c, bystander), false)
	}
	Equal(t, "Status has an error", f.Status().Err != nil, true)
}

func TestMaxLagCountsFromTheStartOfAPass(t *testing.T) {
	for bound, opts := range map[time.Duration]follow.Options{time.Second: shop, 3 * time.Second: {Name: "shop", MaxLag: 3 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			c := newCache(t, nil, cache.Options[int, string]{MaxLag: time.Second})
			s := newFakeSource()
			f := start(t, s, opts, follow.Keys(c, "t", "a"))
			s.finishPass(t, source.TableState{})
			Must(t, c.Set(t.Context(), 1, ""))
			for range 20 {
				s.finishPass(t, source.TableState{})
				Equal(t, "served while it is followed", has(t, c, 1), true)
			}
			time.Sleep(bound / 2) // A slow pass checkpoints only the time at which it began.
			s.tableStates <- source.TableState{}
			time.Sleep(bound/2 - time.Millisecond)
			Equal(t, "served within the bound", has(t, c, 1), true)
			time.Sleep(2 * time.Millisecond)
			Equal(t, "served past it", has(t, c, 1), false)
			Equal(t, "Lag is past it", f.Status().Lag > bound, true)
			Must(t, f.Close())
			Equal(t, "served after Close", has(t, c, 1), true)
		})
	}
}

// onRedis returns a followed cache that has key 1. The next checkpoint pass waits at its barrier.
func onRedis(t *testing.T, r *Redis) (*cache.Cache[int, string], *fakeSource, *follow.Follower, *faultnet.Net) {
	rdb, net := r.FaultyClient(t)
	client, err := cache.NewClient(rdb, cache.ClientOptions{Timeout: 20 * time.Second, Logger: new(LogBuffer).Logger()})
	Must(t, err)
	c := newCache(t, client, cache.Options[int, string]{MaxLag: time.Hour})
	s := newFakeSource()
	f := start(t, s, shop, follow.Keys(c, "t", "a"))
	s.finishPass(t, source.TableState{})
	Must(t, c.Set(t.Context(), 1, ""))
	return c, s, f, net
}

func TestTableThatIsGoneWhileRedisIsNotForgotten(t *testing.T) {
	t.Parallel()
	c, s, f, net := onRedis(t, Real(t))
	net.Reset(faultnet.All)
	s.finishPass(t, source.TableState{}) // The next pass fails to read the cache's time.
	net.Heal()
	s.finishPass(t, source.TableState{Err: errors.New("it was renamed")})
	for synced := Go(func() error { return f.Sync(t.Context()) }); ; {
		select {
		case s.tableStates <- source.TableState{}:
		case err := <-synced:
			Must(t, err)
			Equal(t, "the entry is left", has(t, c, 1), false)
			return
		}
	}
}

func TestCheckpointFromAnEarlierPrimarysClockIsDropped(t *testing.T) {
	t.Parallel()
	r := Real(t)
	_, _, f, _ := onRedis(t, r)
	admin, ctx := r.Client(t), t.Context()
	const logKey = "corral:{c}:ledger"
	checkpoint := "v" + admin.HGet(ctx, logKey, "rules").Val()
	Equal(t, "it is there", admin.HExists(ctx, logKey, checkpoint).Val(), true)
	Must(t, admin.HSet(ctx, logKey, checkpoint, fmt.Sprint(time.Now().Add(time.Hour).UnixMicro(), " position")).Err())
	synced := Go(func() error { return f.Sync(ctx) })
	Eventually(t, "it is gone", func() bool { return !admin.HExists(ctx, logKey, checkpoint).Val() })
	Must(t, f.Close())
	Equal(t, "Sync", Receive(t, synced), follow.ErrClosed)
}

func TestNothingIsCheckpointedWhileARemovalIsUndelivered(t *testing.T) {
	t.Parallel()
	r := Real(t)
	c, s, f, _ := onRedis(t, r)
	Must(t, r.Client(t).Do(t.Context(), "ACL", "SETUSER", "default", "-del").Err())
	s.insert(t, "1")
	s.finishPass(t, source.TableState{})
	Equal(t, "Pending", c.Stats().Pending, 1)
	Equal(t, fmt.Sprint(f.Status().Err, " names the cause"), strings.Contains(fmt.Sprint(f.Status().Err), "yet to reach Redis"), true)
}

// No periodic poll is due for a while, and the test keeps the cache from subscribing again, so only
// the read itself can find the rollback.
func TestRedisThatRestartsFromASnapshotIsPolledFirst(t *testing.T) {
	t.Parallel()
	r := Real(t)
	c, s, _, net := onRedis(t, r)
	server := r.Servers[0]
	Eventually(t, "it has subscribed", func() bool { return len(server.Admin.PubSubChannels(t.Context(), "*").Val()) > 0 })
	Must(t, server.Admin.Save(t.Context()).Err())
	s.insert(t, "1")
	s.finishPass(t, source.TableState{})
	Must(t, c.Set(t.Context(), 2, ""))
	_, err := c.Inspect(t.Context(), 2) // The cache reads the checkpoint.
	Must(t, err)
	subscribing := net.HoldRequest(func(args []string) bool { return args[0] == "subscribe" })
	Must(t, server.Restart())
	Receive(t, subscribing.Reached())
	Equal(t, "the removed entry is back", has(t, c, 1), false)
}

func TestAFaultInARuleOrAKeyFuncClearsTheCache(t *testing.T) {
	for want, fault := range map[string]func(){"a bug": func() { panic("a bug") }, "Goexit": runtime.Goexit} {
		for _, faulty := range []string{"rule", "KeyFunc"} {
			t.Run(faulty+" "+want, func(t *testing.T) {
				c := newCache(t, nil, cache.Options[string, string]{KeyFunc: func(key string) string {
					if key == "KeyFunc" {
						fault()
					}
					return key
				}})
				s := newFakeSource()
				f := start(t, s, shop, follow.KeysFunc(c, "t", func(row follow.Row) ([]string, error) {
					if row.Text("a") == "rule" {
						fault()
					}
					return []string{row.Text("a")}, nil
				}))
				Must(t, c.Set(t.Context(), "k", ""))
				s.insert(t, strings.Repeat("long", 1000))
				Equal(t, "left after a key that is too long", has(t, c, "k"), true)
				s.insert(t, faulty)
				Equal(t, "left after the fault", has(t, c, "k"), false)
				Equal(t, "Status statusContains why", strings.Contains(fmt.Sprint(f.Status().Err), want), true)

				Must(t, c.Set(t.Context(), "k", ""))
				s.insert(t, "k")
				Equal(t, "left after its own change", has(t, c, "k"), false)
			})
		}
	}
}
