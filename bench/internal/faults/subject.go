package faults

import (
	"context"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/bench/internal/strategy"
	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/internal/testenv/history"
	"github.com/corral/corral/loader"
	"github.com/corral/corral/lock"
)

// The settings are short, so that a fault of a second or so outlasts them.
const (
	maxLag  = time.Second
	lease   = time.Second // Load locks and package lock's locks both use this lease.
	timeout = 250 * time.Millisecond
	ttl     = time.Hour // No entry expires, so expiry cannot hide a stale value or explain a load.

	// The cache allows a twentieth of replicaLag for an instance to learn of a write. With this
	// value, an instance that needs longer counts as paused.
	replicaLag = 2 * lease
)

// There are two caches. Most instances use Strict for the second, and none for the first.
const (
	caches       = 2
	keysPerCache = 128
	allKeys      = caches * keysPerCache
	keysPerTag   = 8
)

func tagOf(key int) string { return strconv.Itoa(key / keysPerTag) }

// These constants are the locks' keys in the history.
const (
	simpleLock = iota
	reentrantLock
	fencedLock
	fairLock
	readWriteLock
	firstLongLock // Locks from here on are fenced, and held for longer than their lease.
	allLocks      = firstLongLock + fleetSize
)

// A lockSet is one or more locks that are acquired together.
type lockSet struct {
	locks  []int
	shared bool
}

// A row is what the source of truth has for a key.
type row struct {
	Key     int
	Version int64
	Set     bool // The row came from a Set, not from a loader.
}

// rowCache is the part of cache.Cache that the workload uses.
type rowCache interface {
	GetOrLoad(context.Context, int, loader.Func[int, row]) (row, error)
	GetOrLoadMany(context.Context, []int, loader.BatchFunc[int, row]) (map[int]row, error)
	Set(context.Context, int, row) error
	Delete(context.Context, ...int) error
	DeleteTags(context.Context, ...string) error
	Clear(context.Context) error
}

// A subject is the code under test in one instance: Corral or a baseline.
type subject struct {
	caches [caches]rowCache
	strict [caches]bool
	pairs  *cache.Cache[int, pair] // It is nil in a baseline.
	// withLock waits up to wait for the locks in c, and runs fn while it holds them. It returns
	// package lock's errors.
	withLock func(c lockSet, wait time.Duration, fn func(held context.Context, token int64)) error
	// health returns FlagRedisErrors and FlagPending as they apply to the time since its last call.
	health func() history.Flags

	// These fields are nil unless the round follows a database.
	loaders, writers *db.ServicePool
	pages            *cache.Cache[int, int] // Only the blocked pool fault reads pages.
	follower         *follow.Follower
}

func newSubject(config instanceConfig, rdb redis.UniversalClient, memory *shared) (*subject, error) {
	if config.Subject == strategy.Corral {
		return newCorral(rdb, config.Strict, config.Followed, memory)
	}
	return newBaseline(config.Subject, rdb)
}

func cacheName(i int) string { return "rows" + strconv.Itoa(i) }
func lockName(i int) string  { return "lock" + strconv.Itoa(i) }

func newCorral(rdb redis.UniversalClient, strict bool, database *databaseAddress, memory *shared) (*subject, error) {
	quiet := slog.New(slog.DiscardHandler)
	client, err := cache.NewClient(rdb, cache.ClientOptions{Timeout: timeout, Logger: quiet})
	if err != nil {
		return nil, err
	}
	locks, err := lock.NewClient(rdb, lock.Options{Lease: lease, Timeout: timeout, Logger: quiet})
	if err != nil {
		return nil, err
	}
	s := &subject{strict: [caches]bool{false, strict}, health: watchHealth(client)}
	s.withLock = func(c lockSet, wait time.Duration, fn func(context.Context, int64)) error {
		return mutexFor(locks, c).Do(context.Background(), func(held context.Context) error {
			token, _ := lock.Token(held, lockName(c.locks[0]))
			fn(held, token)
			return nil
		}, lock.Wait(wait))
	}
	var made [caches]*cache.Cache[int, row]
	for i := range made {
		var localBytes int64
		if !strict && i == 0 { // Without L1, the instance hits L2 often enough to use plain reads.
			localBytes = -1
		}
		var staleIfError time.Duration
		if database != nil && i == 0 {
			staleIfError = ttl
		}
		made[i], err = cache.New(client, cacheName(i), cache.Options[int, row]{
			LocalBytes: localBytes, TTL: ttl, LockLease: lease, MaxLag: maxLag, ReplicaLag: replicaLag,
			Strict: s.strict[i], StaleIfError: staleIfError,
			Tags: func(key int, _ row) []string { return []string{tagOf(key)} },
		})
		if err != nil {
			return nil, err
		}
		s.caches[i] = made[i]
	}
	s.pairs, err = cache.New(client, "pairs", cache.Options[int, pair]{TTL: ttl, LockLease: lease, MaxLag: maxLag, ReplicaLag: replicaLag})
	if err == nil && database != nil {
		err = s.follow(database, memory, client, made)
	}
	return s, err
}

func watchHealth(client *cache.Client) func() history.Flags {
	var failed atomic.Bool
	client.AddHooks(cache.Hooks{OnRedis: func(_ time.Duration, err error) {
		if err != nil {
			failed.Store(true)
		}
	}})
	return func() (f history.Flags) {
		status := client.Status()
		if failed.Swap(false) || !status.Reachable {
			f |= history.FlagRedisErrors
		}
		if status.Pending > 0 {
			f |= history.FlagRedisErrors | history.FlagPending
		}
		return f
	}
}

func mutexFor(client *lock.Client, c lockSet) *lock.Mutex {
	if len(c.locks) > 1 {
		return lock.Multi(mutexFor(client, lockSet{locks: c.locks[:1]}), mutexFor(client, lockSet{locks: c.locks[1:]}))
	}
	name := lockName(c.locks[0])
	switch c.locks[0] {
	case simpleLock:
		return client.Simple(name)
	case reentrantLock:
		return client.Reentrant(name)
	case fairLock:
		return client.Fair(name)
	case readWriteLock:
		read, write := client.ReadWrite(name)
		if c.shared {
			return read
		}
		return write
	default:
		return client.Fenced(name)
	}
}
