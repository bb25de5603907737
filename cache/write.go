package cache

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

// Delete removes keys from every instance, and keeps loads that are under way from
// storing what they have read. Call it after the database write has committed.
//
// Like every write, it does its work even if ctx has ended: ctx bounds only the
// wait for Strict instances. If it returns ErrUnavailable, the Client goes on
// trying in the background.
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	refs := make([]store.Key, 0, len(keys))
	var badKey error // such a key has no entry, and must not keep the others alive
	for _, key := range keys {
		ref, err := c.keyOf(key)
		if err == nil {
			refs = append(refs, ref)
		}
		badKey = cmp.Or(badKey, err)
	}
	return cmp.Or(c.write(ctx, func(w *write[K, V]) { w.deleteKeys(refs) }), badKey)
}

// DeleteTags removes the values that carry any of tags, in constant time per tag.
// After tens of thousands of tag deletes it may drop older, unrelated entries too.
// Cached absence has no tags.
func (c *Cache[K, V]) DeleteTags(ctx context.Context, tags ...string) error {
	ids := make([]hint.ID, len(tags))
	for i, tag := range tags {
		ids[i] = hint.IDOf(tag)
	}
	return c.write(ctx, func(w *write[K, V]) { w.deleteTags(ids) })
}

// Clear removes every entry, in constant time. Their memory in Redis is freed as
// they expire.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	return c.write(ctx, (*write[K, V]).clear)
}

// Set replaces key's value on every instance. Prefer Delete after a database
// write: two Sets may reach Redis in another order than their commits. A value
// that cannot be cached gives an error, and the older one is removed all the same.
func (c *Cache[K, V]) Set(ctx context.Context, key K, v V) error {
	return c.SetMany(ctx, map[K]V{key: v})
}

// SetMany is Set for many keys. It is not atomic. To warm a cache, use
// GetOrLoadMany, which cannot undo a concurrent write.
func (c *Cache[K, V]) SetMany(ctx context.Context, values map[K]V) error {
	var badInput error
	err := c.write(ctx, func(w *write[K, V]) {
		var chunk assignments[K, V]
		for key, v := range values {
			ref, err := c.keyOf(key)
			if err == nil {
				d := c.draftValue(key, v)
				if d.err != nil {
					err = fmt.Errorf("corral/cache: cache %q: %w", c.name, d.err)
				}
				chunk.add(key, ref, d)
			}
			badInput = cmp.Or(badInput, err)
			if len(chunk.keys) == ledger.MaxIDs {
				w.set(chunk)
				chunk = assignments[K, V]{}
			}
		}
		w.set(chunk)
	})
	return cmp.Or(err, badInput)
}

type assignments[K comparable, V any] struct {
	keys   []K
	refs   []store.Key
	drafts []draft[V]
}

func (a *assignments[K, V]) add(key K, ref store.Key, d draft[V]) {
	a.keys, a.refs, a.drafts = append(a.keys, key), append(a.refs, ref), append(a.drafts, d)
}

// A write is one call that changes the cache, in as many records as it needs.
type write[K comparable, V any] struct {
	*Cache[K, V]
	redelivery bool          // of what is pending, which this instance has already dropped
	last       *ledger.Write // the last record that was added
	err        error         // the first Redis error
}

func (c *Cache[K, V]) write(ctx context.Context, do func(*write[K, V])) error {
	if !c.client.crew.Enter() {
		return ErrClosed
	}
	defer c.client.crew.Leave()
	w := &write[K, V]{Cache: c}
	if do(w); w.err != nil {
		c.startRedelivery()
		return unavailable(w.err)
	}
	if w.last == nil || !w.last.HasReaders() {
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.client.crew.Ctx, func() { cancel(ErrClosed) })()
	return w.last.AwaitReaders(ctx) // an acknowledgement covers the records before it
}

// failed notes a Redis error that left n keys or tags unwritten, and reports
// whether they have yet to be made pending.
func (w *write[K, V]) failed(err error, n int) bool {
	w.err = cmp.Or(w.err, err)
	if !w.redelivery {
		w.counts.redisErrors.Add(uint64(n))
	}
	return !w.redelivery
}

