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

// maxInFlight is how many pipelines an Executor sends to one node at once.
const maxInFlight = 4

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
	exec, err := redisx.New(rdb, redisx.Options{Timeout: timeout, Logger: new(LogBuffer).Logger()})
	Must(t, err)
	t.Cleanup(exec.Close)
	return exec
}

func TestLargeBatchIsMergedInBoundedRuns(t *testing.T) {
	t.Parallel()
	rdb, net := Real(t).FaultyClient(t)
	exec := open(t, rdb, time.Minute)
	call := &redisx.Call{Script: count, Merge: true}
	Must(t, exec.ProbeTopology())
	exec.Do(&redisx.Op{Call: call, Keys: []string{"warm"}})
	rdb.Set(ctx, "7", "text", 0)
	ops := make([]*redisx.Op, 5120)
	for i := range ops {
		ops[i] = &redisx.Op{Call: call, Keys: []string{fmt.Sprint(i)}}
	}
	sent := net.Count(faultnet.Script("count"))
	exec.Do(ops...)
	Equal(t, "runs", sent.Commands.Load(), 20)
	for i, op := range ops {
		Equal(t, "only the op on text fails", op.Err != nil || op.Reply != int64(1), i == 7)
	}
}

func TestLastStaysLastWhenAnotherScriptIsMissing(t *testing.T) {
	t.Parallel()
	exec := open(t, Real(t).Client(t), time.Minute)
	Must(t, exec.ProbeTopology())
	last := &redisx.Op{Call: &redisx.Call{Script: read, Last: true}, Keys: []string{"k"}}
	exec.Do(last)
	exec.Do(last, &redisx.Op{Call: &redisx.Call{Script: count}, Keys: []string{"k"}})
	Equal(t, "reply", last.Reply, any("1"))
}

func TestQueuedOpsWaitThroughOneTimeoutOnly(t *testing.T) {
	t.Parallel()
	rdb, net := Start(t).FaultyClient(t, func(o *redis.UniversalOptions) { o.ReadTimeout = -1 })
	exec := open(t, rdb, 300*time.Millisecond)
	net.Cut(faultnet.All)
	call := &redisx.Call{Script: count, Merge: true}
	ops := make([]*redisx.Op, 3*redisx.MaxPipeline)
	for i := range ops {
		ops[i] = &redisx.Op{Call: call, Keys: []string{"k"}}
	}
	Receive(t, exec.Send(ops...))
	Equal(t, "the last op timed out", errors.Is(ops[len(ops)-1].Err, redisx.ErrTimeout), true)
	Equal(t, "pipelines", exec.Failures(), 1)
}

func TestSlowCallsBesideRepliesAreNoOutage(t *testing.T) {
	t.Parallel()
	rdb, net := Start(t).FaultyClient(t)
	exec := open(t, rdb, 3*time.Second)
	var slow []<-chan struct{}
	for range 3 {
		gate := net.HoldRequest(faultnet.Script("read"))
		slow = append(slow, exec.Send(&redisx.Op{Call: &redisx.Call{Script: read}, Keys: []string{"k"}}))
		Receive(t, gate.Reached())
	}
	Eventually(t, "the three time out", func() bool {
		op := &redisx.Op{Call: &redisx.Call{Script: count}, Keys: []string{"k"}}
		exec.Do(op)
		Must(t, op.Err)
		return exec.Failures() == 3
	})
	Receive(t, slow[2])
	Equal(t, "reachable", exec.Reachable(), true)
}

func TestAStuckLargePipelineDelaysNoLaterCall(t *testing.T) {
	t.Parallel()
	rdb, net := Start(t).FaultyClient(t, func(o *redis.UniversalOptions) { o.ReadTimeout = -1 })
	exec := open(t, rdb, time.Hour)
	hold := func() *faultnet.Rule { return net.HoldRequest(faultnet.Script("read")) }
	send := func() { exec.Send(&redisx.Op{Call: &redisx.Call{Script: read}, Keys: []string{"k"}}) }
	exec.Do(&redisx.Op{Call: &redisx.Call{Script: read}, Keys: []string{"k"}}) // Load the script, so that nothing is resent.
	var gates []*faultnet.Rule
	for range maxInFlight { // While these are held, later ops gather in one pipeline.
		gates = append(gates, hold())
		send()
		Receive(t, gates[len(gates)-1].Reached())
	}
	large := hold()
	defer large.Release()
	for range 100 {
		send()
	}
	for _, gate := range gates {
		gate.Release()
	}
	Receive(t, large.Reached())
	Receive(t, exec.Send(&redisx.Op{Call: &redisx.Call{Script: count}, Keys: []string{"later"}}))
}
