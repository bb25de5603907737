package follow_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestInstanceTakesOverFromALeaderThatRemovesOneVariant(t *testing.T) {
	t.Parallel()
	r := Real(t)
	admin, ctx := r.Client(t), t.Context()
	c, _ := faultyCache(t, r, time.Hour)
	s := newFakeSource()
	first := start(t, s, shop, follow.Keys(c, "t", "a"))
	s.finishPass(t, source.TableState{})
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
	start(t, newFakeSource(), shop, follow.Keys(c, "t", "a"))
	Eventually(t, "it preempts the leader", func() bool {
		hold()
		return admin.HGet(ctx, key, "heir").Val() != ""
	})
}

// A timingOutSource is a source whose attempts to lead time out when a test says so.
type timingOutSource struct {
	*fakeSource
	plan    source.Plan
	trying  chan struct{}
	timeOut chan struct{}
}

func (c *timingOutSource) Open(plan source.Plan) (source.Database, error) {
	c.plan = plan
	return c, nil
}

func (c *timingOutSource) Lead(ctx context.Context, _ source.Sink) (source.Term, error) {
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
	src := &timingOutSource{fakeSource: newFakeSource(), trying: make(chan struct{}, 100), timeOut: make(chan struct{})}
	f, err := follow.Start(src, shop, follow.Keys(c, "t", "a"))
	Must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	Receive(t, src.trying)
	// A standby is known, but never takes the lease.
	admin, ctx := r.Client(t), t.Context()
	key := admin.Keys(ctx, "*:follow:*").Val()[0]
	time.Sleep(src.plan.IdleTimeout) // A quicker failure does not suggest a lost connection.
	Must(t, admin.HSet(ctx, key, "standbys", fmt.Sprint("other:", time.Now().Add(9*time.Second).UnixMicro())).Err())
	heartbeats := net.Count(faultnet.Script("heartbeat"))
	Eventually(t, "it has seen the standby", func() bool { return heartbeats.Commands.Load() > 1 })

	waiting := net.HoldRequest(func(args []string) bool {
		return faultnet.Script("heartbeat")(args) && slices.Contains(args, "wait")
	})
	close(src.timeOut)
	Receive(t, waiting.Reached())
	Equal(t, "further attempts", len(src.trying), 0)
	waiting.Release()
	Receive(t, src.trying)
}
