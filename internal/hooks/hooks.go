// Package hooks keeps the hooks of a client, at the cost of one atomic load
// while there are none.
package hooks

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/link"
)

// A List holds sets of hooks. The zero value is empty, and safe for concurrent use.
type List[H any] struct {
	mu  sync.Mutex // of changes
	all atomic.Pointer[[]*H]

	running   atomic.Int64 // calls of hooks
	closeOnce sync.Once
	closed    chan struct{}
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
	all := edit(slices.Clone(l.sets()))
	l.all.Store(&all)
}

func (l *List[H]) sets() []*H {
	if all := l.all.Load(); all != nil {
		return *all
	}
	return nil
}

// Empty reports whether there are no hooks.
func (l *List[H]) Empty() bool { return len(l.sets()) == 0 }

// Each gives call the sets, oldest first.
func (l *List[H]) Each(call func(*H)) {
	for _, h := range l.sets() {
		l.run(func() { call(h) })
	}
}

func (l *List[H]) run(hook func()) {
	l.running.Add(1)
	defer l.running.Add(-1)
	hook()
}

// hookLook is how often Close looks whether it may be waiting for its own caller.
const hookLook = 250 * time.Millisecond

// Close closes the List's client, once: stop ends its work, and wait waits for that. Close returns as Await does.
func (l *List[H]) Close(stop, wait func()) {
	l.closeOnce.Do(func() {
		stop()
		l.closed = make(chan struct{})
		go func() {
			defer close(l.closed)
			wait()
		}()
	})
	l.Await(l.closed)
}

// Await returns when some work has ended, or when it finds a hook running. That hook may be its caller,
// which the work would wait for.
func (l *List[H]) Await(ended <-chan struct{}) {
	for {
		select {
		case <-ended:
			return
		case <-time.After(hookLook):
			if l.running.Load() > 0 {
				return
			}
		}
	}
}

// A Span is a hook that is called as something begins, and returns the function
// to call as it ends.
type Span[I any] = func(context.Context, I) (context.Context, func(error))

// Begin calls the Span that pick finds in each set. The function that it returns
// ends them, in reverse.
func Begin[H, I any](ctx context.Context, l *List[H], info I, pick func(*H) Span[I]) (context.Context, func(error)) {
	end := nothing
	for _, h := range l.sets() {
		span := pick(h)
		if span == nil {
			continue
		}
		var done func(error)
		l.run(func() { ctx, done = span(ctx, info) })
		if inner := done; inner != nil {
			outer := end
			end = func(err error) { l.run(func() { inner(err) }); outer(err) }
		}
	}
	return ctx, end
}

func nothing(error) {}

// OnRedis calls the hook that pick finds in each set. If Redis could not serve a
// round trip, the error that they get matches unavailable.
func OnRedis[H any](l *List[H], elapsed time.Duration, err, unavailable error, pick func(*H) func(time.Duration, error)) {
	if link.IsPassing(err) {
		err = fmt.Errorf("%w: %w", unavailable, err)
	}
	l.Each(func(h *H) {
		if hook := pick(h); hook != nil {
			hook(elapsed, err)
		}
	})
}
