package l2

// This file is the part of Client.DeleteTags that reaches the caches that are not open here.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// anyCache stands for a cache's name while the directory, which lists the caches, cannot be read.
const anyCache = ""

// A WriteRunner calls write, which is a write to the named cache, and returns its error.
type WriteRunner func(cache string, write func(context.Context, *Write) error) error

func (c *conn) DeleteTagsElsewhere(ctx context.Context, removal *Removal, reached map[string]bool, run WriteRunner) error {
	moreUntil, err := c.deleteTagsInListed(ctx, removal, reached, run)
	if moreUntil.IsZero() {
		return err
	}

	// The directory is new, so a Strict instance that is not yet in it may be serving these tags.
	// If the wait is cut short, such an instance clears its cache when it lists it.
	select {
	case <-time.After(time.Until(moreUntil)):
	case <-ctx.Done():
		return cmp.Or(err, context.Cause(ctx))
	case <-c.Tasks.Ctx.Done():
		return cmp.Or(err, context.Cause(c.Tasks.Ctx))
	}
	_, laterErr := c.deleteTagsInListed(ctx, removal, reached, run)
	return cmp.Or(err, laterErr)
}

// deleteTagsInListed is one pass of DeleteTagsElsewhere over the directory. If the directory is
// new, it returns the time until which more caches may be listed.
func (c *conn) deleteTagsInListed(ctx context.Context, removal *Removal, reached map[string]bool, run WriteRunner) (time.Time, error) {
	listed, listErr := c.directory.Tagged(ctx)
	names := slices.DeleteFunc(listed.Names, func(name string) bool { return reached[name] })
	for _, name := range names {
		reached[name] = true
	}
	err := c.writeToEach(names, func(r *redisL2) error {
		return run(r.Name, func(ctx context.Context, w *Write) error {
			removal.ApplyTo(r, w)
			return r.EndWrite(ctx, w)
		})
	})
	if listErr == nil {
		return listed.MoreUntil, err
	}

	c.pending.add(anyCache, removal.targets())
	c.startRetries(anyCache, c.retryTags, func(err error) { c.OnError(anyCache, err) })
	return time.Time{}, run(anyCache, func(_ context.Context, w *Write) error {
		w.Err = fmt.Errorf("finding the caches that have tags: %w", listErr)
		return w.Err
	})
}

// retryTags tries once to read the directory, and then deletes the pending tags in each cache. What
// fails then is pending for that cache alone, so one shard's outage repeats no write on the others.
func (c *conn) retryTags(t targets) error {
	began := c.pending.now()
	listed, err := c.directory.Tagged(c.Tasks.Ctx)
	if err != nil {
		return err
	}
	_ = c.writeToEach(listed.Names, func(r *redisL2) error {
		w := new(Write)
		r.remove(w, t)
		if w.Err != nil {
			r.startRetries()
		}
		return nil
	})
	c.pending.resolve(anyCache, t, began)
	return nil
}

// inheritPendingTags is for a cache that has just been opened. Tag deletes that still wait for the
// directory become pending for this cache too, so that it does not trust L2 until they are done.
func (r *redisL2) inheritPendingTags() {
	p := &r.conn.pending
	p.mu.Lock()
	waiting, found := p.byCache[anyCache]
	t := waiting.targets()
	p.mu.Unlock()
	if found && r.Tagged {
		p.add(r.Name, t)
		r.startRetries()
	}
}
