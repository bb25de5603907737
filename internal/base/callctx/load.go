package callctx

import (
	"context"
	"sync/atomic"
	"time"
)

// LoadKey is the context key of the innermost Load.
type LoadKey struct{}

// A Load is what a loader and its cache tell each other. A nil one has nothing, and takes nothing.
type Load struct {
	// Previous, unless nil, returns a pointer to the value that the load replaces, or nil.
	Previous func() any

	ttl atomic.Pointer[time.Duration]
}

// WithLoad hides any outer Load behind l, which may be nil.
func WithLoad(ctx context.Context, l *Load) context.Context {
	return context.WithValue(ctx, LoadKey{}, l)
}

// LoadOf returns ctx's Load, or nil.
func LoadOf(ctx context.Context) *Load {
	l, _ := ctx.Value(LoadKey{}).(*Load)
	return l
}

// SetTTL sets the TTL of what the load returns, unless ttl is nil.
func (l *Load) SetTTL(ttl *time.Duration) {
	if l != nil && ttl != nil {
		l.ttl.Store(ttl)
	}
}

// TTL returns the one that was set last, or nil.
func (l *Load) TTL() *time.Duration { return l.ttl.Load() }
