package cache

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cache/internal/l1"
	"github.com/corral/corral/internal/base/hooks"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/cacheaccess"
	"github.com/corral/corral/internal/l2"
)

const (
	defaultShutdown = 5 * time.Second // bounds a Shutdown whose context has no deadline
	shutdownPoll    = 10 * time.Millisecond
)

// A Client is one instance's connection to the fleet: the pipelines, the one
// subscription and the watchdog that its caches share. It is safe for concurrent use.
type Client struct {
	opts      ClientOptions
	hooks     hooks.Runner[Hooks]
	followers hooks.List[cacheaccess.Follower]

	budget *l1.Budget // for the caches with no LocalBytes of their own, if the Client has any
	conn   l2.Conn
	tasks  *syncx.Group           // what outlives a cache: removals and followers
	closed func() <-chan struct{} // starts to close it, once

	mu     sync.RWMutex
	caches map[string]member
}

// A member is a Cache of any type, as its Client sees it.
type member interface {
	Stats() Stats
	hasTags() bool
	closing() bool
	whileOpen() context.Context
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
		Prefix: opts.Prefix, Instance: opts.Instance, Timeout: opts.Timeout, Logger: opts.Logger, OnCall: c.onRedis, Tasks: c.tasks,
		OnError: c.onBackgroundError,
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
	c := &Client{opts: opts, budget: l1.NewBudget(opts.LocalBytes), conn: l2.NoRedis(), tasks: syncx.NewGroup(), caches: make(map[string]member)}
	c.hooks.Logger = opts.Logger
	c.closed = sync.OnceValue(c.startClosing)
	return c
}

// register adds the cache that start returns, if its name is free.
func (c *Client) register(name string, start func() member) error {
	if namesake := c.member(name); namesake != nil && namesake.closing() { // another goroutine is closing it
		syncx.Await(c.tasks.Ctx, namesake.close(), monotime.Now().Add(defaultShutdown))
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
	if !c.tasks.Stopped() { // the Stats of a closed Client keep its caches
		delete(c.caches, name)
	}
}

func (c *Client) member(name string) member {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.caches[name]
}

func (c *Client) members() []member {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.caches))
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
	for c.Status().Pending > 0 && ctx.Err() == nil && !c.tasks.Stopped() {
		select {
		case <-ctx.Done():
		case <-time.After(shutdownPoll):
		}
	}
	err := c.Close()
	if left := c.Status().Pending; left > 0 {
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
	err := c.awaitClosed(c.closed())
	for _, cache := range c.members() {
		err = joinErrors(err, cache.closeError())
	}
	return err
}

func (c *Client) awaitClosed(closed <-chan struct{}) error {
	limit := defaultShutdown + 10*min(c.opts.Timeout, time.Hour)
	if !syncx.Await(context.Background(), closed, monotime.Now().Add(limit)) {
		return fmt.Errorf("corral/cache: Close has not finished after %v, so load locks may still be held: a codec or a function of the options may be blocked", limit)
	}
	return nil
}

func (c *Client) startClosing() <-chan struct{} {
	c.tasks.Stop(ErrClosed)
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		c.tasks.Wait() // first, or a late question would take a Strict lease again
		var closing sync.WaitGroup
		for _, cache := range c.members() {
			closing.Go(func() { <-cache.close() })
		}
		closing.Wait()
		c.budget.Close()
		c.conn.Close()
		if left := c.Status().Pending; left > 0 {
			c.opts.Logger.Warn("corral: closed with invalidations undelivered; those entries stay until their TTL", "count", left)
		}
	}()
	return closed
}
