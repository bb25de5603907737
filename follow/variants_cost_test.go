package follow_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// unsubscribedCacheOn returns the cache of an instance that receives no notifications, and its
// network.
func unsubscribedCacheOn(t *testing.T, r *Redis, opts cache.Options[string, string]) (*cache.Cache[string, string], *faultnet.Net) {
	rdb, net := r.FaultyClient(t)
	net.HoldRequest(func(args []string) bool { return args[0] == "subscribe" })
	client, err := cache.NewClient(rdb, clientOptions(t))
	Must(t, err)
	t.Cleanup(func() {
		net.Reset(faultnet.All)
		_ = client.Close()
	})
	return cacheOf(t, client, opts), net
}

func TestAHitOnAPlainKeyNeedNotCatchUpWithVariants(t *testing.T) {
	t.Parallel()
	r := Real(t)
	opts := cache.Options[string, string]{LocalBytes: -1}
	leader, s := cacheOn(t, r, opts), newFakeSource()
	start(t, s, shop, follow.Keys(leader, "t", "a"))
	s.commitRow(t, nil, inexactRow("first"))
	unsubscribed, net := unsubscribedCacheOn(t, r, opts)
	cacheKeys(t, unsubscribed, "ann")

	const reads = 20
	polls := net.Count(faultnet.Script("poll"))
	for range reads {
		s.commitRow(t, inexactRow("bob"), nil)
		Equal(t, "a hit", has(t, unsubscribed, "ann"), true)
	}
	if n := polls.Commands.Load(); n >= reads { // Some polls are periodic.
		t.Errorf("%d hits made %d polls", reads, n)
	}
}

func TestKeysInOneCaseOutlastAnyNumberOfOtherRows(t *testing.T) {
	t.Parallel()
	r := Real(t)
	opts := cache.Options[string, string]{LocalBytes: -1}
	c, s := cacheOn(t, r, opts), newFakeSource()
	start(t, s, shop, follow.Keys(c, "t", "a"))
	keys := []string{"01ARZ3NDEKTSV4RRFFQ69G5FAV", "01arz3ndektsv4rrffq69g5fav", "ann@example.com", "Ann"}
	cacheKeys(t, c, keys...)

	// These are the tags that so many rows remove. Their keys would only slow the test.
	var tooManyTombstones l2.Removal
	for i := range 140_000 {
		tooManyTombstones.Tags = append(tooManyTombstones.Tags, l2.FormTag(strconv.Itoa(i)))
	}
	w := new(l2.Write)
	tooManyTombstones.ApplyTo(cacheaccess.Of[string](c).L2, w)
	Must(t, w.Err)
	Equal(t, "left", keysLeft(t, c, keys...), fmt.Sprint(keys[:3]))
	Equal(t, "left for a new instance", keysLeft(t, cacheOn(t, r, opts), keys...), fmt.Sprint(keys[:3]))

	s.commitRow(t, inexactRow("01Arz3ndektsv4rrffq69g5fav"), nil)
	Equal(t, "left by their own row", keysLeft(t, c, keys...), "[ann@example.com]")
}

func TestVariantsDoNotCountTowardsMaxKeys(t *testing.T) {
	const maxKeys = 10
	opts := cache.Options[string, string]{Tags: func(key, _ string) []string { return []string{key} }}
	for name, ruleOf := range map[string]func(*cache.Cache[string, string]) follow.Rule{
		"Keys": func(c *cache.Cache[string, string]) follow.Rule { return follow.Keys(c, "t", "a") },
		"Tags": func(c *cache.Cache[string, string]) follow.Rule {
			return follow.Tags(c, "t", func(row follow.Row) []string { return []string{row.Text("a")} })
		},
	} {
		for _, prefix := range []string{"user", "User"} {
			c, s := cacheOn(t, nil, opts), newFakeSource()
			start(t, s, follow.Options{Name: "shop", MaxKeys: maxKeys}, ruleOf(c))
			for _, rows := range []int{maxKeys, maxKeys + 1} {
				cacheKeys(t, c, "other")
				s.deliver <- func(sink source.Sink) {
					changes := sink.Begin()
					for i := range rows {
						changes.Row(0, inexactRow(prefix+strconv.Itoa(i)), nil)
					}
					_ = sink.Deliver(changes)
				}
				Receive(t, s.delivered)
				what := fmt.Sprintf("%s: another key is left by %d rows like %q", name, rows, prefix)
				Equal(t, what, has(t, c, "other"), rows <= maxKeys)
			}
		}
	}
}

func TestANewInstanceDoesNotWaitForARemovedVariant(t *testing.T) {
	t.Parallel()
	r, opts := Real(t), cache.Options[string, string]{}
	leader, s := cacheOn(t, r, opts), newFakeSource()
	start(t, s, shop, follow.Keys(leader, "t", "a"))
	resume, loaded := holdLoad(t, leader)
	s.commitRow(t, inexactRow("ann"), nil)

	// The instance sends its first fetch before it knows of any removal.
	rdb, net := r.FaultyClient(t)
	tombstones := net.HoldReply(faultnet.Script("tombstones"))
	fetch := net.HoldReply(faultnet.Script("fetch"))
	client, err := cache.NewClient(rdb, clientOptions(t))
	Must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	started := cacheOf(t, client, opts)
	Receive(t, tombstones.Reached())
	read := Go(func() string {
		v, _ := started.GetOrLoad(t.Context(), "Ann", func(context.Context, string) (string, error) { return "new", nil })
		return v
	})
	Receive(t, fetch.Reached())
	fetch.Release()
	tombstones.Release()
	Eventually(t, "it knows of the removal", func() bool {
		return cacheaccess.Of[string](started).View.Tombstones.Version() != invalidation.TombstoneVersion(0)
	})
	// An entry understates when its load ended, and one that had ended is refused for that reason.
	time.Sleep(200 * time.Millisecond)
	close(resume)
	Must(t, Receive(t, loaded))
	Equal(t, "the value", Receive(t, read), "new")
}

func TestNoRowIsNotThePreviousValueOnceARowHasCome(t *testing.T) {
	t.Parallel()
	opts := cache.Options[int, *account]{Tags: func(int, *account) []string { return []string{"id:0"} }}
	c, s := cacheOn(t, Start(t), opts), newFakeSource()
	start(t, s, shop, follow.Tags(c, "t", tagsOfNoValue))
	Must(t, c.Set(t.Context(), 1, &account{}))
	s.commitRow(t, nil, exactRow())

	got, err := c.GetOrLoad(t.Context(), 1, func(ctx context.Context, _ int) (*account, error) {
		if old, ok := cache.Previous[*account](ctx); ok {
			return old, nil
		}
		return &account{ID: 1}, nil
	})
	Must(t, err)
	Equal(t, "the account", got.ID, 1)
}

func TestAReadJoinsNoLoadOfAVariantThatWasRemovedBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cacheOn(t, nil, cache.Options[string, string]{})
		resume := make(chan struct{})
		read := func(value string) <-chan string {
			return Go(func() string {
				v, _ := c.GetOrLoad(t.Context(), "Ann", func(context.Context, string) (string, error) {
					<-resume
					return value, nil
				})
				return v
			})
		}
		first := read("old")
		synctest.Wait()
		removal := l2.Removal{Tags: []string{l2.FormTag("ann")}}
		removal.ApplyTo(cacheaccess.Of[string](c).L2, new(l2.Write))
		second := read("new")
		synctest.Wait()
		close(resume)
		Equal(t, "the reads", <-first+" "+<-second, "old new")
	})
}
