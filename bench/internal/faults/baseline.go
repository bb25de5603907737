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

// baselines are the benchmark's strategies without Corral. The run uses them to show that the
// checker can fail.
var baselines = []strategy.Name{strategy.CacheAside, strategy.PolledLock}

// A baseline implements rowCache with only a strategy's GetOrLoad and Delete.
type baseline struct {
	strategy.Cache[int, row]
	firstKey int
}

func newBaseline(name strategy.Name, rdb redis.UniversalClient) (*subject, error) {
	c, err := strategy.New[int, row](name, strategy.Config{Redis: rdb, Prefix: "rows", TTL: func() time.Duration { return ttl }})
	s := &subject{health: func() history.Flags { return 0 }}
	for i := range s.caches {
		s.caches[i] = baseline{c, i * keysPerCache}
	}
	s.withLock = func(c lockSet, wait time.Duration, fn func(context.Context, int64)) error {
		return withPolledLocks(rdb, c.locks, wait, func() { fn(context.Background(), 0) })
	}
	return s, err
}

// withPolledLocks runs fn under SET NX locks, which are never renewed.
func withPolledLocks(rdb redis.UniversalClient, locks []int, wait time.Duration, fn func()) error {
	ctx := context.Background()
	for _, i := range locks {
		deadline := now() + wait
		for !rdb.SetNX(ctx, lockName(i), 1, lease).Val() {
			if now() > deadline {
				return lock.ErrNotAcquired
			}
			time.Sleep(10 * time.Millisecond)
		}
		defer rdb.Del(ctx, lockName(i))
	}
	fn()
	return nil
}

// GetOrLoad ignores cancellation, which in a baseline would fail every caller that shares the load.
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
	return b.Delete(ctx, keyRange(b.firstKey, keysPerCache)...)
}
