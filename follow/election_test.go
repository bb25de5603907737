package follow_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func faultyCache(t *testing.T, r *Redis, maxLag time.Duration) (*cache.Cache[string, string], *faultnet.Net) {
	rdb, net := r.FaultyClient(t)
	client, err := cache.NewClient(rdb, cache.ClientOptions{Timeout: 20 * time.Second, Logger: new(LogBuffer).Logger()})
	Must(t, err)
	return newCache(t, client, cache.Options[string, string]{MaxLag: maxLag}), net
}

func TestInstanceTakesOverFromALeaderThatRemovesOneSpelling(t *testing.T) {
	t.Parallel()
	r := Real(t)
	admin, ctx := r.Client(t), t.Context()
	c, _ := faultyCache(t, r, time.Hour)
	s := newScript()
	first := start(t, s, shop, follow.Keys(c, "t", "a"))
	s.round(t, source.TableState{})
	var key string
	var report map[string]any
	Eventually(t, "there is a report", func() bool {
		key = append(admin.Keys(ctx, "*:follow:*").Val(), "")[0]
		return json.Unmarshal([]byte(admin.HGet(ctx, key, "report").Val()), &report) == nil
	})
	Must(t, first.Close())

	// The last release's report has the same rules, and no Relay.
	delete(report, "Relay")
	text, err := json.Marshal(report)
	Must(t, err)
	hold := func() {
		holder := fmt.Sprint(report["By"], ":", time.Now().Add(9*time.Second).UnixMicro())
		Must(t, admin.HSet(ctx, key, "holder", holder, "report", text).Err())
	}
	hold()
	start(t, newScript(), shop, follow.Keys(c, "t", "a"))
	Eventually(t, "it claims the seat", func() bool {
		hold()
		return admin.HGet(ctx, key, "heir").Val() != ""
	})
}

// cutOff is a source whose tries at leading time out when a test says so.
type cutOff struct {
	*script
	plan    source.Plan
	trying  chan struct{}
	timeOut chan struct{}
}

func (c *cutOff) Open(plan source.Plan) (source.Database, error) {
	c.plan = plan
	return c, nil
}

func (c *cutOff) Lead(ctx context.Context, _ source.Sink) (source.Term, error) {
	c.trying <- struct{}{}
	select {
	case <-c.timeOut:
	case <-ctx.Done():
	}
	return nil, errors.New("timed out")
}

func TestInstanceThatCannotReachTheDatabaseLetsAnotherTry(t *testing.T) {
	t.Parallel()
	r := Real(t)
	c, net := faultyCache(t, r, 4*time.Second)
	source := &cutOff{script: newScript(), trying: make(chan struct{}, 100), timeOut: make(chan struct{})}
	f, err := follow.Start(source, shop, follow.Keys(c, "t", "a"))
	Must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	Receive(t, source.trying)
	// A standby is known, but never takes the seat.
	admin, ctx := r.Client(t), t.Context()
	key := admin.Keys(ctx, "*:follow:*").Val()[0]
	time.Sleep(source.plan.IdleTimeout) // A try that fails sooner is no sign of a cut.
	Must(t, admin.HSet(ctx, key, "standbys", fmt.Sprint("other:", time.Now().Add(9*time.Second).UnixMicro())).Err())
	posts := net.Count(faultnet.Script("post"))
	Eventually(t, "it has seen the standby", func() bool { return posts.Commands.Load() > 1 })

	waiting := net.HoldRequest(func(args []string) bool { return faultnet.Script("post")(args) && slices.Contains(args, "wait") })
	close(source.timeOut)
	Receive(t, waiting.Reached())
	Equal(t, "further tries", len(source.trying), 0)
	waiting.Release()
	Receive(t, source.trying)
}
