// Package hooks holds the hooks that users add to a cache or lock client, and calls them so that a
// hook that panics or blocks harms nothing else. A span is a hook
// that is called at both ends of some work, and a hook is overdue once safecall.Waiter has stopped
// waiting for it.
package hooks

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/internal/base/safecall"
)

// A Runner holds a client's sets of hooks, each a struct of type H. It is safe for concurrent use.
type Runner[H any] struct {
	Logger *slog.Logger

	sets List[*Set[H]]
}

// Add appends a set, and returns the function that removes it.
func (r *Runner[H]) Add(hooks H) (remove func()) {
	return r.sets.Add(&Set[H]{Hooks: hooks, logger: r.Logger})
}

// Empty reports whether there is no set.
func (r *Runner[H]) Empty() bool { return len(r.sets.All()) == 0 }

// Each calls call for each set, oldest first.
func (r *Runner[H]) Each(call func(*Set[H])) {
	for _, s := range r.sets.All() {
		call(*s)
	}
}

// A Set is the hooks that were added together. Each set has its own Waiter, so that a set
// that blocks does not silence the others.
type Set[H any] struct {
	Hooks H

	logger *slog.Logger
	waiter safecall.Waiter
	logged sync.Map // Its keys are the names of the hooks whose failure has been logged.
}

// Run calls hook, which may panic, call runtime.Goexit or block. It logs the first failure for each
// name.
func (s *Set[H]) Run(name string, hook func()) {
	err := s.waiter.Call(hook)
	if err == nil {
		return
	}
	if _, again := s.logged.LoadOrStore(name, true); !again {
		s.logger.Warn("corral: a hook has failed, and the work goes on without it", "hook", name, "error", err)
	}
}

// A Span is a hook that is called as something begins, and returns the function to call as it
// ends.
type Span[I any] = func(context.Context, I) (context.Context, func(error))

// Begin calls the Span that pick finds in each set. It returns the context for the work, and a
// function that ends the spans in reverse order. A Span can add to the context, but cannot remove
// its deadline, its cancellation or its values. The context of an overdue Span is ignored, and that
// Span is ended as soon as it returns.
func Begin[H, I any](
	ctx context.Context, r *Runner[H], name string, info I, pick func(*H) Span[I],
) (context.Context, func(error)) {
	end := nothing
	r.Each(func(s *Set[H]) {
		span := pick(&s.Hooks)
		if span == nil {
			return
		}
		inner, release, done := begin(ctx, s, name, info, span)
		if inner == nil {
			return
		}
		endOuter := end
		ctx = inner
		end = func(err error) {
			if done != nil {
				s.Run(name, func() { done(err) })
			}
			release()
			endOuter(err)
		}
	})
	return ctx, end
}

// begin calls one span. It returns the context for the work, the function that releases that
// context, and the function that ends the span. All are nil if span fails or is overdue.
func begin[H, I any](ctx context.Context, s *Set[H], name string, info I, span Span[I]) (context.Context, func(), func(error)) {
	var inner context.Context
	var release func()
	var done func(error)
	var decided atomic.Bool // The hook's return races with the end of the wait to set it.
	s.Run(name, func() {
		given := &givenContext{ctx}
		inner, done = span(given, info)
		inner, release = given.restore(inner)
		if late := decided.Swap(true); !late {
			return
		}
		defer release()
		if done != nil {
			done(safecall.ErrOverdue)
		}
	})
	if returned := decided.Swap(true); !returned {
		return nil, nil, nil
	}
	return inner, release, done
}

func nothing(error) {}

// A List holds listeners that seldom change, and costs one atomic load to read. Its zero value is
// empty. It is safe for concurrent use.
type List[H any] struct {
	mu  sync.Mutex // Only changes take the mutex.
	all atomic.Pointer[[]*H]
}

// Add appends h, and returns the function that removes it.
func (l *List[H]) Add(h H) (remove func()) {
	l.change(func(all []*H) []*H { return append(all, &h) })
	return func() {
		l.change(func(all []*H) []*H { return slices.DeleteFunc(all, func(other *H) bool { return other == &h }) })
	}
}

func (l *List[H]) change(edit func([]*H) []*H) {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := edit(slices.Clone(l.All()))
	l.all.Store(&all)
}

// All returns the listeners, oldest first. The caller must not change the slice.
func (l *List[H]) All() []*H {
	if all := l.all.Load(); all != nil {
		return *all
	}
	return nil
}

// Each calls call for each listener, oldest first.
func (l *List[H]) Each(call func(*H)) {
	for _, h := range l.All() {
		call(h)
	}
}
