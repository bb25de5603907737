package cache

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/crew"
	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/hooks"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/wake"
	"github.com/corral/corral/internal/watchdog"
)

// defaultShutdown bounds a Shutdown whose context has no deadline.
const defaultShutdown = 5 * time.Second

// A Client is one instance's connection to the fleet: the pipelines, the one
// subscription and the watchdog that its caches share. It is safe for concurrent use.
type Client struct {
	opts  ClientOptions
	hooks hooks.List[Hooks]

	// All nil in a local Client.
	link     *link.Link
	hub      *wake.Hub
	hints    *wake.Subscription
	watchdog *watchdog.Watchdog

	crew           *crew.Crew
	closeOnce      sync.Once
	publishRefused atomic.Bool

	mu     sync.RWMutex
	caches map[string]member
}

// A member is a Cache of any type, as its Client sees it.
type member interface {
	Stats() Stats
	hint(kind, body string)
	subscribed()
	close()
}

// NewClient returns a Client over rdb: a single server, Sentinel or Cluster. It
// does not wait for Redis, and succeeds while Redis is down.
func NewClient(rdb redis.UniversalClient, opts ClientOptions) (*Client, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("corral/cache: %w", err)
	}
	c := newClient(opts)
	if c.link, err = link.New(rdb, link.Options{Timeout: opts.Timeout, Logger: opts.Logger, OnCall: c.onRedis}); err != nil {
		return nil, fmt.Errorf("corral/cache: %w", err)
	}
	c.watchdog = watchdog.New(c.link)
	c.hub = wake.New(rdb, wake.Options{Timeout: opts.Timeout, Logger: opts.Logger})
	c.hints = c.hub.Subscribe(hint.Channel(opts.Prefix), wake.Handler{Message: c.route, Ready: c.subscribed})
	return c, nil
}

// NewLocalClient returns a Client with no Redis, for one process or a unit test.
// Its caches have L1 only, and otherwise behave as any other.
func NewLocalClient() *Client {
	opts, _ := ClientOptions{}.withDefaults()
	return newClient(opts)
}

func newClient(opts ClientOptions) *Client {
	return &Client{opts: opts, crew: crew.New(), caches: make(map[string]member)}
}

// register adds the cache that start returns, if its name is free.
func (c *Client) register(name string, start func() member) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.crew.Stopped() {
		return ErrClosed
	}
	if c.caches[name] != nil {
		return fmt.Errorf("corral/cache: this Client already has a cache named %q", name)
	}
	c.caches[name] = start()
	return nil
}

func (c *Client) members() []member {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.caches))
}

func (c *Client) route(message string) {
	name, kind, body := hint.Split(message)
	c.mu.RLock()
	cache := c.caches[name]
	c.mu.RUnlock()
	if cache != nil {
		cache.hint(kind, body)
	}
}

func (c *Client) subscribed() {
	for _, cache := range c.members() {
		cache.subscribed()
	}
}

// Shutdown waits until the invalidations of failed writes have been delivered,
// or ctx ends, and then closes the Client. If any are left, its error says how
// many and matches ErrUnavailable. Without a deadline it waits 5s at most.
func (c *Client) Shutdown(ctx context.Context) error {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultShutdown)
		defer cancel()
	}
	for c.Status().Pending > 0 && ctx.Err() == nil && !c.crew.Stopped() {
		select {
		case <-ctx.Done():
		case <-time.After(redeliveryInterval / 10):
		}
	}
	_ = c.Close()
	if left := c.Status().Pending; left > 0 {
		return fmt.Errorf("%w: %d invalidations were not delivered", ErrUnavailable, left)
	}
	return nil
}

// Close cancels loads, frees their locks, and stops the Client's goroutines.
// Later calls on its caches return ErrClosed. Invalidations that are still
// pending are logged and lost: Shutdown waits for them. rdb stays open.
func (c *Client) Close() error {
	c.closeOnce.Do(func() {
		c.crew.Stop(ErrClosed)
		c.crew.Wait() // first, or a late question would take a Strict lease again
		var closing sync.WaitGroup
		for _, cache := range c.members() {
			closing.Go(cache.close)
		}
		closing.Wait()
		if c.link != nil {
			c.hub.Close()
			c.watchdog.Close()
			c.link.Close()
		}
		if left := c.Status().Pending; left > 0 {
			c.opts.Logger.Warn("corral: closed with invalidations undelivered; those entries stay until their TTL", "count", left)
		}
	})
	return nil
}
