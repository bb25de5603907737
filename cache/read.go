package cache

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/loader"
)

// keyBuffer is the longest text that a struct key builds without allocating.
const keyBuffer = 128

// GetOrLoad returns key's value from L1, else from L2, else from one call of a
// loader for the whole fleet. If Redis is unavailable it calls load itself.
//
// load's context has the first caller's values but not its deadline: ctx ends this
// caller's wait only. Under overload the error may be ErrOverloaded.
// Whatever selects the value belongs in the key, and load should use the key that it is given,
// since it can outlast this call. If load reports
// absence, the error matches ErrNotFound, sql.ErrNoRows and Options.NotFound.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load loader.Func[K, V]) (v V, _ error) {
	e, due := c.lookup(ctx, key, c.opts.StaleWhileRevalidate)
	if !c.plainHit(e, due) {
		return c.answer(ctx, key, e, due, load)
	}
	if c.copier != nil {
		c.copier.Copy(&v, &e.value)
		return v, nil
	}
	return e.value, nil
}

// plainHit reports whether a lookup leaves nothing to do but return e's value, or a deep copy.
func (c *Cache[K, V]) plainHit(e *entry[V], due chores) bool {
	return e != nil && due == 0 && !e.absent && c.opts.Clone == nil
}

// answer is the rest of GetOrLoad, after any other lookup.
func (c *Cache[K, V]) answer(ctx context.Context, key K, e *entry[V], due chores, load loader.Func[K, V]) (v V, err error) {
	reads := []read[K, V]{{key: key, entry: e, picked: due&toAudit != 0}}
	if e == nil || due != 0 {
		if load == nil {
			return v, errNilLoader
		}
		p := plan[K, V]{source: source[K, V]{one: load}, stale: c.opts.StaleWhileRevalidate}
		if err := c.resolve(ctx, unresolved(reads), p); err != nil { // a hit that is due has nothing to resolve
			return v, err
		}
		c.doChores(ctx, reads, p.source)
	}
	if reads[0].entry.absent {
		return v, c.absent
	}
	return c.valueOf(reads[0].entry)
}

// Wrap returns load, cached.
func (c *Cache[K, V]) Wrap(load loader.Func[K, V]) loader.Func[K, V] {
	return func(ctx context.Context, key K) (v V, _ error) { // calling GetOrLoad would copy the value once more
		e, due := c.lookup(ctx, key, c.opts.StaleWhileRevalidate)
		if !c.plainHit(e, due) {
			return c.answer(ctx, key, e, due, load)
		}
		if c.copier != nil {
			c.copier.Copy(&v, &e.value)
			return v, nil
		}
		return e.value, nil
	}
}

// Get returns key's value from L1 or L2, and never loads. A miss, cached absence
// and a value past its TTL give ok == false. An L1 miss in an outage gives ErrUnavailable.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (v V, ok bool, err error) {
	e, _ := c.lookup(ctx, key, 0)
	if e == nil {
		reads := []read[K, V]{{key: key}}
		err = c.resolve(ctx, reads, plan[K, V]{})
		e = reads[0].entry
	}
	if e == nil || e.absent {
		return v, false, err
	}
	v, err = c.valueOf(e)
	return v, err == nil, err
}

// GetMany is Get for many keys, in one round trip per Redis node. The map has the
// values that were found, also when there is an error.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	reads, misses, badKey := c.lookupMany(ctx, keys, 0)
	err := c.resolve(ctx, misses, plan[K, V]{})
	values, cloneErr := c.valuesOf(reads)
	return values, joinErrors(err, cmp.Or(badKey, cloneErr))
}

// GetOrLoadMany is GetOrLoad for many keys. Duplicates are merged, and load gets
// only the keys that are in neither level and that nobody else is loading, at
// most MaxBatch at a time. Absent keys are left out of the map. On an error the
// map still has what was resolved: a key over MaxKeyBytes fails alone. With a
// KeyFunc, load may file a value under any key that has the same text.
func (c *Cache[K, V]) GetOrLoadMany(ctx context.Context, keys []K, load loader.BatchFunc[K, V]) (map[K]V, error) {
	if load == nil {
		return nil, errNilLoader
	}
	p := plan[K, V]{source: source[K, V]{many: load}, stale: c.opts.StaleWhileRevalidate}
	reads, misses, badKey := c.lookupMany(ctx, keys, p.stale)

	var err error
	k := c.newCall(ctx, p)
	if len(misses) > c.opts.MaxBatch {
		// Read them all at once, without locks: a lock is taken only for a load that can start.
		err = c.resolve(ctx, misses, plan[K, V]{stale: p.stale, preview: true})
		misses = unresolved(misses)
	}
	if err == nil {
		err = k.resolveInParts(ctx, misses)
	}
	c.doChores(ctx, reads, p.source)
	values, cloneErr := c.valuesOf(reads)
	return values, joinErrors(err, cmp.Or(badKey, cloneErr))
}

