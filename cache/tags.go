package cache

import (
	"cmp"
	"context"
	"maps"
	"sync"

	"github.com/corral/corral/internal/l2"
)

// DeleteTags is [Cache.DeleteTags] in every cache under the Client's Prefix that has Options.Tags,
// whether or not this process has opened it. So one tag can cover a user by id, by email and in
// lists.
//
// It finds the caches in a directory in Redis, which costs one more round trip. If that directory
// is new, or Redis has lost it, one call runs a SCAN. Calls made within 2.5s of its creation also
// wait for Strict instances to list their caches again, if there are any, or if the endpoint cannot
// show that there are none. ctx bounds that wait, as it does any other for Strict instances.
func (c *Client) DeleteTags(ctx context.Context, tags ...string) error {
	if c.tasks.Stopped() {
		return ErrClosed
	}
	if transactionOf(ctx).noteTags(c, tags) {
		return nil
	}
	return c.deleteTags(ctx, &l2.Removal{Tags: tags}, nil)
}

// deleteTags carries out r in every cache that has tags. Any removal that noted has for one of
// those becomes part of the same write, and is taken out of noted.
func (c *Client) deleteTags(ctx context.Context, r *l2.Removal, noted map[member]*l2.Removal) error {
	if !c.tasks.Enter() {
		return ErrClosed
	}
	defer c.tasks.Leave()

	open := c.taggedMembers()
	var elsewhereErr error
	var elsewhere sync.WaitGroup
	if r.All || r.Len() > 0 {
		elsewhere.Go(func() { elsewhereErr = c.deleteTagsElsewhere(ctx, r, open) })
	}
	openErr := removeFromEach(ctx, open, r, noted)
	elsewhere.Wait()

	// A cache that was opened here meanwhile would otherwise learn of the write as late as
	// other instances do.
	late := c.taggedMembers()
	maps.DeleteFunc(late, func(name string, cache member) bool { return open[name] == cache })
	lateErr := removeFromEach(ctx, late, r, noted)

	return cmp.Or(openErr, elsewhereErr, lateErr)
}

// taggedMembers returns the Client's caches that have tags, by name.
func (c *Client) taggedMembers() map[string]member {
	c.mu.RLock()
	defer c.mu.RUnlock()
	tagged := maps.Clone(c.caches)
	maps.DeleteFunc(tagged, func(_ string, cache member) bool { return !cache.hasTags() })
	return tagged
}

// removeFromEach writes to all of caches at once, so that their commands share pipelines.
func removeFromEach(ctx context.Context, caches map[string]member, r *l2.Removal, noted map[member]*l2.Removal) error {
	errs := make(chan error, len(caches))
	var writes sync.WaitGroup
	for _, cache := range caches {
		removal := r
		if own := noted[cache]; own != nil {
			delete(noted, cache)
			own.Add(r, maxNoted)
			own.Compact(maxNoted)
			removal = own
		}
		writes.Go(func() {
			if err := cache.remove(ctx, removal); err != nil {
				errs <- err
			}
		})
	}
	writes.Wait()
	close(errs)
	return <-errs
}

// deleteTagsElsewhere carries out r in the caches with tags that are not among open.
func (c *Client) deleteTagsElsewhere(ctx context.Context, r *l2.Removal, open map[string]member) error {
	skip := make(map[string]bool, len(open))
	for name := range open {
		skip[name] = true
	}
	betweenHooks := func(cache string, write func(context.Context, *l2.Write) error) error {
		ctx, done := c.onWrite(ctx, cache, r, false)
		w := new(l2.Write)
		err := write(ctx, w)
		if w.Err != nil {
			err = unavailable(err)
		}
		done(err)
		return err
	}
	return c.conn.DeleteTagsElsewhere(ctx, l2.TagDelete{Removal: r, Skip: skip, Run: betweenHooks})
}

// onBackgroundError reports Redis's refusal of a retry for a cache that need not be open here.
func (c *Client) onBackgroundError(cache string, err error) {
	n := notices{client: c, cache: cache}
	n.redis(err)
}
