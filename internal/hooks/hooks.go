// Package hooks keeps the hooks of a client, at the cost of one atomic load
// while there are none.
package hooks

import (
	"context"
	"slices"
	"sync/atomic"
)

// A List holds sets of hooks. The zero value is empty, and safe for concurrent use.
type List[H any] struct{ all atomic.Pointer[[]H] }

// Add appends h.
func (l *List[H]) Add(h H) {
	for {
		old := l.all.Load()
		grown := []H{h}
		if old != nil {
			grown = append(slices.Clone(*old), h)
		}
		if l.all.CompareAndSwap(old, &grown) {
			return
		}
	}
}

// All returns the sets, oldest first.
func (l *List[H]) All() []H {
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
func Begin[H, I any](ctx context.Context, l *List[H], info I, pick func(H) Span[I]) (context.Context, func(error)) {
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