// resolveInParts resolves MaxBatch reads at a time, until a part fails. Once one has failed, been
// shed or taken too long, stale values do for the rest.
func (k *call[K, V]) resolveInParts(ctx context.Context, reads []read[K, V]) error {
	for c := k.cache; ; {
		part := reads[:min(len(reads), c.opts.MaxBatch)]
		reads = reads[len(part):]
		err, untried := k.resolve(ctx, part), len(reads)
		shed := slices.ContainsFunc(part, func(rd read[K, V]) bool { return rd.shed })
		if (err != nil || shed || monotime.Now() >= k.staleAt) && !errors.Is(ctx.Err(), context.Canceled) && !callctx.Bypasses(ctx) {
			reads = k.settleForStale(ctx, reads)
		}
		if err == nil {
			untried -= len(reads)
		}
		c.counts.misses.Add(uint64(untried))
		if shed {
			c.counts.shed.Add(uint64(untried))
		}
		k.continues = !shed
		if err != nil || len(reads) == 0 {
			return err
		}
	}
}

// WrapMany returns load, cached.
func (c *Cache[K, V]) WrapMany(load loader.BatchFunc[K, V]) loader.BatchFunc[K, V] {
	return func(ctx context.Context, keys []K) (map[K]V, error) { return c.GetOrLoadMany(ctx, keys, load) }
}

// chores are the background work that a hit calls for.
type chores uint8

const (
	toRefresh chores = 1 << iota
	toAudit
)

func (c *Cache[K, V]) doChores(ctx context.Context, reads []read[K, V], load source[K, V]) {
	if callctx.Bypasses(ctx) { // its entries are in no cache, and its values may hold a transaction
		return
	}
	c.refreshDue(ctx, reads, load)
	c.auditPicked(ctx, reads, load)
}

// lookup returns key's entry if L1 can serve it.
func (c *Cache[K, V]) lookup(ctx context.Context, key K, stale time.Duration) (e *entry[V], due chores) {
	if callctx.Bypasses(ctx) {
		return nil, 0
	}
	asOf, lapse := c.view.Use()
	var it *item[V]
	if c.keys.IsInteger() {
		it = c.l1.Get(uint64(keyid.OfInteger(c.keys.Integer(key))))
	} else {
		var buf [keyBuffer]byte
		text, err := c.keys.Text(buf[:0], key)
		if err != nil { // The miss reports it.
			return nil, 0
		}
		it = c.l1.item(keyid.Of(text), text)
	}
	if it == nil {
		return nil, 0
	}
	e, now := &it.Value, monotime.Now()
	// Most caches never see a tag delete, and their hits are spared a look at the entry's tags.
	if !e.servable(now, stale) || !c.view.Fresh(e.since, asOf, now) || !c.followed(e, lapse, now) || c.view.Tombstones.Version() != 0 && !c.l1.tagsStand(e, e.key) {
		return nil, 0
	}
	c.l1.Used(it, now)
	c.counts.localHits.Inc()
	if now >= e.expires {
		c.noteStale(ctx)
	}
	if now >= monotime.Time(e.refreshAt.Load()) {
		due = toRefresh
	}
	if c.opts.Audit > 0 && c.picksForAudit() { // which spares most hits a call
		due |= toAudit
	}
	return e, due
}

// followed reports whether e may be served for all that is known of the database's changes. lapse
// is ledger.Followed's.
func (c *Cache[K, V]) followed(e *entry[V], lapse, now monotime.Time) bool {
	return now < lapse || now < c.view.Follower.EntryStaleAt(e.since, lapse)
}

// lookupMany returns a read for each distinct key, and the part of them that L1
// could not serve. A key that is too long has no read, and gives the error.
func (c *Cache[K, V]) lookupMany(ctx context.Context, keys []K, stale time.Duration) (reads, misses []read[K, V], badKey error) {
	seen := make(map[K]struct{}, len(keys))
	reads = make([]read[K, V], 0, len(keys))
	for _, key := range keys {
		if _, twice := seen[key]; twice {
			continue
		}
		seen[key] = struct{}{}
		e, due := c.lookup(ctx, key, stale)
		rd := read[K, V]{key: key, entry: e, picked: due&toAudit != 0}
		if e == nil {
			ref, err := c.keyOf(key)
			if err != nil {
				badKey = cmp.Or(badKey, err)
				continue
			}
			rd.ref = ref
		}
		reads = append(reads, rd)
	}
	return reads, unresolved(reads), badKey
}

// unresolved moves the reads that have no entry to the front, in their order, and returns them.
func unresolved[K comparable, V any](reads []read[K, V]) []read[K, V] {
	n := 0
	for i := range reads {
		if reads[i].entry == nil {
			if n != i {
				reads[n], reads[i] = reads[i], reads[n]
			}
			n++
		}
	}
	return reads[:n]
}
