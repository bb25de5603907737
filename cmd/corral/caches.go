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
	found, err := s.listCaches(ctx, s.finder())
	if err != nil {
		return err
	}
	list := cacheList{}
	for _, l := range found {
		list = append(list, listedCache{l.Cache, l.Seq - 1, time.UnixMicro(l.Epoch).UTC()}) // the first record is its creation
	}
	s.print(list)
	if len(list) == 0 {
		s.note("no cache was found under the prefix %s: check -prefix, and the URL's database", quote(s.prefix))
	}
	return nil
}

func (s *session) finder() *directory.Finder {
	return &directory.Finder{Redis: s.rdb, Prefix: s.prefix}
}

func (s *session) listCaches(ctx context.Context, finder *directory.Finder) ([]invalidation.State, error) {
	found, err := finder.List(ctx)
	if redis.IsPermissionError(err) {
		return nil, fmt.Errorf("listing caches takes +scan +hgetall +hmget: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot list the caches: %w", err)
	}
	if finder.NoScan != nil {
		s.note("this endpoint refuses SCAN, so only the caches that have listed themselves are found, and none of an older release")
	}
	return found, nil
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
