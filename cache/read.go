package cache

import (
	"context"
	"time"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/loader"
)

// keyBuffer is the longest text that a struct key builds without allocating.
const keyBuffer = 128

// GetOrLoad returns key's value from L1, else from L2, else from one call of a loader for the whole
// fleet. If Redis is unavailable, it calls load itself. Under overload the error may be
// ErrOverloaded. If load reports absence, the error matches ErrNotFound, sql.ErrNoRows and
// Options.NotFound.
//
// Other callers may share the load, so ctx ends only this caller's wait. The context that load gets
// has the first caller's values, but not its deadline. Pass it to the query, so that the cache can
// cancel the query in an overload. The load can outlast this call, so whatever selects the value
// belongs in the key, and load should use the key that it is given.
//
// If load reads caches with its context, a write to anything that it has read also removes its
// result, on every instance. See [Untracked].
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load loader.Func[K, V]) (v V, _ error) {
	input := beginInputCall(ctx, c.view)
	e, due := c.lookup(ctx, key, c.opts.StaleWhileRevalidate)
	if e == nil || due != 0 || e.absent || c.opts.Clone != nil || input != nil {
		return c.getOrLoadSlow(ctx, key, e, due, load, input)
	}
	if c.copier != nil {
		c.copier.Copy(&v, &e.value)
		return v, nil
	}
	return e.value, nil
}

// getOrLoadSlow is the rest of GetOrLoad for anything but a plain L1 hit. e is nil after a miss.
func (c *Cache[K, V]) getOrLoadSlow(
	ctx context.Context, key K, e *entry[V], due backgroundWork, load loader.Func[K, V], input *inputCall,
) (v V, _ error) {
	reads := []read[K, V]{{key: key, entry: e, needsAudit: due&auditDue != 0}}
	defer c.endInputCall(input, reads)
	if e == nil || due != 0 {
		if load == nil {
			return v, errNilLoader
		}
		cl := c.newCall(ctx, anyLoader[K, V]{single: load}, c.opts.StaleWhileRevalidate)
		if err := cl.resolve(ctx, unresolved(reads)); err != nil {
			return v, err
		}
		c.startBackgroundWork(ctx, reads, cl.loader)
	}
	if reads[0].entry.absent {
		return v, c.notFound
	}
	return c.valueOf(reads[0].entry)
}

// Wrap returns a function that calls GetOrLoad with load.
func (c *Cache[K, V]) Wrap(load loader.Func[K, V]) loader.Func[K, V] {
	return func(ctx context.Context, key K) (V, error) { return c.GetOrLoad(ctx, key, load) }
}

// Get returns key's value from L1 or L2, and never loads. A miss, cached absence and a value past
// its TTL give ok == false. An L1 miss while Redis is unavailable gives ErrUnavailable.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (v V, ok bool, err error) {
	input := beginInputCall(ctx, c.view)
	e, _ := c.lookup(ctx, key, 0)
	if e == nil || input != nil {
		reads := []read[K, V]{{key: key, entry: e}}
		cl := c.newCall(ctx, anyLoader[K, V]{}, 0)
		err = cl.resolve(ctx, unresolved(reads))
		c.endInputCall(input, reads)
		e = reads[0].entry
	}
	if e == nil || e.absent {
		return v, false, err
	}
	v, err = c.valueOf(e)
	return v, err == nil, err
}

// lookup returns key's entry if L1 can serve it, and else nil. It accepts a value up to maxStale
// past its TTL. This is the whole of an L1 hit, so it takes no lock and does not allocate.
func (c *Cache[K, V]) lookup(ctx context.Context, key K, maxStale time.Duration) (e *entry[V], due backgroundWork) {
	if callctx.Bypasses(ctx) {
		return nil, 0
	}
	watermark, followerStaleAt := c.view.BeginLookup()
	var it *item[V]
	if c.keys.IsInteger() { // No two integers have the same ID, so their text is not needed.
		it = c.l1.Get(uint64(keyid.OfInteger(c.keys.Integer(key))))
	} else {
		var buf [keyBuffer]byte
		text, err := c.keys.Text(buf[:0], key)
		if err != nil {
			return nil, 0 // The miss path reports the error.
		}
		it = c.l1.item(keyid.Of(text), text)
	}
	if it == nil {
		return nil, 0
	}

	e, now := &it.Value, monotime.Now()
	expired := now >= e.expires
	if expired && !e.withinTTL(now, maxStale) || !c.view.Fresh(e.loadBegan, watermark, now) {
		return nil, 0
	}
	if !c.view.WithinFollowerLag(e.loadBegan, followerStaleAt, now) {
		return nil, 0
	}
	// Most caches never see a tag delete, so their hits need not look at the entry's tags.
	if c.view.Tombstones.Version() != 0 && !c.l1.tagsIntact(e, e.key) {
		return nil, 0
	}
	if e.inputs != nil && !e.inputSummary.Fresh(e.inputs, now) {
		return nil, 0
	}

	c.l1.Used(it, now)
	c.counts.localHits.Inc()
	if expired {
		c.noteStale(ctx)
	}
	if now >= e.refreshAt.Load() {
		due = refreshDue
	}
	if c.opts.Audit > 0 && c.sampleForAudit() {
		due |= auditDue
	}
	return e, due
}
