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

// A writeReport says what was deleted. For del-tags -all, it has Caches in place of Cache.
type writeReport struct {
	Cache   string   `json:"cache,omitempty"`
	Caches  []string `json:"caches,omitempty"`
	Keys    int      `json:"keys,omitempty"`
	Tags    int      `json:"tags,omitempty"`
	Cleared bool     `json:"cleared,omitempty"`
}

func (s *session) del(ctx context.Context, operands []string) error {
	keys, err := s.keysOrTags(ctx, operands[1:], "key")
	if err != nil {
		return err
	}
	var texts []keytext.Verbatim
	for _, key := range withVariants(keys...) {
		texts = append(texts, keytext.Verbatim(key))
	}
	err = s.withCache(operands[0], forWriting, func(_ *cache.Client, c *anyCache) error { return c.Delete(ctx, texts...) })
	return s.printWrite(writeReport{Cache: operands[0], Keys: len(keys)}, err)
}

func (s *session) delTags(ctx context.Context, operands []string) error {
	if s.all {
		return s.delTagsInAll(ctx, operands)
	}
	tags, err := s.keysOrTags(ctx, operands[1:], "tag")
	if err != nil {
		return err
	}
	err = s.withCache(operands[0], forWriting, func(_ *cache.Client, c *anyCache) error {
		return c.DeleteTags(ctx, withVariants(tags...)...)
	})
	return s.printWrite(writeReport{Cache: operands[0], Tags: len(tags)}, err)
}

// delTagsInAll calls Client.DeleteTags. Unlike the library it can afford a SCAN on every run, so it
// also reaches caches that an older release has created since the directory was last scanned.
func (s *session) delTagsInAll(ctx context.Context, operands []string) error {
	found, err := s.listCaches(ctx, s.newFinder())
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return fmt.Errorf("there is no cache under the prefix %s: check -prefix, and the URL's database", quote(s.prefix))
	}
	tags, err := s.keysOrTags(ctx, operands, "tag")
	if err != nil {
		return err
	}

	client, err := s.newCacheClient()
	if err != nil {
		return err
	}
	defer client.Close()
	if err := directoryOf(client).Include(cacheNames(found)); err != nil {
		return fmt.Errorf("nothing was deleted: %w", err)
	}

	// The hook learns which caches DeleteTags writes to.
	result := writeReport{Tags: len(tags)}
	var mu sync.Mutex
	client.AddHooks(cache.Hooks{OnWrite: func(ctx context.Context, write cache.WriteInfo) (context.Context, func(error)) {
		mu.Lock()
		defer mu.Unlock()
		result.Caches = append(result.Caches, write.Cache)
		return ctx, nil
	}})
	err = client.DeleteTags(ctx, withVariants(tags...)...)
	slices.Sort(result.Caches)
	return s.printWrite(result, err)
}

func (s *session) clear(ctx context.Context, operands []string) error {
	err := s.withCache(operands[0], forWriting, func(_ *cache.Client, c *anyCache) error { return c.Clear(ctx) })
	return s.printWrite(writeReport{Cache: operands[0], Cleared: true}, err)
}

// printWrite prints w if the write succeeded, and otherwise explains its error.
func (s *session) printWrite(w writeReport, err error) error {
	switch {
	case errors.Is(err, cache.ErrUnavailable):
		return fmt.Errorf("the write was not delivered, or only in part, and is safe to repeat: %w", err)
	case err != nil:
		return fmt.Errorf("not every instance is known to have the write: %w", err)
	}
	s.print(w)
	return nil
}

func (w writeReport) table() table {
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
