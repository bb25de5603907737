package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/keys/keytext"
)

type written struct {
	Cache   string   `json:"cache,omitempty"`
	Caches  []string `json:"caches,omitempty"` // These take its place for del-tags -all.
	Keys    int      `json:"keys,omitempty"`
	Tags    int      `json:"tags,omitempty"`
	Cleared bool     `json:"cleared,omitempty"`
}

func (s *session) del(ctx context.Context, operands []string) error {
	if _, err := s.findCache(ctx, operands[0]); err != nil {
		return err
	}
	keys, err := s.targets(ctx, operands[1:], "key")
	if err != nil {
		return err
	}
	texts := make([]keytext.Verbatim, len(keys.spellings))
	for i, key := range keys.spellings {
		texts[i] = keytext.Verbatim(key)
	}
	err = s.withCache(operands[0], func(c *anyCache) error { return c.Delete(ctx, texts...) })
	return s.report(written{Cache: operands[0], Keys: keys.given}, err)
}

func (s *session) delTags(ctx context.Context, operands []string) error {
	if s.all {
		return s.delTagsInAll(ctx, operands)
	}
	if _, err := s.findCache(ctx, operands[0]); err != nil {
		return err
	}
	tags, err := s.targets(ctx, operands[1:], "tag")
	if err != nil {
		return err
	}
	err = s.withCache(operands[0], func(c *anyCache) error { return c.DeleteTags(ctx, tags.spellings...) })
	return s.report(written{Cache: operands[0], Tags: tags.given}, err)
}

// delTagsInAll is Client.DeleteTags. Unlike the library it can afford a SCAN on every run, so it
// also reaches the caches that an older release has made since the directory was last scanned.
func (s *session) delTagsInAll(ctx context.Context, operands []string) error {
	found, err := s.listCaches(ctx, s.finder())
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return fmt.Errorf("there is no cache under the prefix %s: check -prefix, and the URL's database", quote(s.prefix))
	}
	tags, err := s.targets(ctx, operands, "tag")
	if err != nil {
		return err
	}

	client, err := s.newClient()
	if err != nil {
		return err
	}
	defer client.Close()
	var names []string
	for _, ledger := range found {
		names = append(names, ledger.Cache)
	}
	if err := directoryOf(client).Include(names); err != nil {
		return fmt.Errorf("nothing was deleted: %w", err)
	}

	result := written{Tags: tags.given}
	var mu sync.Mutex
	client.AddHooks(cache.Hooks{OnWrite: func(ctx context.Context, write cache.WriteInfo) (context.Context, func(error)) {
		mu.Lock()
		defer mu.Unlock()
		result.Caches = append(result.Caches, write.Cache)
		return ctx, nil
	}})
	err = client.DeleteTags(ctx, tags.spellings...)
	slices.Sort(result.Caches)
	return s.report(result, err)
}

func (s *session) clear(ctx context.Context, operands []string) error {
	if _, err := s.findCache(ctx, operands[0]); err != nil {
		return err
	}
	err := s.withCache(operands[0], func(c *anyCache) error { return c.Clear(ctx) })
	return s.report(written{Cache: operands[0], Cleared: true}, err)
}

// report prints what a write has done, or explains its error.
func (s *session) report(w written, err error) error {
	switch {
	case errors.Is(err, cache.ErrUnavailable):
		return fmt.Errorf("the write was not delivered, or only in part, and is safe to repeat: %w", err)
	case err != nil:
		return fmt.Errorf("not every instance is known to have the write: %w", err)
	}
	s.print(w)
	return nil
}

func (w written) table() table {
	switch {
	case w.Cleared:
		return table{{w.Cache + ": cleared"}}
	case w.Caches != nil:
		return table{{"deleted " + count(w.Tags, "tag") + " in " + strings.Join(w.Caches, ", ")}}
	case w.Tags > 0:
		return table{{w.Cache + ": deleted " + count(w.Tags, "tag")}}
	}
	return table{{w.Cache + ": deleted " + count(w.Keys, "key")}}
}
