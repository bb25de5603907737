// Package hooks keeps a client's hooks, and calls them so that a faulty one harms nothing else.
package hooks

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/contain"
	"github.com/corral/corral/internal/link"
)

const (
	// maxWait is how long work waits for a hook. Without it a hook that blocks would keep a load
	// lock for ever, and one that calls Close would wait for itself.
	maxWait = time.Second
	// maxOverdue is how many calls may be running past maxWait. While that many are, no hook is
	// called.
	maxOverdue = 1024
)

var errOverdue = errors.New("corral: the hook has not returned after " + maxWait.String())

// A Runner has a client's sets of hooks, of type H. It is safe for concurrent use.
type Runner[H any] struct {
	List[H]
	Logger *slog.Logger

	overdue atomic.Int32
	logged  sync.Map // It has the names of the hooks whose failure has been logged.
}

// Run calls the hook with the given name, on a goroutine that it may panic, exit or block on. It
// waits for the hook for maxWait at most.
func (r *Runner[H]) Run(name string, hook func()) {
	if r.overdue.Load() >= maxOverdue {
		return
	}
	outcome := contain.Go(hook)
	timer := time.NewTimer(maxWait)
	defer timer.Stop()
	select {
	case err := <-outcome:
		r.log(name, err)
		return
	case <-timer.C:
	}
	r.log(name, errOverdue)
	r.overdue.Add(1)
	go func() {
		<-outcome
		r.overdue.Add(-1)
	}()
}

func (r *Runner[H]) log(name string, err error) {
	if err == nil {
		return
	}
	if _, again := r.logged.LoadOrStore(name, true); !again {
		r.Logger.Warn("corral: a hook has failed, and the work goes on without it", "hook", name, "error", err)
	}
}

// A Span is a hook that is called as something begins, and returns the function to call as it
// ends.
type Span[I any] = func(context.Context, I) (context.Context, func(error))

// Begin calls the Span that pick finds in each set. The function that it returns ends them, in
// reverse. A Span that is overdue has no say in the context, and is ended as soon as it returns.
func Begin[H, I any](ctx context.Context, r *Runner[H], name string, info I, pick func(*H) Span[I]) (context.Context, func(error)) {
	end := nothing
	for _, h := range r.All() {
		span := pick(h)
		if span == nil {
			continue
		}
		inner, done := begin(ctx, r, name, info, span)
		if inner != nil {
			ctx = inner
		}
		if done != nil {
			endOuter := end
			end = func(err error) {
				r.Run(name, func() { done(err) })
				endOuter(err)
			}
		}
	}
	return ctx, end
}

// begin returns what span does, or nils if it fails or is overdue.
func begin[H, I any](ctx context.Context, r *Runner[H], name string, info I, span Span[I]) (context.Context, func(error)) {
	var inner context.Context
	var done func(error)
	var decided atomic.Bool // The hook's return or the end of the wait sets it, whichever is first.
	r.Run(name, func() {
		inner, done = span(ctx, info)
		if late := decided.Swap(true); late && done != nil {
			done(errOverdue)
		}
	})
	if returned := decided.Swap(true); !returned {
		return nil, nil
	}
	return inner, done
}

func nothing(error) {}

// OnRedis calls the hook that pick finds in each set. If Redis could not serve a
// round trip, the error that they get matches unavailable.
func OnRedis[H any](r *Runner[H], elapsed time.Duration, err, unavailable error, pick func(*H) func(time.Duration, error)) {
	for _, h := range r.All() {
		hook := pick(h)
		if hook == nil {
			continue
		}
		told := err
		if link.IsPassing(err) {
			told = fmt.Errorf("%w: %w", unavailable, err)
		}
		r.Run("OnRedis", func() { hook(elapsed, told) })
	}
}
