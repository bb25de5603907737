// Package hooks keeps the hooks of a client, at the cost of one atomic load
// while there are none.
package hooks

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// A List holds sets of hooks. The zero value is empty, and safe for concurrent use.
type List[H any] struct {
	mu  sync.Mutex // of changes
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

// All returns the sets, oldest first.
func (l *List[H]) All() []*H {
	if all := l.all.Load(); all != nil {
		return *all
	}
	return nil
}

// A Span is a hook that is called as something begins, and returns the function
// to call as it ends.
type Span[I any] = func(context.Context, I) (context.Context, func(error))

// Begin calls the Span that pick finds in each set. The function that it returns
// ends them, in reverse.
func Begin[H, I any](ctx context.Context, l *List[H], info I, pick func(*H) Span[I]) (context.Context, func(error)) {
	end := nothing
	for _, h := range l.All() {
		span := pick(h)
		if span == nil {
			continue
		}
		var inner func(error)
		if ctx, inner = span(ctx, info); inner != nil {
			outer := end
			end = func(err error) { inner(err); outer(err) }
		}
	}
	return ctx, end
}

func nothing(error) {}
