package redisx

import (
	"errors"
	"reflect"

	"github.com/redis/go-redis/v9"
)

// maxWrappers is how many layers of wrapper types checkClient looks through.
const maxWrappers = 8

var (
	errRing = errors.New("a redis.Ring is not supported, as its shards do not share pub/sub, " +
		"and each instance moves keys to other shards by itself: use one server, Sentinel or Cluster")
	errMultiDB = errors.New("a redis.MultiDBClient is not supported, as each instance fails over to another database by itself, " +
		"after which instances miss each other's writes and locks: use one server, Sentinel or Cluster")

	universalClient = reflect.TypeFor[redis.UniversalClient]()
)

// checkClient refuses a client with which two instances can look for one key on different servers.
func checkClient(rdb redis.UniversalClient) error {
	client := reflect.ValueOf(rdb)
	if rdb == nil || client.Kind() == reflect.Pointer && client.IsNil() {
		return errors.New("the Redis client is nil")
	}
	return checkWrapped(client, maxWrappers)
}

// checkWrapped also looks inside a wrapper type, such as a program's own or go-redis's
// AutoPipeliner. That takes reflection, since neither has a method that returns what it wraps.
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
	for _, inner := range wrappedClients(client) {
		if err := checkWrapped(inner, layersLeft-1); err != nil {
			return err
		}
	}
	return nil
}

// wrappedClients returns the fields of a struct that its commands may go to. If it embeds a client,
// any other that it has is taken to serve some other purpose.
func wrappedClients(wrapper reflect.Value) []reflect.Value {
	var embedded, named []reflect.Value
	for field, value := range wrapper.Fields() {
		switch {
		case !field.Type.Implements(universalClient) && !reflect.PointerTo(field.Type).Implements(universalClient):
		case field.Anonymous:
			embedded = append(embedded, value)
		default:
			named = append(named, value)
		}
	}
	if len(embedded) > 0 {
		return embedded
	}
	return named
}
