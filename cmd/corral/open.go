package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/keys/keytext"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/directory"
	"github.com/corral/corral/internal/l2/invalidation"
)

// findCache returns the ledger of a cache that exists.
func (s *session) findCache(ctx context.Context, name string) (invalidation.State, error) {
	if !directory.IsName(name) {
		return invalidation.State{}, misuse("a cache's name is 1 to 128 letters, digits, '.', '_' and '-', which %q is not", withoutURL(name))
	}
	state := invalidation.Observe(ctx, s.rdb, s.prefix, name)[0]
	if state.Exists || state.Err != nil {
		return state, state.Err
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout) // a suggestion is not worth a long SCAN
	defer cancel()
	found, _ := s.finder().List(ctx)
	var names []string
	for _, l := range found {
		names = append(names, l.Cache)
	}
	return state, fmt.Errorf("there is no cache %q under the prefix %s%s", name, quote(s.prefix),
		cmp.Or(suggest(name, names), ": see corral caches, and check -prefix"))
}

// An anyCache can write to a cache of any types, since a delete goes by a key's text alone.
type anyCache = cache.Cache[keytext.Verbatim, string]

// withCache opens a cache that findCache has found: opening any other would create it.
func (s *session) withCache(name string, use func(*anyCache) error) error {
	client, err := s.newClient()
	if err != nil {
		return err
	}
	defer client.Close()
	c, err := cache.New(client, name, cache.Options[keytext.Verbatim, string]{
		TTL: time.Hour, LocalBytes: -1, MaxKeyBytes: maxInputBytes,
		Tags: func(keytext.Verbatim, string) []string { return nil }, // so that it follows tag deletes
	})
	if err != nil {
		return err
	}
	return use(c)
}

// newClient returns a Client that does not list the caches which it opens, since the command does
// not know whether they have tags.
func (s *session) newClient() (*cache.Client, error) {
	client, err := cache.NewClient(s.rdb, cache.ClientOptions{Prefix: s.prefix, Timeout: s.timeout, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	directoryOf(client).KeepOut()
	return client, nil
}

func directoryOf(client *cache.Client) *directory.Directory {
	return l2.DirectoryOf(cacheaccess.OfClient(client).Conn)
}
