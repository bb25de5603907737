package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/directory"
	"github.com/corral/corral/internal/l2/invalidation"
)

// findCache returns the state of a cache's invalidation log. It fails if there is no such cache.
func (s *session) findCache(ctx context.Context, name string) (invalidation.State, error) {
	if !directory.IsName(name) {
		const rule = "a cache's name is 1 to 128 letters, digits, '.', '_' and '-'"
		return invalidation.State{}, usageErrorf("%s, which %q is not", rule, withoutURL(name))
	}
	state := invalidation.Observe(ctx, s.rdb, s.prefix, name)[0]
	if state.Exists || state.Err != nil {
		return state, state.Err
	}

	ctx, cancel := context.WithTimeout(ctx, s.timeout) // A suggestion is not worth a long SCAN.
	defer cancel()
	found, _ := s.newFinder().List(ctx)
	help := cmp.Or(suggest(name, cacheNames(found)), ": see corral caches, and check -prefix")
	return state, fmt.Errorf("there is no cache %q under the prefix %s%s", name, quote(s.prefix), help)
}

// An anyCache can delete from a cache of any key and value types, as a delete needs only key text.
type anyCache = cache.Cache[keytext.Verbatim, string]

// withCache opens a cache and calls use. Call findCache first, because opening a cache that does
// not exist would create it.
func (s *session) withCache(name string, use func(*anyCache) error) error {
	client, err := s.newCacheClient()
	if err != nil {
		return err
	}
	defer client.Close()
	c, err := cache.New(client, name, cache.Options[keytext.Verbatim, string]{
		TTL: time.Hour, LocalBytes: -1, MaxKeyBytes: maxInputBytes,
		// Only a cache with Tags keeps tag tombstones, which get needs to explain an entry.
		Tags: func(keytext.Verbatim, string) []string { return nil },
	})
	if err != nil {
		return err
	}
	return use(c)
}

// newCacheClient returns a Client that does not register the caches that it opens in the directory,
// because the command does not know whether they really have tags.
func (s *session) newCacheClient() (*cache.Client, error) {
	client, err := cache.NewClient(s.rdb, cache.ClientOptions{Prefix: s.prefix, Timeout: s.timeout, Logger: noLog})
	if err != nil {
		return nil, err
	}
	directoryOf(client).DisableListing()
	return client, nil
}

func directoryOf(client *cache.Client) *directory.Directory {
	return l2.DirectoryOf(cacheaccess.OfClient(client).Conn)
}
