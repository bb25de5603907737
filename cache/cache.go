package cache

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/cache/internal/adaptive"
	"github.com/corral/corral/cache/internal/limiter"
	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/notfound"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/value/deepcopy"
	"github.com/corral/corral/internal/value/roundtrip"
	"github.com/corral/corral/internal/value/typeinfo"
)

var validName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,128}$`)

// A Cache holds values of type V by keys of type K, in this instance's memory (L1) and in Redis
// (L2). Caches with the same name and prefix, on any instances, are one cache. It is safe for
// concurrent use.
type Cache[K comparable, V any] struct {
	accessor[cacheaccess.KeyedCache[K]]

	client   *Client
	name     string
	opts     Options[K, V]
	notFound *notfound.Error

	tasks     *syncx.Group // tasks counts the misses and writes that Close must wait for.
	closeOnce func() <-chan struct{}
	closeErr  atomic.Pointer[error]

	keys      keytext.Encoder[K]
	namespace store.Namespace
	codec     *roundtrip.CheckedCodec
	tagging   l2.Tagging
	copier    *deepcopy.Copier[V] // copier is nil if callers share a value, or get Options.Clone's.

	l1       localCache[V]
	view     *l2.View
	flights  *singleflight.Table[*flight[K, V]]
	limiter  *limiter.Limiter
	adaptive *adaptive.Limit
	l2       l2.L2

	missPool sync.Pool
	auditor  auditor
	counts   counters
	warnings warnings
}

// New returns the cache called name, which is up to 128 letters, digits, '.', '_' and '-'. A Client
// has one cache of each name, until that cache is closed.
func New[K comparable, V any](client *Client, name string, opts Options[K, V]) (*Cache[K, V], error) {
	name = strings.Clone(name) // A tenant's name, for one, may point into a request's buffer.
	c, err := configure(client, name, opts)
	if err != nil {
		return nil, fmt.Errorf("corral/cache: cache %q: %w", name, err)
	}
	if err := client.register(name, c.start); err != nil {
		return nil, err
	}
	return c, nil
}

// configure checks the options and builds a Cache, but starts nothing.
func configure[K comparable, V any](client *Client, name string, opts Options[K, V]) (*Cache[K, V], error) {
	if client == nil {
		return nil, errors.New("the Client is nil")
	}
	if !validName.MatchString(name) {
		return nil, errors.New("a name is 1 to 128 letters, digits, '.', '_' and '-'")
	}
	if err := opts.check(); err != nil {
		return nil, err
	}
	keys, err := keytext.New(opts.KeyFunc)
	if err != nil {
		return nil, fmt.Errorf("%w: set KeyFunc", err)
	}
	opts.fillDefaults()
	warn := client.opts.Logger.With("cache", name).Warn
	checked, err := roundtrip.New(opts.Codec, name, reflect.TypeFor[V](), opts.MaxValueBytes, warn)
	if err != nil {
		return nil, fmt.Errorf("%w: change the type, or use another Codec", err)
	}

	c := &Cache[K, V]{
		client:    client,
		name:      name,
		opts:      opts,
		notFound:  notfound.New(opts.NotFound),
		keys:      keys,
		namespace: store.NamespaceOf(client.opts.Prefix, name),
		codec:     checked,
		tagging:   l2.Tagging{Tagged: opts.Tags != nil, TextKeys: keytext.HasString(reflect.TypeFor[K]())},
		view:      &l2.View{MaxLag: opts.MaxLag, Strict: opts.Strict},
		limiter:   limiter.New(opts.MaxLoads),
		auditor:   auditor{keys: make(map[keyid.ID]bool)},
		counts:    counters{localHits: syncx.NewCounter()},
		warnings:  warnings{client: client, cache: name},
	}
	c.accessor = cacheaccess.NewAccessor(c.internals)
	if !opts.Shared && opts.Clone == nil {
		c.copier = deepcopy.For[V]()
	}
	c.openL1()
	c.flights = singleflight.NewTable[*flight[K, V]](c.l1.Cache)
	c.view.Tombstones.OnlyForms = !c.tagging.Tagged
	return c, nil
}

// fingerprints hashes everything that decides whether two instances read an entry's bytes alike.
// That includes whether there are Tags, since an entry made without them would escape DeleteTags.
func (c *Cache[K, V]) fingerprints() store.Fingerprints {
	value := reflect.TypeFor[V]()
	options := fmt.Sprintf("%q %q %t", typeinfo.CodecName(c.opts.Codec), c.opts.Version, c.opts.Tags != nil)
	format1 := fmt.Sprintf("%q %s", typeinfo.Fingerprint(value), options)
	format2 := fmt.Sprintf("%q %s %q %q", typeinfo.DeepFingerprint(value), options, c.codec.Schema(), keytext.Shape[K]())
	return store.Fingerprints{Format1: xxhash.Sum64String(format1), Format2: xxhash.Sum64String(format2)}
}

func (c *Cache[K, V]) start() anyCache {
	longestTTL := min(c.opts.TTL, monotime.Longest)
	if c.opts.TTLFunc != nil {
		longestTTL = monotime.Longest // TTLFunc may depend on the time, so it bounds no stored entry.
	}
	c.tasks = syncx.NewGroupUnder(c.client.tasks.Ctx)
	c.closeOnce = sync.OnceValue(c.startClosing)
	c.adaptive = adaptive.New(adaptive.Config{
		Ceiling: c.opts.MaxLoads,
		Limiter: c.limiter,
		Fleet:   cacheFleet{c.client, c.name},
		Tasks:   c.tasks,
		Logger:  c.client.opts.Logger.With("cache", c.name),
	})
	c.l2 = c.client.conn.Open(l2.Config{
		Name:          c.name,
		View:          c.view,
		Local:         c.flights,
		Fingerprints:  c.fingerprints(),
		KeyFormat:     keytext.Format[K](c.opts.KeyFunc != nil),
		Tagging:       c.tagging,
		LockLease:     c.opts.LockLease,
		LoadTimeout:   c.opts.LoadTimeout,
		Grace:         c.l1.grace,
		ReplicaLag:    c.opts.ReplicaLag,
		TTL:           longestTTL,
		NotFoundTTL:   min(max(c.opts.NotFoundTTL, 0), monotime.Longest),
		MaxFleetLoads: c.opts.MaxFleetLoads,
		Limiter:       c.limiter,
		OnError:       c.warnings.redis,
		OnBadEntry:    c.warnings.badEntry,
	})
	return c
}

// Close cancels the cache's loads, and frees its memory and its name. Later calls return ErrClosed.
// Its entries stay in Redis, and the Client goes on retrying its failed writes. A hook may call
// Close. Its errors are those of [Client.Close].
func (c *Cache[K, V]) Close() error {
	err := c.client.awaitClosed(c.close())
	return joinErrors(err, c.closeError())
}

func (c *Cache[K, V]) startClosing() <-chan struct{} {
	c.tasks.Stop(ErrClosed)
	c.flights.Close() // With L1 empty, every later read misses and finds the cache closed.
	c.view.History.Close()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		c.tasks.Wait() // A miss that polled the log after l2.Close would take a Strict lease again.
		c.l2.Close()
		c.client.unregister(c.name)
	}()
	return closed
}

// closeError reports a load lock that could not be released while the cache was closing.
func (c *Cache[K, V]) closeError() error {
	if err := c.closeErr.Load(); err != nil {
		return *err
	}
	return nil
}

func (c *Cache[K, V]) close() <-chan struct{}         { return c.closeOnce() }
func (c *Cache[K, V]) closing() bool                  { return c.tasks.Stopped() }
func (c *Cache[K, V]) lifetime() context.Context      { return c.tasks.Ctx }
func (c *Cache[K, V]) adaptiveLimit() *adaptive.Limit { return c.adaptive }
func (c *Cache[K, V]) hasTags() bool                  { return c.opts.Tags != nil }

// keyOf returns key's text, its ID and its names in Redis.
func (c *Cache[K, V]) keyOf(key K) (store.Key, error) {
	var buf [keyBuffer]byte
	text, err := c.textOf(buf[:0], key)
	if err != nil {
		return store.Key{}, err
	}
	return c.keyOfText(text)
}

// textOf returns key's text, which may be built in buf. It fails only if KeyFunc panics.
func (c *Cache[K, V]) textOf(buf []byte, key K) (string, error) {
	text, err := c.keys.Text(buf, key)
	if err != nil {
		return "", fmt.Errorf("corral/cache: cache %q: KeyFunc: %w", c.name, err)
	}
	return text, nil
}

func (c *Cache[K, V]) keyOfText(text string) (store.Key, error) {
	if len(text) > c.opts.MaxKeyBytes {
		return store.Key{}, fmt.Errorf("corral/cache: cache %q: a key of %d bytes is over MaxKeyBytes, %d",
			c.name, len(text), c.opts.MaxKeyBytes)
	}
	return c.namespace.Key(text), nil
}