func (w *write[K, V]) deleteKeys(refs []store.Key) {
	for chunk := range slices.Chunk(refs, ledger.MaxIDs) {
		w.invalidate(chunk, w.store.Erase)
	}
}

// invalidate runs remove on each key and then adds their record, which also drops
// them from this instance. Redis comes first, or a read in between would put the
// older value back into L1. It returns the ops, with an error on each that is pending.
func (w *write[K, V]) invalidate(refs []store.Key, remove func(*store.Key) link.Op) []link.Op {
	ids := make([]hint.ID, len(refs))
	for i := range refs {
		ids[i] = refs[i].ID
	}
	if w.ledger == nil {
		w.flights.drop(ids)
		return nil
	}
	ops, sending := make([]link.Op, len(refs)), make([]*link.Op, len(refs), len(refs)+1)
	for i := range refs {
		ops[i], sending[i] = remove(&refs[i]), &ops[i]
	}
	before, record := w.pending.now(), w.ledger.Append(ledger.Keys, ids)
	if !w.client.link.Sharded() {
		w.client.link.Do(append(sending, &record.Op)...)
	} else if w.client.link.Do(sending...); slices.ContainsFunc(sending, func(op *link.Op) bool { return op.Err == nil }) {
		w.client.link.Do(&record.Op)
	} else {
		record.Op.Err = ops[0].Err
	}
	recordErr := record.Finish()
	if recordErr == nil {
		w.last = record
	}

	var undelivered []hint.ID
	for i := range refs {
		if ops[i].Err = cmp.Or(ops[i].Err, recordErr); ops[i].Err == nil {
			w.pending.keyDelivered(refs[i].Text, before)
		} else if w.failed(ops[i].Err, 1) {
			w.pending.addKey(refs[i].Text)
			undelivered = append(undelivered, refs[i].ID)
		}
	}
	w.flights.drop(undelivered) // after they are pending, so that L2 cannot bring them back
	return ops
}

// set removes the keys and takes their load locks, then stores as a loader does.
// A late copy of the first step is only a delete, and one of the second is refused.
func (w *write[K, V]) set(a assignments[K, V]) {
	if len(a.keys) == 0 {
		return
	}
	sent := mono.Now()
	ops := w.invalidate(a.refs, w.store.Seize)

	var flights []*flight[K, V]
	var drafts []draft[V]
	for i, key := range a.keys {
		if w.ledger != nil && ops[i].Err != nil {
			continue
		}
		f := w.flights.add(key, a.refs[i], nil)
		if w.ledger != nil {
			f.reply = store.ParseReply(&ops[i])
			w.accept(f, sent)
		}
		flights, drafts = append(flights, f), append(drafts, a.drafts[i])
	}
	var at ledger.Position
	if w.last != nil {
		at = w.last.At
	}
	if err := w.commit(flights, drafts, at, w.flights.arm(flights)); err != nil {
		w.err = cmp.Or(w.err, err) // the older values are gone, so nothing is pending
	}
	w.l1.Trim()
}

func (w *write[K, V]) deleteTags(ids []hint.ID) {
	for chunk := range slices.Chunk(ids, ledger.MaxIDs) {
		if w.ledger != nil {
			before := w.pending.now()
			err := w.record(ledger.Tags, chunk)
			if err == nil {
				w.pending.tagsDelivered(chunk, before)
			}
			if err == nil || !w.failed(err, len(chunk)) {
				continue
			}
			w.pending.addTags(chunk)
		}
		w.marks.Add(chunk, ledger.Position{})
	}
}

func (w *write[K, V]) clear() {
	if w.ledger != nil {
		before := w.pending.now()
		err := w.record(ledger.Clear, nil)
		if err == nil {
			w.pending.allDelivered(before)
		}
		if err == nil || !w.failed(err, 1) {
			return
		}
		w.pending.addAll()
	}
	w.flights.dropAll()
}

func (w *write[K, V]) record(kind ledger.Kind, ids []hint.ID) error {
	record := w.ledger.Append(kind, ids)
	err := record.Send()
	if err == nil {
		w.last = record
	}
	return err
}
