package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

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
