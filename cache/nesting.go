package cache

import (
	"context"
	"slices"

	"github.com/corral/corral/internal/store"
)

// A loadContext is what a loader runs under. It ends with the Client, has the
// values of the caller that led the load, and knows which keys are being loaded.
type loadContext struct {
	context.Context
	values context.Context
	outer  *loadContext // the load whose loader made that call
	store  *store.Store // stands for the cache
	keys   []*store.Key
	ended  context.Context
}

type loadKey struct{}

func (l *loadContext) Value(key any) any {
	if key == (loadKey{}) {
		return l
	}
	// The Client's context answers only the context package's own key, which
	// must not lead to the caller's cancellation.
	if v := l.Context.Value(key); v != nil {
		return v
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

// loads reports whether l, or a load that waits for it, is loading key.
func (l *loadContext) loads(in *store.Store, key *store.Key) bool {
	for ; l != nil && l.ended.Err() == nil; l = l.outer {
		if l.store == in && slices.ContainsFunc(l.keys, func(k *store.Key) bool { return k.ID == key.ID && k.Text == key.Text }) {
			return true
		}
	}
	return false
}

// inBatchOf reports whether l, or a load that waits for it, has several keys of a cache.
func (l *loadContext) inBatchOf(in *store.Store) bool {
	return l != nil && l.ended.Err() == nil && (l.store == in && len(l.keys) > 1 || l.outer.inBatchOf(in))
}
