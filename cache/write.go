package cache

// Every write goes through runWrite, at the end of this file, and on to internal/l2/write.go.

import (
	"cmp"
	"context"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
)

// Delete removes keys from every instance, and keeps loads that are under way from storing what
// they have read. Call it after the database write has committed.
//
// Like every write, it does its work even if ctx has ended: ctx bounds only the wait for Strict
// instances. If it returns ErrUnavailable, the Client goes on trying in the background.
//
// Under [InTransaction], call it before the commit. The keys are then removed at once, and again
// when the transaction ends. InTransaction returns any error from Redis.
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	storeKeys := make([]store.Key, 0, len(keys))
	var keyErr error
	for _, key := range keys {
		storeKey, err := c.keyOf(key)
		if err != nil { // A bad key has no entry, and must not keep the other keys cached.
			keyErr = cmp.Or(keyErr, err)
			continue
		}
		storeKeys = append(storeKeys, storeKey)
	}
	return cmp.Or(c.removeOrDefer(ctx, &l2.Removal{Keys: storeKeys}), keyErr)
}

// DeleteTags removes the values that carry any of tags, in constant time per tag. After tens of
// thousands of tag deletes it may drop older, unrelated entries too. Cached absence has no tags.
func (c *Cache[K, V]) DeleteTags(ctx context.Context, tags ...string) error {
	return c.removeOrDefer(ctx, &l2.Removal{Tags: tags})
}

// Clear removes every entry, in constant time. Their memory in Redis is freed as they expire.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	return c.removeOrDefer(ctx, &l2.Removal{All: true})
}

// removeOrDefer carries out r now, or leaves it to ctx's transaction if it has one.
func (c *Cache[K, V]) removeOrDefer(ctx context.Context, r *l2.Removal) error {
	if c.closing() {
		return ErrClosed
	}
	if transactionOf(ctx).deferRemoval(c, r) {
		return nil
	}
	return c.remove(ctx, r)
}

// remove carries out r. It works for as long as the Client is open, because a transaction can
// outlast its cache. If the cache has been opened again, the new one's L1 must see the removal.
func (c *Cache[K, V]) remove(ctx context.Context, r *l2.Removal) error {
	if c.closing() {
		if reopened := c.client.cacheNamed(c.name); reopened != nil && !reopened.closing() {
			return reopened.remove(ctx, r)
		}
	}
	return c.write(ctx, c.client.tasks, r, false, func(w *l2.Write) { r.ApplyTo(c.l2, w) })
}

// write runs do as one write, and then waits for Strict instances. Closing tasks waits for it.
func (c *Cache[K, V]) write(ctx context.Context, tasks *syncx.Group, what *l2.Removal, isSet bool, do func(*l2.Write)) error {
	if !tasks.Enter() {
		return ErrClosed
	}
	defer tasks.Leave()
	return c.client.runWrite(ctx, c.name, what, isSet, func(ctx context.Context, w *l2.Write) error {
		do(w)
		return c.l2.EndWrite(ctx, w)
	})
}

// runWrite calls write between the OnWrite hooks, to which cache, what and isSet describe it.
func (c *Client) runWrite(
	ctx context.Context, cache string, what *l2.Removal, isSet bool, write func(context.Context, *l2.Write) error,
) (err error) {
	if ctx != earlyContext {
		var done func(error)
		ctx, done = c.onWrite(ctx, cache, what, isSet)
		defer func() { done(err) }()
	}
	w := new(l2.Write)
	err = write(ctx, w)
	if w.Err != nil {
		return unavailable(err)
	}
	return err
}
