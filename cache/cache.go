package cache

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/cache/internal/limiter"
	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/notfound"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/value/deepcopy"
	"github.com/corral/corral/internal/value/roundtrip"
	"github.com/corral/corral/internal/value/typeinfo"
)

var validName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,128}$`)

// A Cache holds values of type V by keys of type K, in this instance's memory
// (L1) and in Redis (L2). Caches with one name and prefix, on any instances, are
// one cache. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	client *Client
	name   string
	opts   Options[K, V]
	absent *notfound.Error

	tasks  *syncx.Group           // its calls and their loads
	closed func() <-chan struct{} // starts to close it, once

	lockLeft atomic.Pointer[error] // It says why closing left a load lock held, if it did.

	keys      keytext.Encoder[K]
	namespace store.Namespace
	entries   entryMaker[K, V]
	copier    *deepcopy.Copier[V] // It is nil if callers get the entry's own value, or Options.Clone's.

	l1      level1[V]
	view    *l2.View // which writes this instance has seen
	flights *singleflight.Table[cargo[K, V]]
	gate    *limiter.Limiter
	l2      l2.L2

	missPool sync.Pool
	auditor  auditor
	counts   counters
	notices  notices
}

// New returns the cache called name, which is up to 128 letters, digits, '.', '_'
// and '-'. A Client has one cache per name, until that is closed.
func New[K comparable, V any](client *Client, name string, opts Options[K, V]) (*Cache[K, V], error) {
	name = strings.Clone(name) // It may be part of a request, as a tenant's name is.
	c, err := configure(client, name, opts)
	if err != nil {
		return nil, fmt.Errorf("corral/cache: cache %q: %w", name, err)
	}
	if err := client.register(name, c.start); err != nil {
		return nil, err
	}
	return c, nil
}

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
	route, err := roundtrip.New(opts.Codec, name, reflect.TypeFor[V](), opts.MaxValueBytes, client.opts.Logger.With("cache", name).Warn)
	if err != nil {
		return nil, fmt.Errorf("%w: change the type, or use another Codec", err)
	}

	c := &Cache[K, V]{
		client: client, name: name, opts: opts, absent: notfound.New(opts.NotFound),
		keys: keys, namespace: store.NamespaceOf(client.opts.Prefix, name),
		view: &l2.View{MaxLag: opts.MaxLag, Strict: opts.Strict}, gate: limiter.New(opts.MaxLoads),
		counts: counters{localHits: syncx.NewCounter()}, notices: notices{client: client, cache: name},
	}
	if !opts.Shared && opts.Clone == nil {
		c.copier = deepcopy.For[V]()
	}
	c.l1 = level1[V]{marks: &c.view.Tombstones, grace: max(opts.StaleWhileRevalidate, opts.StaleIfError)}
	c.l1.open(client, opts.LocalBytes)
	tagging := l2.Tagging{Tagged: opts.Tags != nil, TextKeys: keytext.HasString(reflect.TypeFor[K]())}
	c.view.Tombstones.OnlyForms = !tagging.Tagged
	c.entries = entryMaker[K, V]{opts: &c.opts, route: route, tagging: tagging, hasL1: c.l1.sizeOf != nil}
	c.flights = singleflight.NewTable[cargo[K, V]](c.l1.Cache)
	return c, nil
}

// fingerprints digest all that decides whether an entry's bytes mean the same to
// two instances. An entry made without Tags would escape DeleteTags.
func fingerprints[K comparable, V any](o *Options[K, V], schema string) store.Fingerprints {
	value := reflect.TypeFor[V]()
	rest := fmt.Sprintf("%q %q %t", typeinfo.Name(o.Codec), o.Version, o.Tags != nil)
	return store.Fingerprints{
		Format1: xxhash.Sum64(fmt.Appendf(nil, "%q %s", typeinfo.Fingerprint(value), rest)),
		Format2: xxhash.Sum64(fmt.Appendf(nil, "%q %s %q %q", typeinfo.DeepFingerprint(value), rest, schema, keytext.Shape[K]())),
	}
}

func (c *Cache[K, V]) start() member {
	ttl := min(c.opts.TTL, monotime.Longest)
	if c.opts.TTLFunc != nil { // which may go by the present time, and so says nothing of an earlier load
		ttl = monotime.Longest
	}
	c.tasks, c.closed = syncx.NewGroupUnder(c.client.tasks.Ctx), sync.OnceValue(c.startClosing)
	c.l2 = c.client.conn.Open(l2.Config{
		Name: c.name, View: c.view, Local: c.flights, LockLease: c.opts.LockLease, Tagging: c.entries.tagging,
		TTL: ttl, NotFoundTTL: min(max(c.opts.NotFoundTTL, 0), monotime.Longest),
		LoadTimeout: c.opts.LoadTimeout, Grace: c.l1.grace, MaxFleetLoads: c.opts.MaxFleetLoads, Limiter: c.gate,
		Fingerprints: fingerprints(&c.opts, c.entries.route.Schema()), OnError: c.notices.redis, OnBadEntry: c.notices.badEntry,
		KeyFormat: keytext.Format[K](c.opts.KeyFunc != nil),
	})
	return c
}

// Close cancels the cache's loads, and frees its memory and its name. Later calls return ErrClosed.
// Its entries stay in Redis, and the Client goes on retrying its failed writes. A hook may call it.
// Its error is as that of [Client.Close].
func (c *Cache[K, V]) Close() error {
	err := c.client.awaitClosed(c.close())
	return joinErrors(err, c.closeError())
}

func (c *Cache[K, V]) close() <-chan struct{} { return c.closed() }

func (c *Cache[K, V]) startClosing() <-chan struct{} {
	c.tasks.Stop(ErrClosed)
	c.flights.Close() // so that every later read misses, and meets ErrClosed
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		c.tasks.Wait() // first, or a late question would take a Strict lease again
		c.l2.Close()
		c.client.unregister(c.name)
	}()
	return closed
}

func (c *Cache[K, V]) closing() bool { return c.tasks.Stopped() }
func (c *Cache[K, V]) hasTags() bool { return c.opts.Tags != nil }

// keyOf returns key in the forms that Redis and the ledger need.
func (c *Cache[K, V]) keyOf(key K) (store.Key, error) {
	var buf [keyBuffer]byte
	text, err := c.textOf(buf[:0], key)
	if err != nil {
		return store.Key{}, err
	}
	return c.keyOfText(text)
}

// textOf returns key's text, which may be built in buf.
func (c *Cache[K, V]) textOf(buf []byte, key K) (string, error) {
	text, err := c.keys.Text(buf, key)
	if err != nil {
		return "", fmt.Errorf("corral/cache: cache %q: KeyFunc: %w", c.name, err)
	}
	return text, nil
}

// keyOfText fails only for a text that is too long.
func (c *Cache[K, V]) keyOfText(text string) (store.Key, error) {
	if len(text) > c.opts.MaxKeyBytes {
		return store.Key{}, fmt.Errorf("corral/cache: cache %q: a key of %d bytes is over MaxKeyBytes, %d", c.name, len(text), c.opts.MaxKeyBytes)
	}
	return c.namespace.Key(text), nil
}

func flightKey(key *store.Key) singleflight.Key { return singleflight.Key{ID: key.ID, Text: key.Text} }
