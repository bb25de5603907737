package redisx

import (
	"context"
	"errors"
	"reflect"

	"github.com/redis/go-redis/v9"
)

// maxWrappers is how many layers of wrapper types checkClient looks through.
const maxWrappers = 8

var (
	errRing = errors.New("a redis.Ring is not supported, as its shards do not share pub/sub, " +
		"and each instance moves keys to other shards by itself: use one server, Sentinel or Cluster")
	errMultiDB = errors.New("a redis.MultiDBClient is not supported, as each instance fails over to another database " +
		"by itself, after which instances miss each other's writes and locks: use one server, Sentinel or Cluster")

	universalClient = reflect.TypeFor[redis.UniversalClient]()
)

// checkClient refuses a client with which two instances can look for one key on different servers.
func checkClient(rdb redis.UniversalClient) error {
	client := reflect.ValueOf(rdb)
	if rdb == nil || (client.Kind() == reflect.Pointer && client.IsNil()) {
		return errors.New("the Redis client is nil")
	}
	return checkWrapped(client, maxWrappers)
}

// checkWrapped checks client, and the clients inside it if it is a wrapper type, such as a
// program's own or go-redis's AutoPipeliner. Neither has a method that returns what it wraps, so
// this takes reflection.
func checkWrapped(client reflect.Value, layersLeft int) error {
	if client.Kind() == reflect.Interface {
		client = client.Elem()
	}
	client = reflect.Indirect(client)
	if client.Kind() != reflect.Struct {
		return nil
	}
	switch client.Type() {
	case reflect.TypeFor[redis.Ring]():
		return errRing
	case reflect.TypeFor[redis.MultiDBClient]():
		return errMultiDB
	case reflect.TypeFor[redis.Client](), reflect.TypeFor[redis.ClusterClient]():
		return nil
	}
	if layersLeft == 0 {
		return nil
	}

	var embedded, named []reflect.Value
	for field, value := range client.Fields() {
		isClient := field.Type.Implements(universalClient) || reflect.PointerTo(field.Type).Implements(universalClient)
		if isClient && field.Anonymous {
			embedded = append(embedded, value)
		} else if isClient {
			named = append(named, value)
		}
	}
	wrapped := embedded // Beside an embedded client, named ones are assumed to serve another purpose.
	if len(embedded) == 0 {
		wrapped = named
	}
	for _, inner := range wrapped {
		if err := checkWrapped(inner, layersLeft-1); err != nil {
			return err
		}
	}
	return nil
}

// runAlone sends one command. The application's blocking commands can fill go-redis's main pool, in
// which case the command goes through the pool for pipelines.
func runAlone(ctx context.Context, node redis.UniversalClient, args ...any) *redis.Cmd {
	cmd := redis.NewCmd(ctx, args...)
	var err error
	if hasFreeConnection(node) {
		err = node.Process(ctx, cmd)
	} else {
		pipe := node.Pipeline()
		_ = pipe.Process(ctx, cmd)
		_, err = pipe.Exec(ctx)
	}
	cmd.SetErr(err) // A hook may have failed the command without sending it.
	return cmd
}

// hasFreeConnection reports whether node's main pool is known to have room for another command.
func hasFreeConnection(node redis.UniversalClient) bool {
	client, ok := node.(*redis.Client)
	if !ok {
		return false
	}
	stats := client.PoolStats()
	return stats.IdleConns > 0 || int(stats.TotalConns) < client.Options().PoolSize
}

// writeNothing sends a write that changes nothing. Unlike PING, it is refused by a replica, by a
// primary that has lost its replicas, and by a node that does not serve key.
func writeNothing(ctx context.Context, node redis.UniversalClient, key string) error {
	return runAlone(ctx, node, "hdel", key, "corral:probe").Err()
}
