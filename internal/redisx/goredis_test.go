package redisx_test

// These tests pin the undocumented behaviour of go-redis that is listed in goredis.go.

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// withView gives test a view of a Redis that is 100 ms away. The view calls afterStep after each
// command or pipeline that its hooks see.
func withView(t *testing.T, afterStep stepHook, test func(*testing.T, *farRedis, *redis.Client)) {
	f := &farRedis{Line: faultnet.Line{RoundTrip: 100 * ms}}
	f.run(t, func(t *testing.T) {
		view := redisx.WithDeadlines(f.rdb, time.Minute).(*redis.Client)
		if afterStep != nil {
			view.AddHook(afterStep)
		}
		test(t, f, view)
	})
}

type stepHook func(ctx context.Context, cmds ...redis.Cmder)

func (stepHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h stepHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer h(ctx, cmd)
		return next(ctx, cmd)
	}
}

func (h stepHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		defer h(ctx, cmds...)
		return next(ctx, cmds)
	}
}

// A movableDeadline is a context that has a deadline but never ends, so that only a socket can time
// out under it.
type movableDeadline struct {
	context.Context
	at atomic.Pointer[time.Time]
}

func deadlineIn(d time.Duration) *movableDeadline {
	m := &movableDeadline{Context: context.Background()}
	m.moveTo(d)
	return m
}

func (m *movableDeadline) moveTo(d time.Duration)      { m.at.Store(new(time.Now().Add(d))) }
func (m *movableDeadline) Deadline() (time.Time, bool) { return *m.at.Load(), true }

func TestGoRedisAppliesAViewsOptionsToTheViewAlone(t *testing.T) {
	withView(t, nil, func(t *testing.T, f *farRedis, view *redis.Client) {
		view.Options().MaxRetries = 0
		Equal(t, "the client's ContextTimeoutEnabled", f.rdb.Options().ContextTimeoutEnabled, false)
		Equal(t, "the client retries", f.rdb.Options().MaxRetries > 0, true)
		Must(t, view.Ping(ctx).Err())

		f.server.SetError("TRYAGAIN the slot is migrating")
		began := time.Now()
		Equal(t, "TRYAGAIN", redis.IsTryAgainError(view.Ping(ctx).Err()), true)
		Equal(t, "the time for one attempt", time.Since(began), f.RoundTrip)

		err := view.Ping(deadlineIn(ms)).Err()
		Equal(t, "the socket timed out", errors.Is(err, os.ErrDeadlineExceeded), true)
	})
}

func TestGoRedisFollowsADeadlineThatMoves(t *testing.T) {
	const oneStep = 150 * ms
	var moving *movableDeadline
	renew := func(context.Context, ...redis.Cmder) { moving.moveTo(oneStep) }
	withView(t, renew, func(t *testing.T, f *farRedis, view *redis.Client) {
		began := time.Now()
		moving = deadlineIn(oneStep)
		Must(t, view.Ping(moving).Err())
		Equal(t, "the call outlasted its first deadline", time.Since(began) > oneStep, true)
		Equal(t, "connections", f.dials.Load(), 1)
	})
}

func TestGoRedisShowsHooksTheHandshakeUnderTheCallersContext(t *testing.T) {
	type key struct{}
	var seen []redis.Cmder
	record := func(ctx context.Context, cmds ...redis.Cmder) {
		if ctx.Value(key{}) != nil {
			seen = append(seen, cmds...)
		}
	}
	withView(t, record, func(t *testing.T, _ *farRedis, view *redis.Client) {
		Must(t, view.Ping(context.WithValue(ctx, key{}, true)).Err())
		_, isMap := seen[0].(*redis.MapStringInterfaceCmd)
		Equal(t, "the first step", seen[0].Name(), "hello")
		Equal(t, "HELLO is a MapStringInterfaceCmd", isMap, true)
		Equal(t, "SELECT is seen", slices.ContainsFunc(seen, func(c redis.Cmder) bool { return c.Name() == "select" }), true)
	})
}

func TestGoRedisReadsArgumentsAfterTheHandshake(t *testing.T) {
	for _, pipelined := range []bool{false, true} {
		args := []any{"echo", "as queued"}
		rewrite := func(_ context.Context, cmds ...redis.Cmder) {
			if cmds[0].Name() == "hello" {
				args[1] = "rewritten"
			}
		}
		withView(t, rewrite, func(t *testing.T, _ *farRedis, view *redis.Client) {
			var echo *redis.Cmd
			if pipelined {
				pipe := view.Pipeline()
				echo = pipe.Do(ctx, args...)
				_, _ = pipe.Exec(ctx)
			} else {
				echo = view.Do(ctx, args...)
			}
			Equal(t, "the argument that Redis got", echo.Val(), any("rewritten"))
		})
	}
}
