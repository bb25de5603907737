package main

import (
	"context"
	"log/slog"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
)

// A site has a cache of names with the tag "staff", and a cache of pages that are built from them.
// Both are Strict, so a write has reached every instance when it returns. It answers these lines:
//
//	open VERSION LAG   starts the caches anew, with an empty L1, that Version and that ReplicaLag
//	name KEY ROW       reads a name, whose loader returns ROW
//	page KEY ROW       reads a page, whose loader reads that name
//	delete KEY         writes to the names, as do "set KEY", "delete-tags TAG" and "clear"
type site struct {
	rdb          *redis.Client
	logger       *slog.Logger
	client       *cache.Client
	names, pages *cache.Cache[string, string]
}

func (s *site) answer(ctx context.Context, words []string) any {
	switch words[0] {
	case "open":
		return s.open(words[1], words[2])
	case "delete":
		return s.names.Delete(ctx, words[1])
	case "set":
		return s.names.Set(ctx, words[1], "Set")
	case "delete-tags":
		return s.names.DeleteTags(ctx, words[1])
	case "clear":
		return s.names.Clear(ctx)
	}

	loadName := func(context.Context, string) (string, error) { return words[2], nil }
	if words[0] == "name" {
		return readText(ctx, s.names, words[1], loadName)
	}
	return readText(ctx, s.pages, words[1], func(ctx context.Context, key string) (string, error) {
		name, err := s.names.GetOrLoad(ctx, key, loadName)
		return "<" + name + ">", err
	})
}

func (s *site) open(version, lag string) (err error) {
	if s.client != nil {
		check(s.client.Close())
	}
	s.client, err = cache.NewClient(s.rdb, cache.ClientOptions{Timeout: 20 * time.Second, Logger: s.logger})
	check(err)
	replicaLag, err := time.ParseDuration(lag)
	check(err)

	opts := cache.Options[string, string]{TTL: time.Hour, Strict: true, Version: version}
	setReplicaLag(&opts, replicaLag)
	s.pages, err = cache.New(s.client, "pages", opts)
	check(err)
	opts.Tags = func(string, string) []string { return []string{"staff"} }
	s.names, err = cache.New(s.client, "names", opts)
	return err
}

// readText returns a key's value, after "hit" or "load".
func readText(ctx context.Context, c *cache.Cache[string, string], key string, load func(context.Context, string) (string, error)) string {
	before := c.Stats().Loads
	text, err := c.GetOrLoad(ctx, key, load)
	check(err)
	if c.Stats().Loads > before {
		return "load " + text
	}
	return "hit " + text
}

// setReplicaLag sets that field of a cache's options, if this release has it.
func setReplicaLag(opts any, lag time.Duration) {
	if field := reflect.ValueOf(opts).Elem().FieldByName("ReplicaLag"); field.IsValid() {
		field.SetInt(int64(lag))
	}
}
