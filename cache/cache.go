package cache

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/puzpuzpuz/xsync/v4"

	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/local"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/shape"
	"github.com/corral/corral/internal/store"
)

var validName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,128}$`)

// A Cache holds values of type V by keys of type K, in this instance's memory
// (L1) and in Redis (L2). Caches with one name and prefix, on any instances, are
// one cache. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	client  *Client
	name    string
	opts    Options[K, V]
	created mono.Time

	keys        keytext.Encoder[K]
	sizeOf      func(*V) int64
	fingerprint uint64
	absent      *absence

	l1        *local.Cache[entry[V]]
	store     *store.Store
	ledger    *ledger.Ledger // nil on a local Client
	marks     ledger.Marks
	flights   flightTable[K, V]
	spareRuns sync.Pool
	slots     slots
	pending   pending

	counts  counters
	noticed sync.Map // notice to the time.Time it was last logged
}

// New returns the cache called name, which is up to 128 letters, digits, '.', '_'
// and '-'. A Client has one cache per name.
func New[K comparable, V any](client *Client, name string, opts Options[K, V]) (*Cache[K, V], error) {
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
	if format := shape.Name(opts.Codec); format == "msgpack" || format == "snappy(msgpack)" {
		dropped, err := shape.Check(reflect.TypeFor[V]())
		if err != nil {
			return nil, fmt.Errorf("%w: change the type, or use another Codec", err)
		}
		if len(dropped) > 0 {
			client.opts.Logger.Warn("corral: unexported fields are not cached, and come back zero", "cache", name, "fields", dropped)
		}
	}

	c := &Cache[K, V]{
		client: client, name: name, opts: opts, created: mono.Now(),
		keys: keys, sizeOf: shape.Sizer[V](), fingerprint: fingerprint(&opts), absent: newAbsence(opts.NotFound),
		l1:     local.New[entry[V]](opts.LocalBytes),
		store:  store.New(client.opts.Prefix, name, opts.LockLease, client.link != nil && client.link.Sharded(), opts.Tags != nil),
		counts: counters{localHits: xsync.NewCounter()},
	}
	c.flights = flightTable[K, V]{cache: c, byID: make(map[hint.ID]*flight[K, V])}
	c.slots.init(opts.MaxLoads)
	return c, nil
}

// fingerprint digests all that decides whether an entry's bytes mean the same to
// two instances. An entry made without Tags would escape DeleteTags.
func fingerprint[K comparable, V any](o *Options[K, V]) uint64 {
	return xxhash.Sum64(fmt.Appendf(nil, "%q %q %q %t",
		shape.Fingerprint(reflect.TypeFor[V]()), shape.Name(o.Codec), o.Version, o.Tags != nil))
}

func (c *Cache[K, V]) start() member {
	if c.client.link != nil {
		cfg := ledger.Config{
			Link: c.client.link, Owner: follower[K, V]{c}, Prefix: c.client.opts.Prefix, Cache: c.name,
			MaxLag: c.opts.MaxLag, Strict: c.opts.Strict,
		}
		if c.opts.Tags != nil {
			cfg.Marks = &c.marks
		}
		c.ledger = ledger.Follow(cfg)
	}
	return c
}

func (c *Cache[K, V]) close() {
	c.flights.close() // L1 is empty before a Strict lease is given up
	if c.ledger != nil {
		c.ledger.Close()
	}
}

// keyOf returns key in the forms that Redis and the ledger need.
func (c *Cache[K, V]) keyOf(key K) (store.Key, error) {
	var buf [keyBuffer]byte
	text := c.keys.Text(buf[:0], key)
	if len(text) > c.opts.MaxKeyBytes {
		return store.Key{}, fmt.Errorf("corral/cache: cache %q: a key of %d bytes is over MaxKeyBytes, %d", c.name, len(text), c.opts.MaxKeyBytes)
	}
	return c.store.Key(text), nil
}

func (c *Cache[K, V]) hint(kind, body string) {
	switch kind {
	case hint.Wake:
		ids, _ := hint.ParseIDs(body)
		c.flights.wake(ids)
	case hint.Record, hint.Acked:
		c.ledger.Hint(kind, body)
	}
}

func (c *Cache[K, V]) subscribed() {
	c.ledger.Subscribed()
	c.flights.wakeAll()
}

// follower is a Cache as its ledger sees it.
type follower[K comparable, V any] struct{ *Cache[K, V] }

func (f follower[K, V]) Drop(ids []hint.ID) { f.flights.drop(ids) }
func (f follower[K, V]) DropAll()           { f.flights.dropAll() }
func (f follower[K, V]) Failed(err error)   { f.reportRedis(err) }
func (f follower[K, V]) HintsMissing()      { f.client.hub.Reconnect() }

// PublishRefused says nothing if the subscription is refused too: the hub has.
func (f follower[K, V]) PublishRefused() {
	if c := f.client; c.hints.Live() && !c.publishRefused.Swap(true) {
		c.opts.Logger.Warn("corral: Redis refuses PUBLISH, so other instances notice writes late: grant the user +publish",
			"channel", hint.Channel(c.opts.Prefix))
	}
}
