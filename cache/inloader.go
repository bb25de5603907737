package cache

import (
	"context"
	"time"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
)

// SetTTL is for a loader, with its context. It gives all that this load returns a TTL in place of
// the cache's, such as an upstream's max-age. Zero or negative: do not cache it. Anywhere else it
// does nothing.
func SetTTL(ctx context.Context, ttl time.Duration) { callctx.LoadOf(ctx).SetTTL(&ttl) }

// Previous is for a loader, with its context. It returns the value that this load replaces, for a
// conditional request. V is the cache's. There is none if a write has removed it, if it has left
// both levels, or in a load of several keys or an audit. StaleIfError keeps a value past its TTL.
// It may ask Redis.
func Previous[V any](ctx context.Context) (v V, ok bool) {
	if l := callctx.LoadOf(ctx); l != nil && l.Previous != nil {
		if old, ok := l.Previous().(*V); ok {
			return *old, true
		}
	}
	return v, false
}

// previous returns a pointer to key's value, however stale, or nil.
func (c *Cache[K, V]) previous(key *store.Key, redisFailed bool) any {
	if !c.tasks.Enter() {
		return nil
	}
	defer c.tasks.Leave()
	if !redisFailed && c.l1.resident(key) != nil { // the load may be for a write whose hint has yet to come
		redisFailed = c.l2.CatchUp(monotime.Now()) != nil
	}
	asOf := c.view.Watermark()
	e := c.l1.resident(key)
	if e != nil && !c.view.Fresh(e.since, asOf, monotime.Now()) {
		e = nil
	}
	if e == nil && !redisFailed {
		if found, verdict := l2.Peek(c.l2, *key); verdict == l2.Found || verdict == l2.Expired {
			if it, err := c.decode(new(l2.Attempt), &found); err == nil {
				e = &it.Value
			}
		}
	}
	if e == nil || e.absent {
		return nil
	}
	v, err := c.valueOf(e)
	if err != nil {
		return nil
	}
	return &v
}
