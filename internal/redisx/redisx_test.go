package redisx_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { Main(m) }

var (
	ctx   = context.Background()
	count = redisx.NewScript("count", `-- count.lua: increments each key.
		local replies = {}
		for i, key in ipairs(KEYS) do replies[i] = redis.pcall('INCR', key) end
		return replies`)
	read = redisx.NewScript("read", `-- read.lua: returns a key.
		return redis.call('GET', KEYS[1])`)
)

func open(t *testing.T, rdb redis.UniversalClient, timeout time.Duration) *redisx.Executor {
	l, err := redisx.New(rdb, redisx.Options{Timeout: timeout, Logger: new(LogBuffer).Logger()})
	Must(t, err)
	t.Cleanup(l.Close)
	return l
}

func TestLargeBatchIsMergedInBoundedRuns(t *testing.T) {
	t.Parallel()
	rdb, net := Real(t).FaultyClient(t)
	l := open(t, rdb, time.Minute)
	call := &redisx.Call{Script: count, Merge: true}
	Must(t, l.ProbeTopology())
	l.Do(&redisx.Op{Call: call, Keys: []string{"warm"}})
	rdb.Set(ctx, "7", "text", 0)
	ops := make([]*redisx.Op, 5120)
	for i := range ops {
		ops[i] = &redisx.Op{Call: call, Keys: []string{fmt.Sprint(i)}}
	}
	sent := net.Count(faultnet.Script("count"))
	l.Do(ops...)
	Equal(t, "runs", sent.Commands.Load(), 20)
	for i, op := range ops {
		Equal(t, "only the op on text fails", op.Err != nil || op.Reply != int64(1), i == 7)
	}
}

func TestLastStaysLastWhenAnotherScriptIsMissing(t *testing.T) {
	t.Parallel()
	l := open(t, Real(t).Client(t), time.Minute)
	Must(t, l.ProbeTopology())
	last := &redisx.Op{Call: &redisx.Call{Script: read, Last: true}, Keys: []string{"k"}}
	l.Do(last)
	l.Do(last, &redisx.Op{Call: &redisx.Call{Script: count}, Keys: []string{"k"}})
	Equal(t, "reply", last.Reply, any("1"))
}

func TestQueuedOpsWaitThroughOneTimeoutOnly(t *testing.T) {
	t.Parallel()
	rdb, net := Start(t).FaultyClient(t, func(o *redis.UniversalOptions) { o.ReadTimeout = -1 })
	l := open(t, rdb, 300*time.Millisecond)
	net.Cut(faultnet.All)
	call := &redisx.Call{Script: count, Merge: true}
	ops := make([]*redisx.Op, 3*redisx.MaxPipeline)
	for i := range ops {
		ops[i] = &redisx.Op{Call: call, Keys: []string{"k"}}
	}
	Receive(t, l.Send(ops...))
	Equal(t, "the last op timed out", errors.Is(ops[len(ops)-1].Err, redisx.ErrTimeout), true)
	Equal(t, "pipelines", l.Failures(), 1)
}

func TestSlowCallsBesideAnswersAreNoOutage(t *testing.T) {
	t.Parallel()
	rdb, net := Start(t).FaultyClient(t)
	l := open(t, rdb, 3*time.Second)
	var slow []<-chan struct{}
	for range 3 {
		gate := net.HoldRequest(faultnet.Script("read"))
		slow = append(slow, l.Send(&redisx.Op{Call: &redisx.Call{Script: read}, Keys: []string{"k"}}))
		Receive(t, gate.Reached())
	}
	Eventually(t, "the three time out", func() bool {
		op := &redisx.Op{Call: &redisx.Call{Script: count}, Keys: []string{"k"}}
		l.Do(op)
		Must(t, op.Err)
		return l.Failures() == 3
	})
	Receive(t, slow[2])
	Equal(t, "reachable", l.Reachable(), true)
}

func TestAStuckCrowdHoldsUpNoLaterCall(t *testing.T) {
	t.Parallel()
	rdb, net := Start(t).FaultyClient(t, func(o *redis.UniversalOptions) { o.ReadTimeout = -1 })
	l := open(t, rdb, time.Hour)
	hold := func() *faultnet.Rule { return net.HoldRequest(faultnet.Script("read")) }
	send := func() { l.Send(&redisx.Op{Call: &redisx.Call{Script: read}, Keys: []string{"k"}}) }
	l.Do(&redisx.Op{Call: &redisx.Call{Script: read}, Keys: []string{"k"}}) // so that no command is sent twice
	var gates []*faultnet.Rule
	for range 4 { // every place, so that the crowd gathers in one pipeline
		gates = append(gates, hold())
		send()
		Receive(t, gates[len(gates)-1].Reached())
	}
	crowd := hold()
	defer crowd.Release()
	for range 100 {
		send()
	}
	for _, gate := range gates {
		gate.Release()
	}
	Receive(t, crowd.Reached())
	Receive(t, l.Send(&redisx.Op{Call: &redisx.Call{Script: count}, Keys: []string{"later"}}))
}
