package hooks

import (
	"context"
	"time"
)

// A givenContext is the caller's context as a Span gets it. It is a key to itself, which tells
// whether another context is derived from it.
type givenContext struct{ context.Context }

func (g *givenContext) Value(key any) any {
	if key == g {
		return g
	}
	return g.Context.Value(key)
}

// restore returns the context that a Span has returned, with whatever it lacks of the caller's.
// One that only adds values is returned as it is.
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
	deadline, bounded := caller.Deadline()
	if own, has := ctx.Deadline(); bounded && (!has || deadline.Before(own)) {
		ctx, stopTimer = context.WithDeadline(ctx, deadline)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	follow := func() {
		// Past the deadline the timer ends ctx, so that its error is DeadlineExceeded.
		if !bounded || time.Now().Before(deadline) {
			cancel(context.Cause(caller))
		}
	}
	if caller.Err() != nil { // AfterFunc would let the work begin first.
		follow()
	}
	stopFollowing := context.AfterFunc(caller, follow)
	return ctx, func() {
		stopFollowing()
		cancel(nil)
		stopTimer()
	}
}
