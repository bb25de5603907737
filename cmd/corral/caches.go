package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/directory"
	"github.com/corral/corral/internal/l2/invalidation"
)

type cacheList []listedCache

type listedCache struct {
	Name   string    `json:"name"`
	Writes int64     `json:"writes"`
	Since  time.Time `json:"created_or_cleared"`
}

func (s *session) caches(ctx context.Context, _ []string) error {
	found, err := s.listCaches(ctx, s.newFinder())
	if err != nil {
		return err
	}
	list := cacheList{}
	for _, state := range found {
		writes := state.Seq - 1 // The log's first record is the cache's creation.
		list = append(list, listedCache{state.Cache, writes, time.UnixMicro(state.Epoch).UTC()})
	}
	s.print(list)
	if len(list) == 0 {
		s.note("no cache was found under the prefix %s: check -prefix, and the URL's database", quote(s.prefix))
	}
	return nil
}

func (s *session) newFinder() *directory.Finder {
	return &directory.Finder{Redis: s.rdb, Prefix: s.prefix}
}

// listCaches returns the state of the invalidation log of every cache under the prefix.
func (s *session) listCaches(ctx context.Context, finder *directory.Finder) ([]invalidation.State, error) {
	found, err := finder.List(ctx)
	if redis.IsPermissionError(err) {
		return nil, fmt.Errorf("listing caches takes +scan +hgetall +hmget: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot list the caches: %w", err)
	}
	if finder.NoScan != nil {
		s.note("this endpoint refuses SCAN, so only caches that have registered themselves are found, and none of an older release")
	}
	return found, nil
}

func cacheNames(states []invalidation.State) (names []string) {
	for _, state := range states {
		names = append(names, state.Cache)
	}
	return names
}

func (list cacheList) table() (t table) {
	if len(list) > 0 {
		t.add("CACHE", "WRITES", "CREATED OR CLEARED")
	}
	for _, c := range list {
		t.add(c.Name, strconv.FormatInt(c.Writes, 10), c.Since.Format(time.RFC3339))
	}
	return t
}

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

// These are the ReplicaLags with which the command opens a cache. An instance lists its ReplicaLag
// in Redis, and a write is remembered for the longest that is listed.
const (
	forReading time.Duration = -1 // This lists nothing, so that Redis stays unchanged.
	forWriting time.Duration = 0  // This is the default, in case no instance has listed one lately.
)

// withCache opens a cache that is known to exist, and calls use.
func (s *session) withCache(name string, replicaLag time.Duration, use func(*cache.Client, *anyCache) error) error {
	client, err := s.newCacheClient()
	if err != nil {
		return err
	}
	defer client.Close()
	c, err := openAnyCache(client, name, replicaLag)
	if err != nil {
		return err
	}
	return use(client, c)
}

func openAnyCache(client *cache.Client, name string, replicaLag time.Duration) (*anyCache, error) {
	return cache.New(client, name, cache.Options[keytext.Verbatim, string]{
		TTL: time.Hour, LocalBytes: -1, MaxKeyBytes: maxInputBytes, ReplicaLag: replicaLag,
		// Only a cache with Tags keeps tag tombstones, which get needs to explain an entry.
		Tags: func(keytext.Verbatim, string) []string { return nil },
	})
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
