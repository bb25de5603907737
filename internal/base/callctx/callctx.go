// Package callctx holds the context values by which packages cache, loader and lock pass facts
// about one call to each other: that a value is scoped to the call, that the call bypasses the
// cache, and which load it belongs to.
package callctx

import (
	"context"
	"sync/atomic"
	"time"
)

// Scoped is embedded in the key of a context value that belongs to one call, such as a lock's
// lease. Such a value must not be passed to work that goes on without that call.
type Scoped struct{}

func (Scoped) scoped() {}

// IsScoped reports whether a context key embeds Scoped.
func IsScoped(key any) bool {
	_, ok := key.(interface{ scoped() })
	return ok
}

type bypassKey struct{}

// bypassUsed saves each hit a context lookup in a program that never calls Bypass.
var bypassUsed atomic.Bool

// Bypass returns a context whose reads must share nothing with other callers.
func Bypass(ctx context.Context) context.Context {
	if !bypassUsed.Load() { // A store on every call would contend with the hits that read the flag.
		bypassUsed.Store(true)
	}
	return context.WithValue(ctx, bypassKey{}, true)
}

// Bypasses reports whether ctx is derived from a result of Bypass.
func Bypasses(ctx context.Context) bool { return bypassUsed.Load() && ctx.Value(bypassKey{}) != nil }

// LoadKey is the context key of the innermost Load.
type LoadKey struct{}

// RecorderKey is the context key of what records a loader's reads of caches. Its value is package
// cache's own recorder, or Callers.
type RecorderKey struct{}

// Callers are the contexts of the loaders that share one query. Whatever that query reads from
// caches, each of them has read.
type Callers []context.Context

// A Load carries what a cache knows of a key to its loader, and a TTL back.
type Load struct {
	// Previous, if set, returns a pointer to the value that the load replaces, or nil if none.
	Previous func() any
	// RecentlyWritten says that a key of the load has been written within the cache's ReplicaLag.
	RecentlyWritten bool

	ttl atomic.Pointer[time.Duration]
}

// WithLoad returns a context whose Load is l. A nil l hides any outer Load.
func WithLoad(ctx context.Context, l *Load) context.Context {
	return context.WithValue(ctx, LoadKey{}, l)
}

// LoadOf returns ctx's Load, or nil.
func LoadOf(ctx context.Context) *Load {
	l, _ := ctx.Value(LoadKey{}).(*Load)
	return l
}

// SetTTL sets the TTL of the values that the load returns. It does nothing if l or ttl is nil.
func (l *Load) SetTTL(ttl *time.Duration) {
	if l != nil && ttl != nil {
		l.ttl.Store(ttl)
	}
}

// TTL returns the TTL that was set last, or nil if none was.
func (l *Load) TTL() *time.Duration { return l.ttl.Load() }
