package cache

import (
	"context"
	"time"

	"github.com/corral/corral/internal/base/hooks"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/redisx"
)

// Hooks let a program watch a Client at work. Any of them may be nil. The work waits for them, so
// they must be quick, and safe for concurrent use. Each call runs on a goroutine of its own. If it
// panics, or has not returned after a second, that is logged and the work goes on without it.
// A context that a hook returns cannot take away the caller's deadline, cancellation or values.
type Hooks struct {
	// OnLoad is called before a loader, which gets the context that OnLoad returns. done, unless
	// nil, is called with the loader's error, or with one that matches ErrOverloaded if the load
	// was cancelled because of an overload. Absence does not count as an error.
	OnLoad func(ctx context.Context, load LoadInfo) (_ context.Context, done func(error))
	// OnWrite is called before each write, and done, unless nil, is called with its error. A write
	// under InTransaction is reported when the transaction ends. Retries, and the writes of package
	// follow, are not reported.
	OnWrite func(ctx context.Context, write WriteInfo) (_ context.Context, done func(error))
	// OnRedis is called after each round trip, which several calls may share. err matches
	// ErrUnavailable if Redis could not serve the round trip. Any other err is Redis's refusal of a
	// command.
	OnRedis func(elapsed time.Duration, err error)
	// OnError is called for errors that reach no caller, such as a failed refresh, a value that
	// cannot be cached, a bad entry, or a failed poll of the invalidation log.
	OnError func(cache string, err error)
	// OnWrong is called for each entry that Options.Audit has found wrong, and removed.
	OnWrong func(WrongInfo)
}

// WriteInfo describes one write.
type WriteInfo struct {
	Cache string   // Cache is the cache's name, or "" if Client.DeleteTags could not list the caches.
	Keys  []string // Keys has the texts of the keys that the write removes or sets.
	Tags  []string // Tags has the tags that the write deletes.
	Set   bool     // Set says that the write gives Keys new values.
	Clear bool     // Clear says that the write removes everything.
}

// WrongInfo describes an entry that differed from what its loader returns.
type WrongInfo struct {
	Cache string // Cache is the cache's name.
	Key   string // Key is the key's text.
	// Field is the first field that differed, such as "shop.User.Email". If one side had no value,
	// it is the type's name alone.
	Field string
}

// LoadInfo describes one call of a loader.
type LoadInfo struct {
	Cache      string // Cache is the cache's name.
	Keys       int    // Keys is how many keys the loader is given.
	Background bool   // Background says that this is a refresh or an audit, which nobody waits for.
}

// AddHooks adds h to the Client's hooks, for its present and future caches, until
// remove is called. Work that is under way then may still call them.
func (c *Client) AddHooks(h Hooks) (remove func()) { return c.hooks.Add(h) }

func (c *Client) onLoad(ctx context.Context, load LoadInfo) (context.Context, func(error)) {
	return hooks.Begin(ctx, &c.hooks, "OnLoad", load, func(h *Hooks) hooks.Span[LoadInfo] { return h.OnLoad })
}

func (c *Client) onWrite(ctx context.Context, cache string, what *l2.Removal, isSet bool) (context.Context, func(error)) {
	info := WriteInfo{Cache: cache, Set: isSet, Clear: what.All}
	if !c.hooks.Empty() {
		info.Tags = cloneStrings(what.Tags) // A hook may keep them after the write has returned.
		for i := range what.Keys {
			info.Keys = append(info.Keys, what.Keys[i].Text)
		}
	}
	return hooks.Begin(ctx, &c.hooks, "OnWrite", info, func(h *Hooks) hooks.Span[WriteInfo] { return h.OnWrite })
}

func (c *Client) onRedis(elapsed time.Duration, err error) {
	c.hooks.Each(func(set *hooks.Set[Hooks]) {
		if set.Hooks.OnRedis != nil {
			set.Run("OnRedis", func() { set.Hooks.OnRedis(elapsed, redisx.MarkTransient(err, ErrUnavailable)) })
		}
	})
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
