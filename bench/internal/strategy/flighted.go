package strategy

import (
	"context"
	"crypto/rand"
	_ "embed" // The unlock script is embedded.
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/corral/corral/loader"
)

const (
	pollInterval = 10 * time.Millisecond
	lockTTL      = 3 * time.Second // The lock is never renewed.
)

var (
	//go:embed unlock.lua
	unlockLua    string
	unlockScript = redis.NewScript(unlockLua)
)

// flighted is cache-aside with singleflight: one read of a key at a time in each instance. If
// locked is set, instances also compete for a SET NX lock, and those that lose poll.
type flighted[K comparable, V any] struct {
	aside[K, V]
	locked  bool
	flights singleflight.Group
}

func (f *flighted[K, V]) GetOrLoad(ctx context.Context, key K, load loader.Func[K, V]) (V, error) {
	shared, err, _ := f.flights.Do(f.redisKey(key), func() (any, error) {
		if f.locked {
			return f.poll(ctx, key, load)
		}
		return f.aside.GetOrLoad(ctx, key, load)
	})
	v, _ := shared.(V)
	return v, err
}

func (f *flighted[K, V]) poll(ctx context.Context, key K, load loader.Func[K, V]) (V, error) {
	lock, token := f.redisKey(key)+":lock", rand.Text()
	for {
		v, err := f.get(ctx, key)
		if !errors.Is(err, redis.Nil) {
			return v, err
		}
		err = f.Redis.SetArgs(ctx, lock, token, redis.SetArgs{Mode: "NX", TTL: lockTTL}).Err()
		if err == nil {
			defer unlockScript.Run(ctx, f.Redis, []string{lock}, token)
			return f.aside.GetOrLoad(ctx, key, load) // The last holder may have just stored the value.
		}
		if !errors.Is(err, redis.Nil) {
			return v, err
		}
		select {
		case <-ctx.Done():
			return v, ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}
