package hooks

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func newRunner() *Runner[Span[int]] { return &Runner[Span[int]]{Logger: slog.New(slog.DiscardHandler)} }

func itself(span *Span[int]) Span[int] { return *span }

func TestAnOverdueSpanIsEndedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		outcomes := make(chan error, 2)
		r := newRunner()
		r.Add(func(ctx context.Context, _ int) (context.Context, func(error)) {
			<-release
			return ctx, func(err error) { outcomes <- err }
		})
		_, end := Begin(t.Context(), r, "OnTest", 0, itself)
		close(release)
		synctest.Wait()
		end(nil)
		if len(outcomes) != 1 || <-outcomes == nil {
			t.Error("the span was not ended once, with an error")
		}
	})
}

func TestBlockedHooksAreLimitedInEachSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 1024
		r, release := newRunner(), make(chan struct{})
		var blocked, healthy atomic.Int32
		r.Add(func(ctx context.Context, _ int) (context.Context, func(error)) {
			blocked.Add(1)
			<-release
			return ctx, nil
		})
		r.Add(func(ctx context.Context, _ int) (context.Context, func(error)) {
			healthy.Add(1)
			return ctx, nil
		})
		for range limit + 5 {
			Begin(t.Context(), r, "OnTest", 0, itself)
		}
		close(release)
		synctest.Wait()
		Begin(t.Context(), r, "OnTest", 0, itself)
		if blocked.Load() != limit+1 || healthy.Load() != limit+6 {
			t.Errorf("the blocked hook was called %d times, and the healthy one %d", blocked.Load(), healthy.Load())
		}
	})
}

type key string

// beginWith returns what Begin does if the only hook returns replace's context.
func beginWith(ctx context.Context, replace func(context.Context) context.Context) (context.Context, func(error)) {
	r := newRunner()
	r.Add(func(ctx context.Context, _ int) (context.Context, func(error)) { return replace(ctx), nil })
	return Begin(ctx, r, "OnTest", 0, itself)
}

func TestTheCallersContextSurvivesAHook(t *testing.T) {
	for name, replace := range map[string]func(context.Context) context.Context{
		"derived":            func(ctx context.Context) context.Context { return ctx },
		"unrelated":          func(context.Context) context.Context { return context.Background() },
		"without its cancel": context.WithoutCancel,
	} {
		endings := map[string]error{"before": context.Canceled, "after": context.Canceled, "deadline": context.DeadlineExceeded}
		for ending, want := range endings {
			t.Run(name+" "+ending, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					deadline := time.Now().Add(time.Minute)
					caller := context.WithValue(context.WithValue(t.Context(), key("own"), "caller"), key("both"), "caller")
					caller, cancel := context.WithDeadline(caller, deadline)
					defer cancel()
					if ending == "before" {
						cancel()
					}
					ctx, end := beginWith(caller, func(ctx context.Context) context.Context {
						return context.WithValue(replace(ctx), key("both"), "hook")
					})
					defer end(nil)
					own, both := ctx.Value(key("own")), ctx.Value(key("both"))
					if own != "caller" || both != "hook" {
						t.Errorf("the values are the %v's and the %v's", own, both)
					}
					if got, _ := ctx.Deadline(); !got.Equal(deadline) {
						t.Errorf("the deadline is %v", got)
					}
					switch ending {
					case "after":
						cancel()
						synctest.Wait()
					case "deadline":
						time.Sleep(time.Minute)
						synctest.Wait()
					}
					if !errors.Is(ctx.Err(), want) {
						t.Errorf("got %v, want %v", ctx.Err(), want)
					}
				})
			})
		}
	}
}

func TestAHookMayEndTheContextSooner(t *testing.T) {
	own, cancel := context.WithCancelCause(context.Background())
	ctx, end := beginWith(t.Context(), func(context.Context) context.Context { return own })
	defer end(nil)
	cancel(io.EOF)
	if cause := context.Cause(ctx); !errors.Is(cause, io.EOF) {
		t.Errorf("the cause is %v", cause)
	}
}

// countingContext counts the lookups of values that reach it.
type countingContext struct {
	context.Context
	lookups int
}

func (c *countingContext) Value(any) any {
	c.lookups++
	return nil
}

func TestNestedHooksDoNotMultiplyLookups(t *testing.T) {
	root := &countingContext{Context: context.Background()}
	var ctx context.Context = root
	for range 10 {
		ctx, _ = beginWith(ctx, func(ctx context.Context) context.Context { return context.WithValue(ctx, key("span"), 1) })
	}
	root.lookups = 0
	ctx.Value(key("missing"))
	if root.lookups != 1 {
		t.Errorf("one lookup became %d", root.lookups)
	}
}
