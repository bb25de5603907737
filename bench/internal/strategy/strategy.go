// Package strategy puts Corral, and the ways that services cache without it, behind one interface
// for the benchmarks. The baselines are written as they usually are, with their usual races.
package strategy

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/loader"
)

// A Name picks a strategy, and heads its row in a table.
type Name string

// The strategies.
const (
	NoCache       Name = "no cache"
	CacheAside    Name = "cache-aside"
	Singleflight  Name = "singleflight"
	PolledLock    Name = "polled SET NX lock"
	Corral        Name = "Corral"
	CorralRefresh Name = "Corral, RefreshAhead"
	CorralStale   Name = "Corral, StaleWhileRevalidate"
)

// A Cache is one instance's use of a strategy. It is safe for concurrent use.
type Cache[K comparable, V any] interface {
	GetOrLoad(ctx context.Context, key K, load loader.Func[K, V]) (V, error)
	Delete(ctx context.Context, keys ...K) error
	// Close leaves the Redis client open.
	Close() error
}

// A Batcher reads many keys at once. Singleflight and PolledLock are not Batchers.
type Batcher[K comparable, V any] interface {
	GetOrLoadMany(ctx context.Context, keys []K, load loader.BatchFunc[K, V]) (map[K]V, error)
}

// Config is what all strategies need.
type Config struct {
	Redis   redis.UniversalClient
	Prefix  string               // Instances with the same Prefix share their entries.
	TTL     func() time.Duration // TTL is called for each value that is stored.
	Timeout time.Duration        // Timeout limits Corral's calls to Redis. Zero means the default.

	MaxLoads, MaxFleetLoads int // These are Corral's options.
}

// New returns the strategy called name.
func New[K comparable, V any](name Name, cfg Config) (Cache[K, V], error) {
	plain := aside[K, V]{cfg}
	opts := cache.Options[K, V]{
		TTLFunc:  func(K, V) time.Duration { return cfg.TTL() },
		MaxLoads: cfg.MaxLoads, MaxFleetLoads: cfg.MaxFleetLoads,
	}
	switch name {
	case NoCache:
		return direct[K, V]{}, nil
	case CacheAside:
		return batchAside[K, V]{plain}, nil
	case Singleflight:
		return &flighted[K, V]{aside: plain}, nil
	case PolledLock:
		return &flighted[K, V]{aside: plain, locked: true}, nil
	case Corral:
	case CorralRefresh:
		opts.RefreshAhead = true
	case CorralStale:
		opts.StaleWhileRevalidate = time.Minute
	default:
		return nil, fmt.Errorf("no strategy is called %q", name)
	}
	return NewCorral(cfg.Redis, cache.ClientOptions{Prefix: cfg.Prefix, Timeout: cfg.Timeout}, opts)
}

// A CorralCache is a Corral cache with a Client of its own.
type CorralCache[K comparable, V any] struct {
	*cache.Cache[K, V]
	*cache.Client
}

// NewLocalCorral returns a cache with no Redis.
func NewLocalCorral[K comparable, V any](opts cache.Options[K, V]) (CorralCache[K, V], error) {
	return NewCorral(nil, cache.ClientOptions{}, opts)
}

// NewCorral returns a cache called "rows", which is local if rdb is nil.
func NewCorral[K comparable, V any](
	rdb redis.UniversalClient, client cache.ClientOptions, opts cache.Options[K, V],
) (c CorralCache[K, V], err error) {
	if rdb == nil {
		c.Client = cache.NewLocalClient()
	} else if c.Client, err = cache.NewClient(rdb, client); err != nil {
		return c, err
	}
	if c.Cache, err = cache.New(c.Client, "rows", opts); err != nil {
		_ = c.Close()
	}
	return c, err
}

// Close closes the Client.
func (c CorralCache[K, V]) Close() error { return c.Client.Close() }

// Stats returns the cache's figures.
func (c CorralCache[K, V]) Stats() cache.Stats { return c.Cache.Stats() }

// direct queries the database every time.
type direct[K comparable, V any] struct{}

func (direct[K, V]) GetOrLoad(ctx context.Context, key K, load loader.Func[K, V]) (V, error) {
	return load(ctx, key)
}

func (direct[K, V]) GetOrLoadMany(ctx context.Context, keys []K, load loader.BatchFunc[K, V]) (map[K]V, error) {
	return load(ctx, keys)
}

func (direct[K, V]) Delete(context.Context, ...K) error { return nil }
func (direct[K, V]) Close() error                       { return nil }
