package link_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/link"
	. "github.com/corral/corral/internal/redistest"
)

var glance = &link.Call{Keys: []string{"hash"}, Glance: []any{"hmget", "hash", "one", "missing"}, Numbers: 2}

func glanceAt(keys ...string) (ops []*link.Op) {
	for _, key := range keys {
		ops = append(ops, &link.Op{Call: glance, Keys: []string{key}})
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

func TestGlanceWithoutRoomFailsAlone(t *testing.T) {
	t.Parallel()
	rdb := Real(t).Client(t)
	rdb.MSet(ctx, "large", strings.Repeat("x", mib), "small", "s")
	l, other := open(t, rdb, time.Minute), *glance
	large, small, script := glanceAt("large")[0], &link.Op{Call: &other, Keys: []string{"small"}}, writeOp("written", 1)
	l.Do(large, small, script)
	Equal(t, "no room", errors.Is(large.Err, link.ErrNoRoom), true)
	Must(t, errors.Join(small.Err, script.Err))
	Equal(t, "the other glance, and failures", fmt.Sprint(string(small.Value), l.Failures()), "s0")

	large = &link.Op{Call: glance, Keys: []string{"large"}, Expect: mib}
	l.Do(large)
	Equal(t, "bytes, when they are expected", len(large.Value), mib)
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
