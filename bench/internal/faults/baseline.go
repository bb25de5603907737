package faults

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/bench/internal/strategy"
	"github.com/corral/corral/internal/testenv/history"
	"github.com/corral/corral/loader"
	"github.com/corral/corral/lock"
)

// baselines are the benchmark's. They are here for the checker to catch.
var baselines = []strategy.Name{strategy.CacheAside, strategy.PolledLock}

// A baseline does all that the workload asks with a strategy's GetOrLoad and Delete.
type baseline struct {
	strategy.Cache[int, row]
	first int // of its keys
}

func newBaseline(name strategy.Name, rdb redis.UniversalClient) (*subject, error) {
	c, err := strategy.New[int, row](name, strategy.Config{Redis: rdb, Prefix: "rows", TTL: func() time.Duration { return ttl }})
	s := &subject{health: func() history.Flags { return 0 }}
	for i := range s.caches {
		s.caches[i] = baseline{c, i * keysPerCache}
	}
	s.withLock = func(c claim, wait time.Duration, fn func(context.Context, int64)) error {
		return withPolledLocks(rdb, c.locks, wait, func() { fn(context.Background(), 0) })
	}
	return s, err
}

// withPolledLocks takes SET NX locks that nothing renews.
func withPolledLocks(rdb redis.UniversalClient, locks []int, wait time.Duration, fn func()) error {
	ctx := context.Background()
	for _, i := range locks {
		for deadline := now() + wait; !rdb.SetNX(ctx, lockName(i), 1, lease).Val(); time.Sleep(10 * time.Millisecond) {
			if now() > deadline {
				return lock.ErrNotAcquired
			}
		}
		defer rdb.Del(ctx, lockName(i))
	}
	fn()
	return nil
}

// GetOrLoad never hangs up, which would fail the callers that share its load.
func (b baseline) GetOrLoad(ctx context.Context, key int, load loader.Func[int, row]) (row, error) {
	return b.Cache.GetOrLoad(context.WithoutCancel(ctx), key, load)
}

func (b baseline) GetOrLoadMany(ctx context.Context, keys []int, load loader.BatchFunc[int, row]) (_ map[int]row, err error) {
	rows := make(map[int]row)
	for _, key := range keys {
		if rows[key], err = b.GetOrLoad(ctx, key, singly(load)); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

func (b baseline) Set(ctx context.Context, key int, _ row) error { return b.Delete(ctx, key) }

func (b baseline) DeleteTags(ctx context.Context, tags ...string) error {
	var keys []int
	for _, tag := range tags {
		n, _ := strconv.Atoi(tag)
		keys = append(keys, keyRange(n*keysPerTag, keysPerTag)...)
	}
	return b.Delete(ctx, keys...)
}

func (b baseline) Clear(ctx context.Context) error {
	return b.Delete(ctx, keyRange(b.first, keysPerCache)...)
}
