package cache

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/corral/corral/internal/hooks"
	"github.com/corral/corral/internal/link"
)

// Hooks let a program watch a Client at work. Any of them may be nil. They run on
// the Client's own goroutines, so they must be quick and safe for concurrent use.
type Hooks struct {
	// OnLoad is called before a loader. The loader gets the context that it
	// returns, and done, unless nil, gets the outcome. Absence is no error.
	OnLoad func(ctx context.Context, load LoadInfo) (_ context.Context, done func(error))
	// OnRedis is called after each round trip, which several calls may share. err
	// matches ErrUnavailable if Redis could not serve it, and is else Redis's refusal.
	OnRedis func(elapsed time.Duration, err error)
	// OnError is called for errors that reach no caller: a failed background
	// refresh, a value that cannot be cached, a bad entry, an unanswered ledger.
	OnError func(cache string, err error)
}

// LoadInfo describes one call of a loader.
type LoadInfo struct {
	Cache      string // the cache's name
	Keys       int    // how many keys the loader is given
	Background bool   // a refresh, which no caller asked for
}

// AddHooks adds h to the Client's hooks, for its present and future caches, until
// remove is called. Work that is under way then may still call them.
func (c *Client) AddHooks(h Hooks) (remove func()) { return c.hooks.Add(h) }

func (c *Client) onLoad(ctx context.Context, load LoadInfo) (context.Context, func(error)) {
	return hooks.Begin(ctx, &c.hooks, load, func(h *Hooks) hooks.Span[LoadInfo] { return h.OnLoad })
}

func (c *Client) onRedis(elapsed time.Duration, err error) {
	if link.IsPassing(err) {
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	for _, h := range c.hooks.All() {
		if h.OnRedis != nil {
			h.OnRedis(elapsed, err)
		}
	}
}

func (c *Client) onError(cache string, err error) {
	for _, h := range c.hooks.All() {
		if h.OnError != nil {
			h.OnError(cache, err)
		}
	}
}

// A notice is a kind of trouble that is logged once a minute at most, per cache.
type notice string

const (
	noticeUncacheable notice = "corral: a value cannot be cached, so each read loads it"
	noticeBadEntry    notice = "corral: an entry cannot be read, and is loaded again"
	noticeRefresh     notice = "corral: a background refresh failed"
	noticeMemory      notice = "corral: Redis is at maxmemory and refuses entries: raise it, or set maxmemory-policy to allkeys-lru"
	noticeRefused     notice = "corral: Redis refuses a command: check the user's ACL against the documented one"

	noticeInterval = time.Minute
)

// report passes on an error that no caller gets.
func (c *Cache[K, V]) report(kind notice, err error) {
	c.client.onError(c.name, err)
	now := time.Now()
	last, logged := c.noticed.LoadOrStore(kind, now)
	if !logged || now.Sub(last.(time.Time)) >= noticeInterval && c.noticed.CompareAndSwap(kind, last, now) {
		c.client.opts.Logger.Warn(string(kind), "cache", c.name, "error", err)
	}
}

// reportRedis passes on a Redis error that no caller gets. The link logs outages.
func (c *Cache[K, V]) reportRedis(err error) {
	switch {
	case errors.Is(err, link.ErrDown) || errors.Is(err, link.ErrClosed):
	case link.IsPassing(err):
		c.client.onError(c.name, unavailable(err))
	case strings.Contains(err.Error(), "OOM "): // inside a script, older servers wrap it
		c.report(noticeMemory, err)
	default:
		c.report(noticeRefused, err)
	}
}
