package cache

import (
	"cmp"
	"context"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
)

// Delete removes keys from every instance, and keeps loads that are under way from
// storing what they have read. Call it after the database write has committed.
//
// Like every write, it does its work even if ctx has ended: ctx bounds only the
// wait for Strict instances. If it returns ErrUnavailable, the Client goes on
// trying in the background. Under [InTransaction] it waits for the end of that.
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
	return cmp.Or(c.removeOrNote(ctx, &l2.Removal{Keys: refs}), badKey)
}

// DeleteTags removes the values that carry any of tags, in constant time per tag.
// After tens of thousands of tag deletes it may drop older, unrelated entries too.
// Cached absence has no tags.
func (c *Cache[K, V]) DeleteTags(ctx context.Context, tags ...string) error {
	return c.removeOrNote(ctx, &l2.Removal{Tags: tags})
}

// Clear removes every entry, in constant time. Their memory in Redis is freed as
// they expire.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	return c.removeOrNote(ctx, &l2.Removal{All: true})
}

// removeOrNote leaves r to the end of ctx's transaction, if it has one.
func (c *Cache[K, V]) removeOrNote(ctx context.Context, r *l2.Removal) error {
	if c.closing() {
		return ErrClosed
	}
	return removeOrNote(ctx, c, r)
}

func removeOrNote(ctx context.Context, c member, r *l2.Removal) error {
	if transactionOf(ctx).note(c, r) {
		return nil
	}
	return c.remove(ctx, r)
}

// remove works for as long as the Client is open, since a transaction can outlast its caches.
func (c *Cache[K, V]) remove(ctx context.Context, r *l2.Removal) error {
	if c.closing() {
		if namesake := c.client.member(c.name); namesake != nil && !namesake.closing() {
			return namesake.remove(ctx, r)
		}
	}
	return c.write(ctx, c.client.tasks, r, false, func(w *l2.Write) { r.ApplyTo(c.l2, w) })
}

// write has do remove some things, or replace them for a Set, between its hooks.
func (c *Cache[K, V]) write(ctx context.Context, work *syncx.Group, what *l2.Removal, set bool, do func(*l2.Write)) (err error) {
	if !work.Enter() {
		return ErrClosed
	}
	defer work.Leave()
	ctx, done := c.client.onWrite(ctx, c.name, what, set)
	defer func() { done(err) }()
	w := new(l2.Write)
	do(w)
	err = c.l2.EndWrite(ctx, w)
	if w.Err != nil {
		return unavailable(err)
	}
	return err
}
