package peers

import (
	"cmp"
	"context"
	"crypto/tls"
	"math/bits"
	"net"
	"runtime"
	"strconv"
	"strings"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"github.com/viccon/sturdyc"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/bench/internal/strategy"
	"github.com/corral/corral/cache"
	"github.com/corral/corral/loader"
)

// ttl is longer than any part of the benchmark runs.
const ttl = time.Hour

// A setup holds the settings that a part gives to every library alike.
type setup struct {
	prefix  string // Clients with the same prefix are instances of one service.
	load    loader.Func[string, row.Row]
	noL1    bool
	entries int     // L1 has room for this many entries. 0 means its default, or ampleCapacity.
	dialer  *dialer // If dialer is nil, the client uses its own.
}

// ampleCapacity is the capacity of an L1 that has no default. Every part's keys fit in it.
const ampleCapacity = 1_000_000

// A client is one instance of a cache.
type client struct {
	keyPrefix string // keyPrefix is set for a library that adds no prefix itself.
	get       loader.Func[string, row.Row]
}

func (c client) key(id int) string { return c.keyPrefix + "user:" + strconv.Itoa(id) }

func (c client) keys(n int) []string { return c.keysOf(row.IDs(0, n)) }

func (c client) keysOf(ids []int64) []string {
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = c.key(int(id))
	}
	return keys
}

func idOf(key string) int64 {
	id, _ := strconv.ParseInt(key[strings.LastIndexByte(key, ':')+1:], 10, 64)
	return id
}

func loadRow(ctx context.Context, key string) (row.Row, error) { return row.Load(ctx, idOf(key)) }

// A library is a cache, set up as its own documentation shows.
type library struct {
	name string
	open func(*bench, setup) (client, error)
}

var (
	corral       = library{"Corral", (*bench).openCorral}
	goRedisCache = library{"go-redis/cache", (*bench).openGoRedisCache}
	aside        = library{"rueidisaside", (*bench).openAside}
	sturdy       = library{"sturdyc", (*bench).openSturdyc}

	libraries = []library{corral, goRedisCache, aside, sturdy}
)

func (b *bench) goRedis(d *dialer) *redis.Client {
	rdb := b.Redis.Client(func(opts *redis.Options) {
		if d != nil {
			opts.Dialer = func(ctx context.Context, _, _ string) (net.Conn, error) { return d.dial(ctx) }
		}
	})
	b.closeLater(rdb.Close)
	return rdb
}

func (b *bench) rueidisOptions(d *dialer) rueidis.ClientOption {
	server := b.Redis.Admin.Options()
	opts := rueidis.ClientOption{
		InitAddress: []string{server.Addr}, Username: server.Username, Password: server.Password,
		SelectDB: server.DB, TLSConfig: server.TLSConfig,
	}
	if d != nil || server.Network != "tcp" {
		d := cmp.Or(d, b.newDialer())
		opts.DialCtxFn = func(ctx context.Context, _ string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return d.dial(ctx)
		}
	}
	return opts
}

func newCorral[K comparable](b *bench, s setup, opts cache.Options[K, row.Row]) (_ *cache.Cache[K, row.Row], err error) {
	opts.TTL = ttl
	if s.noL1 {
		opts.LocalBytes = -1
	} else if s.entries > 0 {
		if opts.LocalBytes, err = corralBytes(s.entries); err != nil {
			return nil, err
		}
	}
	c, err := strategy.NewCorral(b.goRedis(s.dialer), cache.ClientOptions{Prefix: s.prefix, Timeout: b.timeout}, opts)
	if err == nil {
		b.closeLater(c.Close)
	}
	return c.Cache, err
}

// corralBytes returns the LocalBytes that holds the given number of entries, going by Corral's own
// estimate of an entry's size.
func corralBytes(entries int) (int64, error) {
	c, err := strategy.NewLocalCorral(cache.Options[string, row.Row]{TTL: ttl})
	if err != nil {
		return 0, err
	}
	defer c.Close()
	_, err = c.GetOrLoad(context.Background(), client{}.key(entries), loadRow)
	return int64(entries) * c.Stats().LocalBytes, err
}

func (b *bench) openCorral(s setup) (client, error) {
	c, err := newCorral(b, s, cache.Options[string, row.Row]{})
	return client{get: c.Wrap(s.load)}, err
}

func (b *bench) openGoRedisCache(s setup) (client, error) {
	opts := &rediscache.Options{Redis: b.goRedis(s.dialer)}
	if !s.noL1 {
		opts.LocalCache = rediscache.NewTinyLFU(cmp.Or(s.entries, ampleCapacity), ttl)
	}
	return client{s.prefix + ":", onceOf(opts, s.load)}, nil
}

