package l2

// This file is the part of Client.DeleteTags that reaches caches which are not open in this
// process.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// AnyCache stands for a cache's name while the directory, which lists the caches, cannot be read.
const AnyCache = ""

// A TagDelete removes tags from the caches in the directory.
type TagDelete struct {
	// Removal has the tags, or has All set if there were too many to list.
	Removal *Removal
	// Skip names the caches that the caller writes to itself.
	Skip map[string]bool
	// Run is called once for each other cache, concurrently. It must call write, which returns the
	// error of EndWrite. If the directory cannot be read, Run is also called for AnyCache.
	Run func(cache string, write func(context.Context, *Write) error) error
}

func (c *conn) DeleteTagsElsewhere(ctx context.Context, d TagDelete) error {
	reached := make(map[string]bool)
	moreUntil, err := c.deleteTagsInListed(ctx, d, reached)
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
	_, laterErr := c.deleteTagsInListed(ctx, d, reached)
	return cmp.Or(err, laterErr)
}

// deleteTagsInListed carries out d in the listed caches that are not in reached, and adds them to
// it. If the directory is new, it returns the time until which more caches may be listed.
func (c *conn) deleteTagsInListed(ctx context.Context, d TagDelete, reached map[string]bool) (time.Time, error) {
	listed, listErr := c.directory.Tagged(ctx)
	names := slices.DeleteFunc(listed.Names, func(name string) bool { return d.Skip[name] || reached[name] })
	for _, name := range names {
		reached[name] = true
	}
	err := c.writeToEach(names, func(r *redisL2) error {
		return d.Run(r.Name, func(ctx context.Context, w *Write) error {
			d.Removal.ApplyTo(r, w)
			return r.EndWrite(ctx, w)
		})
	})
	if listErr == nil {
		return listed.MoreUntil, err
	}

	c.retryInAnyCache(d.Removal)
	return time.Time{}, d.Run(AnyCache, func(_ context.Context, w *Write) error {
		w.Err = fmt.Errorf("finding the caches that have tags: %w", listErr)
		return w.Err
	})
}

// retryInAnyCache keeps a removal pending until the directory can be read.
func (c *conn) retryInAnyCache(removal *Removal) {
	if removal.All {
		c.pendingTags.addAll()
	}
	c.pendingTags.addTags(removal.tagIDs())
	c.startRetries(c.pendingTags, c.retryTags, func(err error) { c.OnError(AnyCache, err) })
}

// retryTags tries once to read the directory, and then deletes the pending tags in each cache. What
// fails then is pending for that cache alone, so one shard's outage repeats no write on the others.
func (c *conn) retryTags() (more bool, err error) {
	began := c.pendingTags.now()
	all, _, tags, more := c.nextRetry(c.pendingTags)
	if !more {
		return false, nil
	}
	listed, err := c.directory.Tagged(c.Tasks.Ctx)
	if err != nil {
		return true, err
	}
	_ = c.writeToEach(listed.Names, func(r *redisL2) error {
		w := new(Write)
		if all {
			r.Clear(w)
		} else {
			r.DeleteTags(w, tags)
		}
		if w.Err != nil {
			r.startRetries()
		}
		return nil
	})
	if all {
		c.pendingTags.allDelivered(began)
	} else {
		c.pendingTags.tagsDelivered(tags, began)
	}
	return true, nil
}

// inheritPendingTags is for a cache that has just been opened. Tag deletes that still wait for the
// directory become pending for this cache too, so that it does not trust L2 until they are done.
func (r *redisL2) inheritPendingTags() {
	from := r.conn.pendingTags
	if !r.Tagged || from.count.Load() == 0 {
		return
	}
	from.mu.Lock()
	all, _, tags := from.contentsLocked()
	from.mu.Unlock()
	if all {
		r.pending.addAll()
	}
	r.pending.addTags(tags)
	r.startRetries()
}
