package hooks

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
)

func newRunner() *Runner[Span[int]] { return &Runner[Span[int]]{Logger: slog.New(slog.DiscardHandler)} }

func TestAnOverdueSpanIsEndedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release, outcomes := make(chan struct{}), make(chan error, 2)
		r := newRunner()
		r.Add(func(ctx context.Context, _ int) (context.Context, func(error)) {
			<-release
			return ctx, func(err error) { outcomes <- err }
		})
		_, end := Begin(t.Context(), r, "OnTest", 0, func(span *Span[int]) Span[int] { return *span })
		close(release)
		synctest.Wait()
		end(nil)
		if len(outcomes) != 1 || <-outcomes == nil {
			t.Error("the span was not ended once, with an error")
		}
	})
}

func TestBlockedHooksAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, release, calls := newRunner(), make(chan struct{}), make(chan struct{}, 2*maxOverdue)
		hook := func() {
			calls <- struct{}{}
			<-release
		}
		for range maxOverdue + 5 {
			r.Run("OnTest", hook)
		}
		close(release)
		synctest.Wait()
		r.Run("OnTest", hook)
		if len(calls) != maxOverdue+1 {
			t.Errorf("the hook was called %d times", len(calls))
		}
	})
}