// onceOf puts go-redis/cache in front of load.
func onceOf[V any](opts *rediscache.Options, load loader.Func[string, V]) loader.Func[string, V] {
	c := rediscache.New(opts)
	do := func(item *rediscache.Item) (any, error) { return load(item.Ctx, item.Key) }
	return func(ctx context.Context, key string) (v V, err error) {
		err = c.Once(&rediscache.Item{Ctx: ctx, Key: key, Value: &v, TTL: ttl, Do: do})
		return v, err
	}
}

// asideEntryBytes is what rueidis counts for a row under one of these keys: its
// own structures, the key twice, and the value.
const asideEntryBytes = 400 + 2*40 + row.Size

// asideConnections returns how many connections rueidis opens to one server by default. Each
// connection has its own L1, for its share of the keys.
func asideConnections() int { return 1 << min(2, bits.Len(uint(runtime.GOMAXPROCS(0)))-1) }

type typedAside = rueidisaside.TypedCacheAsideClient[row.Row]

func (b *bench) newAside(s setup) (typedAside, error) {
	opts := b.rueidisOptions(s.dialer)
	opts.DisableCache = s.noL1
	opts.CacheSizeEachConn = s.entries * asideEntryBytes / asideConnections()
	return newTypedAside[row.Row](b, rueidisaside.ClientOption{ClientOption: opts})
}

func newTypedAside[V any](b *bench, opts rueidisaside.ClientOption) (rueidisaside.TypedCacheAsideClient[V], error) {
	c, err := rueidisaside.NewClient(opts)
	if err != nil {
		return nil, err
	}
	b.closers = append(b.closers, c.Close)
	return rueidisaside.NewTypedCacheAsideClient(c, encode[V], func(text string) (*V, error) {
		v := new(V)
		return v, msgpack.Unmarshal([]byte(text), v)
	}), nil
}

func encode[V any](v *V) (string, error) {
	data, err := msgpack.Marshal(v)
	return rueidis.BinaryString(data), err
}

func (b *bench) openAside(s setup) (client, error) {
	c, err := b.newAside(s)
	return asideClient(c, s), err
}

func asideClient(c typedAside, s setup) client {
	return client{s.prefix + ":", asideGetter(c, s.load)}
}

// asideGetter puts rueidisaside in front of load.
func asideGetter[V any](c rueidisaside.TypedCacheAsideClient[V], load loader.Func[string, V]) loader.Func[string, V] {
	loadPointer := func(ctx context.Context, key string) (*V, error) {
		v, err := load(ctx, key)
		return &v, err
	}
	return func(ctx context.Context, key string) (zero V, _ error) {
		v, err := c.Get(ctx, ttl, key, loadPointer)
		if err != nil {
			return zero, err
		}
		return *v, nil
	}
}

func (b *bench) newSturdyc(s setup) *sturdyc.Client[row.Row] {
	const shards = 10
	capacity := cmp.Or(s.entries, ampleCapacity)
	evictPercent := 10
	// sturdyc cannot turn L1 off. With these settings, it keeps one key per shard and admits no
	// more.
	if s.noL1 {
		capacity, evictPercent = shards, 0
	}
	storage := sturdycStorage{b.goRedis(s.dialer), s.prefix + ":"}
	// Continuous eviction is off, because nothing expires here and its goroutine could never be
	// stopped.
	return sturdyc.New[row.Row](capacity, shards, ttl, evictPercent,
		sturdyc.WithDistributedStorage(storage), sturdyc.WithNoContinuousEvictions())
}

func (b *bench) openSturdyc(s setup) (client, error) {
	c := b.newSturdyc(s)
	return client{get: func(ctx context.Context, key string) (row.Row, error) {
		return c.GetOrFetch(ctx, key, func(ctx context.Context) (row.Row, error) { return s.load(ctx, key) })
	}}, nil
}

// sturdycStorage is the adapter to Redis that sturdyc leaves to its users.
type sturdycStorage struct {
	rdb       *redis.Client
	keyPrefix string
}

func (s sturdycStorage) Get(ctx context.Context, key string) ([]byte, bool) {
	data, err := s.rdb.Get(ctx, s.keyPrefix+key).Bytes()
	return data, err == nil
}

func (s sturdycStorage) Set(ctx context.Context, key string, data []byte) {
	s.rdb.Set(ctx, s.keyPrefix+key, data, ttl)
}

func (s sturdycStorage) GetBatch(ctx context.Context, keys []string) map[string][]byte {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = s.keyPrefix + key
	}
	found := make(map[string][]byte, len(keys))
	for i, reply := range s.rdb.MGet(ctx, names...).Val() {
		if text, ok := reply.(string); ok {
			found[keys[i]] = []byte(text)
		}
	}
	return found
}

func (s sturdycStorage) SetBatch(ctx context.Context, records map[string][]byte) {
	pipe := s.rdb.Pipeline()
	for key, data := range records {
		pipe.Set(ctx, s.keyPrefix+key, data, ttl)
	}
	_, _ = pipe.Exec(ctx) // The interface has no way to report an error.
}
