package cache

import (
	"context"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2"
)

// Bypass returns a context whose reads go straight to their loader. They neither use nor fill the
// cache, and share no load. The loader runs on the caller's goroutine, with the caller's deadline,
// and MaxLoads and LoadTimeout do not apply. Get and GetMany find nothing. Writes work as usual.
func Bypass(ctx context.Context) context.Context { return callctx.Bypass(ctx) }

// bypass answers reads from the loader alone.
func (cl *call[K, V]) bypass(ctx context.Context, reads []read[K, V]) error {
	c, n := cl.cache, uint64(len(reads))
	if cl.prefetch {
		return nil
	}
	c.counts.misses.Add(n)
	if !cl.loads() {
		return nil
	}
	c.counts.loads.Add(n)
	keys := make([]K, n)
	for i := range reads {
		keys[i] = reads[i].key
	}
	if c.opts.KeyFunc != nil && n == 1 {
		ctx = context.WithValue(ctx, keytext.LoadingKey{}, keytext.Loading[K]{Key: keys[0], KeyFunc: &c.opts.KeyFunc})
	}
	ctx = callctx.WithLoad(ctx, nil) // SetTTL and Previous must not reach an outer load.

	ctx, done := c.client.onLoad(ctx, LoadInfo{Cache: c.name, Keys: len(keys)})
	isInput := len(recordersOf(ctx)) > 0
	err := func() (err error) {
		defer safecall.Recover(&err)
		return c.callLoader(ctx, cl.loader, keys, func(i int, v V, found bool) {
			e := &entry[V]{absent: !found, loadBegan: cl.began}
			c.setUncached(e, v)
			if isInput { // A write to a tag of the value must invalidate what is built from it.
				c.setAllTags(e, keys[i], reads[i].storeKey.Text)
			}
			reads[i].entry = e
		})
	}()
	done(err)
	if err != nil {
		c.counts.loadErrors.Add(n)
	}
	return err
}

// setAllTags gives an entry that is not cached the tags that it would have if it were.
func (c *Cache[K, V]) setAllTags(e *entry[V], key K, text string) {
	if c.opts.Tags != nil && !e.absent && !e.uncopyable {
		e.tags = l2.StoredTags(c.opts.Tags(key, e.value))
	}
	e.tags = c.tagging.Implied(text, e.tags)
	c.addAbsenceTag(e)
}
