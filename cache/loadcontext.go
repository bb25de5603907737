package cache

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/cache/internal/limiter"
	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/cycle"
	"github.com/corral/corral/internal/l2/store"
)

// SetTTL gives everything that the current load returns a TTL in place of the cache's, such as an
// upstream's max-age. With zero or less, nothing is cached. A loader calls it with its own context.
// Anywhere else it does nothing.
func SetTTL(ctx context.Context, ttl time.Duration) { callctx.LoadOf(ctx).SetTTL(&ttl) }

// Previous returns the value that the current load replaces, for a conditional request. A loader
// calls it with its own context, and with the cache's value type as V. It may read from Redis.
//
// There is no previous value if a write has removed it, if it or one of its inputs was loaded
// within ReplicaLag of a write, if it has left both L1 and L2, in a load of several keys, or in an
// audit. StaleIfError keeps a value in the cache past its TTL. If the previous value was built from
// cached values, the load's result depends on those too.
func Previous[V any](ctx context.Context) (v V, ok bool) {
	if load := callctx.LoadOf(ctx); load != nil && load.Previous != nil {
		if old, ok := load.Previous().(*V); ok {
			return *old, true
		}
	}
	return v, false
}

// previous returns a pointer to a copy of key's value, however stale that is, or nil. The loader
// may return that value without reading its inputs again, so they go to recorder.
func (c *Cache[K, V]) previous(key *store.Key, redisFailed bool, recorder *l2.Recorder) any {
	if !c.tasks.Enter() {
		return nil
	}
	defer c.tasks.Leave()

	// The load may be due to a write whose notification has not yet removed the value from L1.
	if !redisFailed && c.l1.resident(key) != nil {
		redisFailed = c.l2.CatchUp(monotime.Now()) != nil
	}
	watermark := c.view.Watermark()
	e := c.l1.resident(key)
	if e != nil && !c.view.Fresh(e.loadBegan, watermark, monotime.Now()) {
		e = nil
	}
	if e == nil && !redisFailed {
		if found, result := l2.Peek(c.l2, *key); result == l2.Found || result == l2.Expired {
			if it, err := c.decode(new(l2.Attempt), &found); err == nil {
				e = &it.Value
			}
		}
	}
	// A loader that kept a provisional value, or added to it, would make its old data last.
	if e == nil || e.absent || e.recheck.IsSet() || !e.inputs.Fresh(monotime.Now()) {
		return nil
	}
	v, err := c.valueOf(e)
	if err != nil {
		return nil
	}
	recorder.Inherit(e.inputs)
	return &v
}

// A loadContext is the context of a loader. It ends when the Cache closes, has the values of the
// caller that leads the load, and tells a nested call which keys are being loaded.
type loadContext struct {
	context.Context
	values     context.Context
	leaderLeft *atomic.Bool
	running    context.Context // running ends when the load returns or times out.

	parent  *loadContext // If a loader made the leading call, parent is that loader's context.
	cache   *l2.View     // The View identifies the cache, whatever its key and value types.
	keys    []string     // keys has the store.Key.Name of each key that is being loaded.
	request *limiter.Request
	loader  *cycle.Loader

	loading  any // A load of one key with a KeyFunc has a keytext.Loading here.
	load     callctx.Load
	recorder l2.Recorder
}

func (m *miss[K, V]) newLoadContext(lifetime context.Context, flights []*flight[K, V]) *loadContext {
	c := m.cache
	l := &loadContext{Context: lifetime, values: m.values, leaderLeft: &m.leaderLeft, cache: c.view, request: &m.request}
	if !m.leaderLeft.Load() {
		l.parent = enclosingLoad(m.values)
	}
	if m.call.unshared && l.parent != nil {
		l.loader = l.parent.loader // Only the parent waits for this load, so the two count as one.
	} else {
		l.loader = &cycle.Loader{Batch: len(flights) > 1}
	}
	for _, f := range flights {
		l.keys = append(l.keys, f.attempt.Key.Name())
		l.load.RecentlyWritten = l.load.RecentlyWritten || c.wasRecentlyWritten(f)
	}
	l.recorder.BatchSize = len(flights)
	if len(flights) > 1 {
		return l
	}

	f := flights[0]
	if c.opts.KeyFunc != nil {
		l.loading = keytext.Loading[K]{Key: f.key, KeyFunc: &c.opts.KeyFunc}
	}
	// An audit's loader must not see the cached value, or it could return that unchecked.
	if isAudit := m.call.background && f.refreshing == nil; !isAudit {
		key, redisFailed := &f.attempt.Key, f.attempt.SkipL2
		l.load.Previous = func() any { return c.previous(key, redisFailed, &l.recorder) }
	}
	return l
}

type loadKey struct{ callctx.Scoped }

func (l *loadContext) Value(key any) any {
	switch key {
	case loadKey{}:
		return l
	case callctx.LoadKey{}:
		return &l.load
	case callctx.RecorderKey{}:
		return &l.recorder
	case keytext.LoadingKey{}:
		return l.loading // Even a nil must hide the key of an outer load.
	}
	// The context package finds a parent's cancellation through Value. That must be the Cache's and
	// not the caller's, so the Cache's context, which has no other values, answers first.
	if v := l.Context.Value(key); v != nil {
		return v
	}
	// A scoped value is valid only while its caller waits. A lock's lease, for one, would let the
	// loader enter the lock beside the caller, who has moved on.
	if callctx.IsScoped(key) && l.leaderLeft.Load() {
		return nil
	}
	return l.values.Value(key)
}

// enclosingLoad returns the context of the running loader that ctx derives from, or nil.
func enclosingLoad(ctx context.Context) *loadContext {
	if l, _ := ctx.Value(loadKey{}).(*loadContext); l.isRunning() {
		return l
	}
	return nil
}

func (l *loadContext) isRunning() bool { return l != nil && l.running.Err() == nil }

// pathFrom looks for a load of key in cache, among l and its parents. It returns the names of the
// keys from that load down to l, or nil if there is no such load.
func (l *loadContext) pathFrom(cache *l2.View, key string) []string {
	if !l.isRunning() {
		return nil
	}
	if l.cache == cache && slices.Contains(l.keys, key) {
		return []string{key}
	}
	if path := l.parent.pathFrom(cache, key); path != nil {
		return append(path, l.keys[0])
	}
	return nil
}

// keyNames returns the names of the keys that wait for l's loader.
func (l *loadContext) keyNames() []string {
	if l.parent != nil && l.parent.loader == l.loader {
		return slices.Concat(l.keys, l.parent.keyNames())
	}
	return l.keys
}

// inBatchOf reports whether l or one of its parents is loading several keys of cache.
func (l *loadContext) inBatchOf(cache *l2.View) bool {
	if !l.isRunning() {
		return false
	}
	return l.cache == cache && len(l.keys) > 1 || l.parent.inBatchOf(cache)
}
