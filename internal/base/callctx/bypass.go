package callctx

import (
	"context"
	"sync/atomic"
)

type bypassKey struct{}

// bypassUsed spares the hits of a program that never bypasses a walk through their contexts.
var bypassUsed atomic.Bool

// Bypass returns a context whose reads must share nothing with other callers.
func Bypass(ctx context.Context) context.Context {
	if !bypassUsed.Load() {
		bypassUsed.Store(true)
	}
	return context.WithValue(ctx, bypassKey{}, true)
}

// Bypasses reports whether ctx comes from Bypass.
func Bypasses(ctx context.Context) bool { return bypassUsed.Load() && ctx.Value(bypassKey{}) != nil }
