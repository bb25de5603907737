package l2

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/internal/keys/keyid"
)

// AnyCache stands for a cache's name while the directory has yet to say which caches there are.
const AnyCache = ""

// A TagDelete removes tags from the caches in the directory.
type TagDelete struct {
	// Removal has the tags, or is All if there were too many to list.
	Removal *Removal
	// Skip has the caches that the caller writes to itself.
	Skip map[string]bool
	// Run is called once for each other cache, concurrently. It must call write, which returns what
	// EndWrite does. If the directory cannot be read, Run is also called for AnyCache.
	Run func(cache string, write func(context.Context, *Write) error) error
}

func (none) DeleteTagsElsewhere(context.Context, TagDelete) error { return nil }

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

// deleteTagsInListed carries d out in the caches that are listed now and have not been reached, and
// adds those to reached. It returns the directory's MoreUntil.
func (c *conn) deleteTagsInListed(ctx context.Context, d TagDelete, reached map[string]bool) (time.Time, error) {
	listed, listErr := c.directory.Tagged(ctx)
	names := slices.DeleteFunc(listed.Names, func(name string) bool { return d.Skip[name] || reached[name] })
	for _, name := range names {
		reached[name] = true
	}

	errs := make([]error, len(names))
	c.inEach(names, func(i int, r *redisL2) {
		errs[i] = d.Run(r.Name, func(ctx context.Context, w *Write) error {
			d.Removal.ApplyTo(r, w)
			return r.EndWrite(ctx, w)
		})
	})
	if listErr == nil {
		return listed.MoreUntil, cmp.Or(errs...)
	}

	c.keepPendingForAnyCache(d.Removal)
	return time.Time{}, d.Run(AnyCache, func(_ context.Context, w *Write) error {
		w.Err = fmt.Errorf("finding the caches that have tags: %w", listErr)
		return w.Err
	})
}

// keepPendingForAnyCache has a removal retried until the directory can be read.
func (c *conn) keepPendingForAnyCache(removal *Removal) {
	if removal.All {
		c.pendingTags.addAll()
	}
	ids := make([]keyid.ID, len(removal.Tags))
	for i, tag := range removal.Tags {
		ids[i] = keyid.Of(tag)
	}
	c.pendingTags.addTags(ids)
	c.startRedelivery(c.pendingTags, c.redeliverTags, func(err error) { c.OnError(AnyCache, err) })
}

// redeliverTags makes one try at reading the directory. From then on, what fails is pending for
// its own cache, so that one shard's outage does not repeat the write in all the others.
func (c *conn) redeliverTags() (more bool, err error) {
	before := c.pendingTags.now()
	all, _, tags, more := c.nextRedelivery(c.pendingTags)
	if !more {
		return false, nil
	}
	listed, err := c.directory.Tagged(c.Tasks.Ctx)
	if err != nil {
		return true, err
	}
	c.inEach(listed.Names, func(_ int, r *redisL2) {
		w := new(Write)
		if all {
			r.Clear(w)
		} else {
			r.DeleteTags(w, tags)
		}
		if w.Err != nil {
			r.startRedelivery()
		}
	})
	if all {
		c.pendingTags.allDelivered(before)
	} else {
		c.pendingTags.tagsDelivered(tags, before)
	}
	return true, nil
}

// inheritPendingTags makes the tag deletes that are pending for any cache pending for this one,
// which has just been opened. It then does not trust L2 until they are delivered.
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
	r.startRedelivery()
}
