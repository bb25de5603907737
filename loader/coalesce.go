package loader

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/notfound"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/value/deepcopy"
)

// CoalesceOptions configure Coalesce. A field that is zero or negative takes its default.
type CoalesceOptions struct {
	// MaxBatch is the most keys in one query. A full batch is sent at once. Default 100.
	MaxBatch int
	// Window is how long the first key of a batch waits for others. Default 1ms.
	Window time.Duration
	// Timeout bounds one query. Default 30s.
	Timeout time.Duration
}

// Coalesce returns a Func whose concurrent calls become one call of load. A key that load leaves
// out gives ErrNotFound. Under a cache with a KeyFunc, load may return a value under any key that
// has the same text.
//
// load's context has the values of the batch's first caller, and ends when all of the batch's
// callers have left, or after the Timeout. A caller's cancellation ends only its own wait. An error
// or a panic in load is an error for each caller of the batch, and never means absence. Callers of
// one key each get their own copy of its value. A call under cache.Bypass or cache.InTransaction
// makes a query of its own.
//
// For load, cache.RecentlyWritten is true if it is for any caller. If load reads caches, the value
// of each caller depends on all that it reads.
func Coalesce[K comparable, V any](load BatchFunc[K, V], opts CoalesceOptions) Func[K, V] {
	opts.MaxBatch = cmp.Or(max(opts.MaxBatch, 0), 100)
	opts.Window = cmp.Or(max(opts.Window, 0), time.Millisecond)
	opts.Timeout = cmp.Or(max(opts.Timeout, 0), 30*time.Second)
	c := &coalescer[K, V]{load: load, opts: opts}
	return c.get
}

type coalescer[K comparable, V any] struct {
	load BatchFunc[K, V]
	opts CoalesceOptions

	mu   sync.Mutex
	open *batch[K, V] // New callers join the open batch. Its query has not been sent.
}

// A batch is the set of calls that share one query.
type batch[K comparable, V any] struct {
	cancel context.CancelFunc
	full   chan struct{}

	// The coalescer's mutex guards these fields.
	keys     map[K]int // keys counts the callers that have asked for each key.
	callers  int
	contexts callctx.Callers // contexts has the context of each caller that has ever joined.

	// The results may be read once done is closed.
	done     chan struct{}
	values   *keytext.Results[K, V]
	err      error
	settings callctx.Load // settings stands for the Loads of all callers, and collects a TTL.
}

func (c *coalescer[K, V]) get(ctx context.Context, key K) (v V, err error) {
	if err := ctx.Err(); err != nil {
		return v, err
	}
	if callctx.Bypasses(ctx) {
		return c.getUnbatched(ctx, key)
	}
	key, _ = deepcopy.With(deepcopy.Strings, key) // The batch goes on if this caller leaves.
	b := c.join(ctx, key)
	select {
	case <-b.done:
	case <-ctx.Done():
		c.leave(b)
		return v, ctx.Err()
	}
	if b.err != nil {
		return v, b.err
	}
	callctx.LoadOf(ctx).SetTTL(b.settings.TTL())
	v, err = find(ctx, b.values, key)
	if b.keys[key] > 1 {
		v, _ = deepcopy.With(deepcopy.Detached, v)
	}
	return v, err
}

// getUnbatched queries for one caller, whose context may carry a transaction.
func (c *coalescer[K, V]) getUnbatched(ctx context.Context, key K) (v V, err error) {
	defer safecall.Recover(&err)
	ctx, cancel := context.WithTimeout(ctx, c.opts.Timeout)
	defer cancel()
	values, err := c.query(ctx, []K{key})
	if err != nil {
		return v, err
	}
	return find(ctx, values, key)
}

// query calls load, and wraps its error so that it cannot be mistaken for ErrNotFound.
func (c *coalescer[K, V]) query(ctx context.Context, keys []K) (*keytext.Results[K, V], error) {
	values, err := c.load(ctx, keys)
	if err != nil {
		return nil, notfound.New(nil).OfBatch(err)
	}
	return keytext.NewResults(values), nil
}

func find[K comparable, V any](ctx context.Context, values *keytext.Results[K, V], key K) (V, error) {
	v, ok := values.Find(key, keytext.FuncFor(ctx, key))
	if !ok {
		return v, ErrNotFound
	}
	return v, nil
}

// join adds a caller to the open batch, and opens one if there is none.
func (c *coalescer[K, V]) join(ctx context.Context, key K) *batch[K, V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.open
	if b == nil {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		b = &batch[K, V]{cancel: cancel, full: make(chan struct{}), keys: make(map[K]int), done: make(chan struct{})}
		c.open = b
		go c.run(ctx, b)
	}
	b.keys[key]++
	b.callers++
	b.contexts = append(b.contexts, ctx)
	if load := callctx.LoadOf(ctx); load != nil && load.RecentlyWritten {
		b.settings.RecentlyWritten = true
	}
	if len(b.keys) >= c.opts.MaxBatch {
		c.open = nil
		close(b.full)
	}
	return b
}

// leave removes a caller that has stopped waiting. The last to leave cancels the batch.
func (c *coalescer[K, V]) leave(b *batch[K, V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b.callers--
	if b.callers == 0 {
		c.closeLocked(b)
		b.cancel()
	}
}

func (c *coalescer[K, V]) closeLocked(b *batch[K, V]) {
	if c.open == b {
		c.open = nil
	}
}

// run waits until b is full or its window has passed, and then sends b's query.
func (c *coalescer[K, V]) run(ctx context.Context, b *batch[K, V]) {
	defer close(b.done)
	defer b.cancel()
	select {
	case <-b.full:
	case <-time.After(c.opts.Window):
	case <-ctx.Done():
		return
	}

	// Close the batch before sending its query, because a later caller may come after a write that
	// the query does not see.
	c.mu.Lock()
	c.closeLocked(b)
	c.mu.Unlock()

	ctx = context.WithValue(callctx.WithLoad(ctx, &b.settings), callctx.RecorderKey{}, b.contexts)
	ctx, cancel := context.WithTimeout(ctx, c.opts.Timeout)
	defer cancel()
	b.values, b.err = safecall.Run(ctx, func(ctx context.Context) (*keytext.Results[K, V], error) {
		return c.query(ctx, slices.Collect(maps.Keys(b.keys)))
	})
}
