package redisx_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

var glance = &redisx.Call{Keys: []string{"hash"}, PlainRead: []any{"hmget", "hash", "one", "missing"}, Numbers: 2}

func glanceAt(keys ...string) (ops []*redisx.Op) {
	for _, key := range keys {
		ops = append(ops, &redisx.Op{Call: glance, Keys: []string{key}})
	}
	return ops
}

func TestGlanceReadsEachKindOfReply(t *testing.T) {
	t.Parallel()
	r := Real(t)
	for _, protocol := range []int{2, 3} {
		rdb := r.Client(t, func(o *redis.UniversalOptions) { o.Protocol = protocol })
		rdb.HSet(ctx, "hash", "one", 1)
		rdb.MSet(ctx, "empty", "", "lines", "_\r\n$1\r\n", "long", strings.Repeat("x", 100_000))
		ops := glanceAt("missing", "empty", "lines", "hash", "long")
		open(t, rdb, time.Minute).Do(ops...)
		for i, size := range []int{-1, 0, 7, -1, 100_000} {
			op := ops[i]
			op.Collect()
			Must(t, op.Err)
			Equal(t, op.Keys[0], fmt.Sprint(op.Value == nil, len(op.Value), op.Shared), fmt.Sprint(size < 0, max(size, 0), &[2]int64{1, 0}))
		}
	}
}

func TestGlancesWithoutRoomFailNoScript(t *testing.T) {
	t.Parallel()
	rdb := Real(t).Client(t)
	rdb.Set(ctx, "large", strings.Repeat("x", 8<<10), 0)
	l := open(t, rdb, time.Minute)
	ops := glanceAt(slices.Repeat([]string{"large"}, 2000)...)
	script := writeOp("written", 1)
	l.Do(append(ops, script)...)
	Must(t, script.Err)
	Equal(t, "no room", errors.Is(ops[0].Err, redisx.ErrReplyTooLarge), true)
	Equal(t, "those behind it are declined", errors.Is(ops[1999].Err, redisx.ErrDeclined), true)
	Equal(t, "failures", l.Failures(), 0)

	ops = ops[:100]
	for _, op := range ops {
		op.Expect = 8 << 10
	}
	l.Do(ops...)
	Equal(t, "bytes, when they are expected", len(ops[99].Value), 8<<10)
}

func TestScriptBesideAGlanceOutlastsAPoolOfStaleConnections(t *testing.T) {
	t.Parallel()
	var refusals atomic.Int32
	rdb := Real(t).Behind(t, func(args []string) []string {
		if args[0] == "hdel" || strings.HasPrefix(args[0], "eval") && refusals.Add(1) <= 4 {
			return faultnet.Refusal("READONLY You can't write against a read only replica.")
		}
		return args
	}).Client(t)
	ops := append(glanceAt("a", "b"), writeOp("written", 1))
	open(t, rdb, time.Minute).Do(ops...)
	Equal(t, "the glance is declined", errors.Is(ops[0].Err, redisx.ErrDeclined), true)
	Must(t, ops[2].Err)
}

func TestWokenCallersHoldUpThePipelineOnlyUntilTheyRun(t *testing.T) {
	t.Parallel()
	l := open(t, Real(t).Client(t), time.Minute)
	woken := glanceAt("k")[0]
	Receive(t, l.Send(woken))
	next := l.Send(writeOp("k", 1))
	woken.Collect()
	Receive(t, next)
}
