package strategy

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/redis/go-redis/v9"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/loader"
)

// aside is plain cache-aside: GET, and on a miss load and SET.
type aside[K comparable, V any] struct{ Config }

func (a aside[K, V]) redisKey(key K) string { return fmt.Sprintf("%s:%v", a.Prefix, key) }

// get reports a miss as redis.Nil.
func (a aside[K, V]) get(ctx context.Context, key K) (v V, err error) {
	data, err := a.Redis.Get(ctx, a.redisKey(key)).Bytes()
	if err == nil {
		err = msgpack.Unmarshal(data, &v)
	}
	return v, err
}

func (a aside[K, V]) set(ctx context.Context, to redis.Cmdable, key K, v V) error {
	data, err := msgpack.Marshal(v)
	if err != nil {
		return err
	}
	return to.Set(ctx, a.redisKey(key), data, a.TTL()).Err()
}

func (a aside[K, V]) GetOrLoad(ctx context.Context, key K, load loader.Func[K, V]) (V, error) {
	v, err := a.get(ctx, key)
	if !errors.Is(err, redis.Nil) {
		return v, err
	}
	if v, err = load(ctx, key); err != nil {
		return v, err
	}
	return v, a.set(ctx, a.Redis, key, v)
}

func (a aside[K, V]) Delete(ctx context.Context, keys ...K) error {
	_, err := a.Redis.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, key := range keys {
			pipe.Del(ctx, a.redisKey(key))
		}
		return nil
	})
	return err
}

func (aside[K, V]) Close() error { return nil }

// batchAside adds batch reads: an MGET, one query for the misses, and a pipeline of SETs. Because
// of MGET, it does not work on Cluster.
type batchAside[K comparable, V any] struct{ aside[K, V] }

func (a batchAside[K, V]) GetOrLoadMany(ctx context.Context, keys []K, load loader.BatchFunc[K, V]) (map[K]V, error) {
	values, misses, err := a.getMany(ctx, keys)
	if err != nil || len(misses) == 0 {
		return values, err
	}
	loaded, err := load(ctx, misses)
	if err != nil {
		return values, err
	}
	maps.Copy(values, loaded)
	_, err = a.Redis.Pipelined(ctx, func(pipe redis.Pipeliner) (err error) {
		for key, v := range loaded {
			err = errors.Join(err, a.set(ctx, pipe, key, v))
		}
		return err
	})
	return values, err
}

func (a batchAside[K, V]) getMany(ctx context.Context, keys []K) (values map[K]V, misses []K, err error) {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = a.redisKey(key)
	}
	replies, err := a.Redis.MGet(ctx, names...).Result()
	values = make(map[K]V, len(keys))
	for i, reply := range replies {
		data, hit := reply.(string)
		if !hit {
			misses = append(misses, keys[i])
			continue
		}
		var v V
		if err := msgpack.Unmarshal([]byte(data), &v); err != nil {
			return nil, nil, err
		}
		values[keys[i]] = v
	}
	return values, misses, err
}
