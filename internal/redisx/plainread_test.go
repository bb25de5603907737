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

var plainRead = &redisx.Call{Keys: []string{"hash"}, PlainRead: []any{"hmget", "hash", "one", "missing"}, Numbers: 2}

func plainReads(keys ...string) (ops []*redisx.Op) {
	for _, key := range keys {
		ops = append(ops, &redisx.Op{Call: plainRead, Keys: []string{key}})
	}
	return ops
}

func TestPlainReadParsesEachKindOfReply(t *testing.T) {
	t.Parallel()
	r := Real(t)
	for _, protocol := range []int{2, 3} {
		rdb := r.Client(t, func(o *redis.UniversalOptions) { o.Protocol = protocol })
		rdb.HSet(ctx, "hash", "one", 1)
		rdb.MSet(ctx, "empty", "", "lines", "_\r\n$1\r\n", "long", strings.Repeat("x", 100_000))
		ops := plainReads("missing", "empty", "lines", "hash", "long")
		open(t, rdb, time.Minute).Do(ops...)
		for i, size := range []int{-1, 0, 7, -1, 100_000} {
			op := ops[i]
			Must(t, op.Err)
			got := fmt.Sprint(op.Value == nil, len(op.Value), op.Shared)
			Equal(t, op.Keys[0], got, fmt.Sprint(size < 0, max(size, 0), &[2]int64{1, 0}))
		}
	}
}

func TestOversizedPlainReadsFailNoScript(t *testing.T) {
	t.Parallel()
	rdb := Real(t).Client(t)
	rdb.Set(ctx, "large", strings.Repeat("x", 8<<10), 0)
	exec := open(t, rdb, time.Minute)
	ops := plainReads(slices.Repeat([]string{"large"}, 2000)...)
	script := writeOp("written", 1)
	exec.Do(append(ops, script)...)
	Must(t, script.Err)
	Equal(t, "too large", errors.Is(ops[0].Err, redisx.ErrReplyTooLarge), true)
	Equal(t, "later reads are declined", errors.Is(ops[1999].Err, redisx.ErrDeclined), true)
	Equal(t, "failures", exec.Failures(), 0)

	ops = ops[:100]
	for _, op := range ops {
		op.ExpectedBytes = 8 << 10
	}
	exec.Do(ops...)
	Equal(t, "bytes, when they are expected", len(ops[99].Value), 8<<10)
}

func TestScriptBesideAPlainReadOutlastsAPoolOfStaleConnections(t *testing.T) {
	t.Parallel()
	var refusals atomic.Int32
	rdb := Real(t).Behind(t, func(args []string) []string {
		if args[0] == "hdel" || strings.HasPrefix(args[0], "eval") && refusals.Add(1) <= 4 {
			return faultnet.Refusal("READONLY You can't write against a read only replica.")
		}
		return args
	}).Client(t)
	ops := append(plainReads("a", "b"), writeOp("written", 1))
	open(t, rdb, time.Minute).Do(ops...)
	Equal(t, "the plain read is declined", errors.Is(ops[0].Err, redisx.ErrDeclined), true)
	Must(t, ops[2].Err)
}
