package loader

import (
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

// CoalesceOptions configure Coalesce. Zero or less is the default of each.
type CoalesceOptions struct {
	// MaxBatch is the most keys in one query; a full batch goes at once. Default 100.
	MaxBatch int
	// Window is how long the first key of a batch waits for others. Default 1ms.
	Window time.Duration
	// Timeout bounds one query. Default 30s.
	Timeout time.Duration
}

// Coalesce returns a Func whose concurrent calls become one call of load. A key
// that load leaves out gives ErrNotFound. Under a cache with a KeyFunc, load may file
// a value under any key that has the same text.
//
// load's context has the values of the batch's first caller, and ends when all its
// callers have left, or after the Timeout. A caller's cancellation ends its own wait
// only. An error or a panic in load is an error for each caller of the batch, and never means
// absence. Callers of one key each get their own copy of its value. A call under cache.Bypass or
// cache.InTransaction makes a query of its own.
func Coalesce[K comparable, V any](load BatchFunc[K, V], opts CoalesceOptions) Func[K, V] {
	c := &coalescer[K, V]{load: load, opts: CoalesceOptions{
		MaxBatch: positiveOr(opts.MaxBatch, 100),
		Window:   positiveOr(opts.Window, time.Millisecond),
		Timeout:  positiveOr(opts.Timeout, 30*time.Second),
	}}
	return c.get
}

func positiveOr[T int | time.Duration](v, fallback T) T {
	if v > 0 {
		return v
	}
	return fallback
}

type coalescer[K comparable, V any] struct {
	load BatchFunc[K, V]
	opts CoalesceOptions

	mu   sync.Mutex
	open *batch[K, V] // takes callers; its query has not been sent
}

type batch[K comparable, V any] struct {
	cancel context.CancelFunc
	full   chan struct{}

	// Under the coalescer's mutex.
	keys    map[K]int // It counts the callers that have asked for each.
	callers int

	// To be read once done is closed.
	done   chan struct{}
	values *keytext.Results[K, V]
	err    error
	told   callctx.Load // for every caller's load, not the first one's alone
}

func (c *coalescer[K, V]) get(ctx context.Context, key K) (v V, err error) {
	if err := ctx.Err(); err != nil {
		return v, err
	}
	if callctx.Bypasses(ctx) {
		return c.alone(ctx, key)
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
	callctx.LoadOf(ctx).SetTTL(b.told.TTL())
	v, err = find(ctx, b.values, key)
	if b.keys[key] > 1 {
		v, _ = deepcopy.With(deepcopy.Detached, v)
	}
	return v, err
}

// alone is for a caller whose context may have a transaction.
func (c *coalescer[K, V]) alone(ctx context.Context, key K) (v V, err error) {
	defer safecall.Recover(&err)
	ctx, cancel := context.WithTimeout(ctx, c.opts.Timeout)
	defer cancel()
	values, err := c.query(ctx, []K{key})
	if err != nil {
		return v, err
	}
	return find(ctx, keytext.NewResults(values), key)
}

// query calls load, and keeps its error from passing for the absence of a key.
func (c *coalescer[K, V]) query(ctx context.Context, keys []K) (map[K]V, error) {
	values, err := c.load(ctx, keys)
	if err != nil {
		return nil, notfound.New(nil).OfBatch(err)
	}
	return values, nil
}

func find[K comparable, V any](ctx context.Context, values *keytext.Results[K, V], key K) (V, error) {
	v, ok := values.Find(key, keytext.FuncFor(ctx, key))
	if !ok {
		return v, ErrNotFound
	}
	return v, nil
}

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
	if len(b.keys) >= c.opts.MaxBatch {
		c.open = nil
		close(b.full)
	}
	return b
}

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

func (c *coalescer[K, V]) run(ctx context.Context, b *batch[K, V]) {
	defer close(b.done)
	defer b.cancel()
	select {
	case <-b.full:
	case <-time.After(c.opts.Window):
	case <-ctx.Done():
		return
	}
	// Closed before the query is sent: a later caller may come after a write that
	// the query does not see.
	c.mu.Lock()
	c.closeLocked(b)
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(callctx.WithLoad(ctx, &b.told), c.opts.Timeout)
	defer cancel()
	values, err := safecall.Run(ctx, func(ctx context.Context) (map[K]V, error) {
		return c.query(ctx, slices.Collect(maps.Keys(b.keys)))
	})
	b.values = keytext.NewResults(values)
	b.err = err
}
