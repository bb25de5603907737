package cache

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache/internal/adaptive"
	"github.com/corral/corral/cache/internal/l1"
	"github.com/corral/corral/internal/base/hooks"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/l2"
)

const (
	defaultShutdown = 5 * time.Second // This bounds a Shutdown whose context has no deadline.
	shutdownPoll    = 10 * time.Millisecond
)

// A Client is one instance's connection to Redis. Its caches share its pipelines, its one
// subscription and the renewal of their locks. It is safe for concurrent use.
type Client struct {
	accessor[cacheaccess.Client]

	opts      ClientOptions
	hooks     hooks.Runner[Hooks]
	followers hooks.List[cacheaccess.Follower]

	budget    *l1.Budget // Caches with no LocalBytes of their own share budget, if it is positive.
	conn      l2.Conn
	tasks     *syncx.Group // tasks counts the work that can outlive a cache: removals and followers.
	closeOnce func() <-chan struct{}

	mu     sync.RWMutex
	caches map[string]anyCache
}

// An anyCache is a Cache of any type, as its Client sees it.
type anyCache interface {
	writeTarget
	Stats() Stats
	hasTags() bool
	adaptiveLimit() *adaptive.Limit
	closing() bool
	lifetime() context.Context
	remove(context.Context, *l2.Removal) error
	close() <-chan struct{}
	closeError() error
}

// NewClient returns a Client over rdb: a single server, Sentinel or Cluster. It
// does not wait for Redis, and succeeds while Redis is down.
func NewClient(rdb redis.UniversalClient, opts ClientOptions) (*Client, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("corral/cache: %w", err)
	}
	c := newClient(opts)
	c.conn, err = l2.Connect(rdb, l2.Options{
		Prefix:   opts.Prefix,
		Instance: opts.Instance,
		Timeout:  opts.Timeout,
		Logger:   opts.Logger,
		Tasks:    c.tasks,
		OnCall:   c.onRedis,
		OnSignal: c.receiveSignal,
		OnError:  func(cache string, err error) { (&warnings{client: c, cache: cache}).redis(err) },
	})
	if err != nil {
		return nil, fmt.Errorf("corral/cache: %w", err)
	}
	return c, nil
}

// NewLocalClient returns a Client with no Redis, for one process or a unit test.
// Its caches have L1 only, and otherwise behave as any other.
func NewLocalClient() *Client {
	opts, _ := ClientOptions{}.withDefaults()
	return newClient(opts)
}

func newClient(opts ClientOptions) *Client {
	c := &Client{
		opts:   opts,
		budget: l1.NewBudget(opts.LocalBytes),
		conn:   l2.NoRedis(),
		tasks:  syncx.NewGroup(),
		caches: make(map[string]anyCache),
	}
	c.accessor = cacheaccess.NewAccessor(c.internals)
	c.hooks.Logger = opts.Logger
	c.closeOnce = sync.OnceValue(c.startClosing)
	return c
}

// register calls start and adds the cache that it returns, if name is free.
func (c *Client) register(name string, start func() anyCache) error {
	// Another goroutine may be closing a cache of this name, which will free the name.
	if old := c.cacheNamed(name); old != nil && old.closing() {
		syncx.Await(c.tasks.Ctx, old.close(), monotime.Now().Add(defaultShutdown))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tasks.Stopped() {
		return ErrClosed
	}
	if c.caches[name] != nil {
		return fmt.Errorf("corral/cache: this Client already has a cache named %q", name)
	}
	c.caches[name] = start()
	return nil
}

func (c *Client) unregister(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.tasks.Stopped() { // A closed Client keeps its caches, for Stats.
		delete(c.caches, name)
	}
}

func (c *Client) cacheNamed(name string) anyCache {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.caches[name]
}

// allCaches returns a copy of the Client's caches, by name.
func (c *Client) allCaches() map[string]anyCache {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return maps.Clone(c.caches)
}

// Shutdown waits until the invalidations of failed writes have been delivered, or ctx ends, and
// then closes the Client. If any are still undelivered, its error says how many and matches
// ErrUnavailable. If ctx has no deadline, it waits 5s at most.
func (c *Client) Shutdown(ctx context.Context) error {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultShutdown)
		defer cancel()
	}
	for c.conn.Pending() > 0 && ctx.Err() == nil && !c.tasks.Stopped() {
		syncx.Await(ctx, nil, monotime.Now().Add(shutdownPoll))
	}
	err := c.Close()
	if left := c.conn.Pending(); left > 0 {
		return joinErrors(fmt.Errorf("%w: %d invalidations were not delivered", ErrUnavailable, left), err)
	}
	return err
}

// Close cancels loads, frees their locks, and stops the Client's goroutines. Later calls on its
// caches return ErrClosed. Invalidations that are still pending get one more try, and are then
// logged and lost: Shutdown waits for them. rdb stays open. A hook may call Close.
//
// Its error matches ErrUnavailable if a load that was under way could not free its lock. Other
// instances then wait for that key until the LockLease ends. It also returns an error if it has not
// finished after 5s and ten times the Timeout, as when an unmarshaler blocks. The closing then goes
// on in the background.
func (c *Client) Close() error {
	err := c.awaitClosed(c.closeOnce())
	for _, cache := range c.allCaches() {
		err = joinErrors(err, cache.closeError())
	}
	return err
}

func (c *Client) awaitClosed(closed <-chan struct{}) error {
	limit := defaultShutdown + 10*min(c.opts.Timeout, time.Hour)
	if !syncx.Await(context.Background(), closed, monotime.Now().Add(limit)) {
		return fmt.Errorf("corral/cache: Close has not finished after %v, so load locks may still be held: "+
			"a codec or a function of the options may be blocked", limit)
	}
	return nil
}

func (c *Client) startClosing() <-chan struct{} {
	c.tasks.Stop(ErrClosed)
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		c.tasks.Wait() // A write that polled a closed cache's log would take a Strict lease again.
		var closing sync.WaitGroup
		for _, cache := range c.allCaches() {
			closing.Go(func() { <-cache.close() })
		}
		closing.Wait()
		c.budget.Close()
		c.conn.Close()
		if left := c.conn.Pending(); left > 0 {
			c.opts.Logger.Warn("corral: closed with invalidations undelivered; those entries stay until their TTL", "count", left)
		}
	}()
	return closed
}
