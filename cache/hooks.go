package cache

import (
	"context"
	"strings"
	"time"

	"github.com/corral/corral/internal/base/hooks"
	"github.com/corral/corral/internal/l2"
)

// Hooks let a program watch a Client at work. Any of them may be nil. The work waits for them, so
// they must be quick, and safe for concurrent use. Each call runs on a goroutine of its own. If it
// panics, or has not returned after a second, that is logged and the work goes on without it.
// A context that a hook returns cannot take away the caller's deadline, cancellation or values.
type Hooks struct {
	// OnLoad is called before a loader. The loader gets the context that it
	// returns, and done, unless nil, gets the outcome. Absence is no error.
	OnLoad func(ctx context.Context, load LoadInfo) (_ context.Context, done func(error))
	// OnWrite is called before each write, and done, unless nil, gets the outcome. A write under
	// InTransaction is told as that ends. Those of package follow, and retries, are not told.
	OnWrite func(ctx context.Context, write WriteInfo) (_ context.Context, done func(error))
	// OnRedis is called after each round trip, which several calls may share. err
	// matches ErrUnavailable if Redis could not serve it, and is else Redis's refusal.
	OnRedis func(elapsed time.Duration, err error)
	// OnError is called for errors that reach no caller: a failed background
	// refresh, a value that cannot be cached, a bad entry, an unanswered ledger.
	OnError func(cache string, err error)
	// OnWrong is called for each entry that Options.Audit has found wrong, and removed.
	OnWrong func(WrongInfo)
}

// WriteInfo describes one write.
type WriteInfo struct {
	Cache string   // the cache's name; empty if Client.DeleteTags could not find out which caches there are
	Keys  []string // the texts of the keys that it removes, or sets
	Tags  []string // those that it removes
	Set   bool     // it gives Keys new values
	Clear bool     // it removes everything
}

// WrongInfo describes an entry that differed from what its loader returns.
type WrongInfo struct {
	Cache string // the cache's name
	Key   string // the key's text
	Field string // the first that differed, such as "shop.User.Email"; the type alone if one side is absent
}

// LoadInfo describes one call of a loader.
type LoadInfo struct {
	Cache      string // the cache's name
	Keys       int    // how many keys the loader is given
	Background bool   // a refresh or an audit, which no caller asked for
}

// AddHooks adds h to the Client's hooks, for its present and future caches, until
// remove is called. Work that is under way then may still call them.
func (c *Client) AddHooks(h Hooks) (remove func()) { return c.hooks.Add(h) }

func (c *Client) onLoad(ctx context.Context, load LoadInfo) (context.Context, func(error)) {
	return hooks.Begin(ctx, &c.hooks, "OnLoad", load, func(h *Hooks) hooks.Span[LoadInfo] { return h.OnLoad })
}

func (c *Client) onWrite(ctx context.Context, cache string, what *l2.Removal, set bool) (context.Context, func(error)) {
	info := WriteInfo{Cache: cache, Set: set, Clear: what.All}
	if !c.hooks.Empty() {
		for _, tag := range what.Tags {
			info.Tags = append(info.Tags, strings.Clone(tag)) // A hook may keep it past the call.
		}
		for i := range what.Keys {
			info.Keys = append(info.Keys, what.Keys[i].Text)
		}
	}
	return hooks.Begin(ctx, &c.hooks, "OnWrite", info, func(h *Hooks) hooks.Span[WriteInfo] { return h.OnWrite })
}

func (c *Client) onRedis(elapsed time.Duration, err error) {
	hooks.OnRedis(&c.hooks, elapsed, err, ErrUnavailable, func(h *Hooks) func(time.Duration, error) { return h.OnRedis })
}

func (c *Client) onError(cache string, err error) {
	c.hooks.Each(func(set *hooks.Set[Hooks]) {
		if set.Hooks.OnError != nil {
			set.Run("OnError", func() { set.Hooks.OnError(cache, err) })
		}
	})
}

func (c *Client) onWrong(info WrongInfo) {
	c.hooks.Each(func(set *hooks.Set[Hooks]) {
		if set.Hooks.OnWrong != nil {
			set.Run("OnWrong", func() { set.Hooks.OnWrong(info) })
		}
	})
}
