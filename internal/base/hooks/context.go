package hooks

import (
	"context"
	"time"
)

// A givenContext wraps the caller's context on its way to a Span. It is its own context key, so
// a lookup shows whether another context is derived from it.
type givenContext struct{ context.Context }

func (g *givenContext) Value(key any) any {
	if key == g {
		return g
	}
	return g.Context.Value(key)
}

// restore takes the context that a Span has returned, and gives it back the caller's values,
// deadline and cancellation if it has lost them. A context that only adds values is not wrapped.
func (g *givenContext) restore(hooked context.Context) (_ context.Context, release func()) {
	caller := g.Context
	if hooked == nil {
		return caller, func() {}
	}
	// A derived context needs no fallback, which would double the lookups at each nested load.
	if hooked.Value(g) == nil {
		hooked = &fallbackContext{hooked, context.WithoutCancel(caller)}
	}
	if done := caller.Done(); done == nil || done == hooked.Done() {
		return hooked, func() {}
	}
	return endWith(caller, hooked)
}

// A fallbackContext takes the values that it lacks from another context.
type fallbackContext struct {
	context.Context
	fallback context.Context
}

func (f *fallbackContext) Value(key any) any {
	if v := f.Context.Value(key); v != nil {
		return v
	}
	return f.fallback.Value(key)
}

// endWith returns a child of ctx that also ends when caller does.
func endWith(caller, ctx context.Context) (_ context.Context, release func()) {
	stopTimer := func() {}
	deadline, hasDeadline := caller.Deadline()
	if own, hasOwn := ctx.Deadline(); hasDeadline && (!hasOwn || deadline.Before(own)) {
		ctx, stopTimer = context.WithDeadline(ctx, deadline)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	propagate := func() {
		// Past the deadline the timer ends ctx, so that its error is DeadlineExceeded.
		if !hasDeadline || time.Now().Before(deadline) {
			cancel(context.Cause(caller))
		}
	}
	if caller.Err() != nil { // AfterFunc is asynchronous, so the work could begin before it ran.
		propagate()
	}
	stopPropagating := context.AfterFunc(caller, propagate)
	return ctx, func() {
		stopPropagating()
		cancel(nil)
		stopTimer()
	}
}
