package cache

import (
	"cmp"
	"context"
	"maps"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/internal/l2"
)

// DeleteTags is [Cache.DeleteTags] in every cache under the Client's Prefix that has Options.Tags,
// whether or not this process has opened it. So one tag can cover a user by id, by email and in
// lists.
//
// It finds the caches in a directory in Redis, which costs one more round trip. If that directory
// is new, or Redis has lost it, one call runs a SCAN to rebuild it. For the next 2.5s, calls also
// wait for Strict instances to list their caches again, unless Redis shows that there are no such
// instances. ctx bounds that wait, as it bounds every wait for Strict instances.
func (c *Client) DeleteTags(ctx context.Context, tags ...string) error {
	if c.tasks.Stopped() {
		return ErrClosed
	}
	r := &l2.Removal{Tags: tags}
	if transactionOf(ctx).deferRemoval(c, r) {
		return nil
	}
	return c.deleteTags(ctx, r, nil)
}

// deleteTags carries out r in every cache that has tags. deferred, which may be nil, holds a
// transaction's removals by cache. The removal of each open cache with tags is taken out of
// deferred and merged with r, so that the cache gets one write.
func (c *Client) deleteTags(ctx context.Context, r *l2.Removal, deferred deferredWrites) error {
	if !c.tasks.Enter() {
		return ErrClosed
	}
	defer c.tasks.Leave()

	// The caches that are open here, and those that are not, are written to at the same time.
	open := c.taggedCaches()
	var elsewhere errgroup.Group
	if r.All || r.Len() > 0 {
		elsewhere.Go(func() error { return c.deleteTagsElsewhere(ctx, r, open) })
	}
	openErr := removeFromEach(ctx, open, r, deferred)
	elsewhereErr := elsewhere.Wait()

	// A cache that was opened here meanwhile gets the write directly too. Otherwise it would learn
	// of the write as late as other instances do.
	late := c.taggedCaches()
	maps.DeleteFunc(late, func(name string, cache anyCache) bool { return open[name] == cache })
	lateErr := removeFromEach(ctx, late, r, deferred)

	return cmp.Or(openErr, elsewhereErr, lateErr)
}

// taggedCaches returns the Client's caches that have tags, by name.
func (c *Client) taggedCaches() map[string]anyCache {
	tagged := c.allCaches()
	maps.DeleteFunc(tagged, func(_ string, cache anyCache) bool { return !cache.hasTags() })
	return tagged
}

// removeFromEach writes to all of caches at once, so that their commands share pipelines.
func removeFromEach(ctx context.Context, caches map[string]anyCache, r *l2.Removal, deferred deferredWrites) error {
	var writes errgroup.Group
	for _, cache := range caches {
		removal := r
		if own := deferred[cache]; own != nil {
			delete(deferred, cache)
			own.Add(r, maxDeferred)
			own.Compact(maxDeferred)
			removal = own
		}
		writes.Go(func() error { return cache.remove(ctx, removal) })
	}
	return writes.Wait()
}

// deleteTagsElsewhere carries out r in the caches with tags that are not among open.
func (c *Client) deleteTagsElsewhere(ctx context.Context, r *l2.Removal, open map[string]anyCache) error {
	reached := make(map[string]bool, len(open))
	for name := range open {
		reached[name] = true
	}
	return c.conn.DeleteTagsElsewhere(ctx, r, reached, func(cache string, write func(context.Context, *l2.Write) error) error {
		return c.runWrite(ctx, cache, r, false, write)
	})
}
