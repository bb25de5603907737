package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/keytext"
)

type written struct {
	Cache   string `json:"cache"`
	Keys    int    `json:"keys,omitempty"`
	Tags    int    `json:"tags,omitempty"`
	Cleared bool   `json:"cleared,omitempty"`
}

func (s *session) del(ctx context.Context, operands []string) error {
	keys, err := s.targets(ctx, operands, "key")
	if err != nil {
		return err
	}
	texts := make([]keytext.Verbatim, len(keys))
	for i, key := range keys {
		texts[i] = keytext.Verbatim(key)
	}
	return s.apply(written{Cache: operands[0], Keys: len(keys)}, func(c *anyCache) error { return c.Delete(ctx, texts...) })
}

func (s *session) delTags(ctx context.Context, operands []string) error {
	tags, err := s.targets(ctx, operands, "tag")
	if err != nil {
		return err
	}
	return s.apply(written{Cache: operands[0], Tags: len(tags)}, func(c *anyCache) error { return c.DeleteTags(ctx, tags...) })
}

func (s *session) clear(ctx context.Context, operands []string) error {
	if _, err := s.findCache(ctx, operands[0]); err != nil {
		return err
	}
	return s.apply(written{Cache: operands[0], Cleared: true}, func(c *anyCache) error { return c.Clear(ctx) })
}

// targets checks the cache, and returns the keys or tags that follow it, or else those on standard input.
func (s *session) targets(ctx context.Context, operands []string, noun string) ([]string, error) {
	if _, err := s.findCache(ctx, operands[0]); err != nil {
		return nil, err
	}
	if rest := operands[1:]; len(rest) > 1 || len(rest) == 1 && (rest[0] != "-" || s.literal) {
		return rest, nil
	}
	return s.readTargets(ctx, noun)
}

func (s *session) apply(w written, write func(*anyCache) error) error {
	switch err := s.withCache(w.Cache, write); {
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
	case w.Tags > 0:
		return table{{w.Cache + ": deleted " + count(w.Tags, "tag")}}
	}
	return table{{w.Cache + ": deleted " + count(w.Keys, "key")}}
}
