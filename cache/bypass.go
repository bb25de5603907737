package cache

import (
	"context"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/keys/keytext"
)

// Bypass returns a context whose reads call their loader, and use, fill and share nothing. The
// loader runs on the caller's goroutine, with its deadline, and outside MaxLoads and LoadTimeout.
// Get and GetMany find nothing. Writes are as ever.
func Bypass(ctx context.Context) context.Context { return callctx.Bypass(ctx) }

// bypass answers reads from the loader alone.
func (k *call[K, V]) bypass(ctx context.Context, reads []read[K, V]) error {
	c, n := k.cache, uint64(len(reads))
	if k.preview || n == 0 {
		return nil
	}
	c.counts.misses.Add(n)
	if !k.loads() {
		return nil
	}
	c.counts.loads.Add(n)
	keys := make([]K, n)
	for i := range reads {
		keys[i] = reads[i].key
	}
	if c.opts.KeyFunc != nil && n == 1 {
		ctx = context.WithValue(ctx, keytext.LoadingKey{}, keytext.Loading[K]{Key: keys[0], Text: &c.opts.KeyFunc})
	}
	ctx, done := c.client.onLoad(callctx.WithLoad(ctx, nil), LoadInfo{Cache: c.name, Keys: len(keys)})
	err := func() (err error) {
		defer safecall.Recover(&err)
		return c.callLoader(ctx, k.source, keys, func(i int, v V, found bool) {
			reads[i].entry = &entry[V]{absent: !found}
			c.entries.fillUncached(reads[i].entry, v)
		})
	}()
	done(err)
	if err != nil {
		c.counts.loadErrors.Add(n)
	}
	return err
}
