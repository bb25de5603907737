package cache

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/corral/corral/cache/internal/limiter"
	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/cycle"
	"github.com/corral/corral/internal/l2/store"
)

// A loadContext is what a loader runs under. It ends with the Cache, has the
// values of the caller that led the load, and knows which keys are being loaded.
type loadContext struct {
	context.Context
	values  context.Context
	alone   *atomic.Bool // that caller waits no longer, or never did
	outer   *loadContext // the load whose loader made that call
	cache   *l2.View     // stands for it
	keys    []*store.Key
	ended   context.Context
	ticket  *limiter.Request
	loader  *cycle.Loader // outer's, if the load is unshared: nobody else can wait for it
	loading any           // a keytext.Loading, or nil
	told    callctx.Load
}

type loadKey struct{ callctx.Scoped }

func (l *loadContext) Value(key any) any {
	switch key {
	case loadKey{}:
		return l
	case callctx.LoadKey{}:
		return &l.told
	case keytext.LoadingKey{}: // never an outer load's
		return l.loading
	}
	// The Cache's context answers only the context package's own key, which
	// must not lead to the caller's cancellation.
	if v := l.Context.Value(key); v != nil {
		return v
	}
	if callctx.IsScoped(key) && l.alone.Load() { // a lock's lease would let the loader in beside its holder
		return nil
	}
	return l.values.Value(key)
}

// enclosingLoad returns the running load that ctx comes from, or nil.
func enclosingLoad(ctx context.Context) *loadContext {
	if l, ok := ctx.Value(loadKey{}).(*loadContext); ok && l.ended.Err() == nil {
		return l
	}
	return nil
}

// wayFrom returns the keys from key's load down to l, if l or a load that waits for it is loading
// key.
func (l *loadContext) wayFrom(in *l2.View, key *store.Key) []string {
	if l == nil || l.ended.Err() != nil {
		return nil
	}
	if l.cache == in && slices.ContainsFunc(l.keys, func(k *store.Key) bool { return k.ID == key.ID && k.Text == key.Text }) {
		return []string{key.Name()}
	}
	if way := l.outer.wayFrom(in, key); way != nil {
		return append(way, l.keys[0].Name())
	}
	return nil
}

// names returns the keys that wait for l's loader.
func (l *loadContext) names() []string {
	names := make([]string, len(l.keys))
	for i, key := range l.keys {
		names[i] = key.Name()
	}
	if l.outer != nil && l.outer.loader == l.loader {
		names = append(names, l.outer.names()...)
	}
	return names
}

// inBatchOf reports whether l, or a load that waits for it, has several keys of a cache.
func (l *loadContext) inBatchOf(in *l2.View) bool {
	return l != nil && l.ended.Err() == nil && (l.cache == in && len(l.keys) > 1 || l.outer.inBatchOf(in))
}
