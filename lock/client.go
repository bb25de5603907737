package lock

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/hooks"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/pubsub"
	"github.com/corral/corral/internal/redisx/watchdog"
)

// A Client makes locks. Its locks share its pipelines, its subscriptions and its watchdog. It is
// safe for concurrent use.
type Client struct {
	opts        Options
	id          string
	executor    *redisx.Executor
	hub         *pubsub.Hub
	watchdog    *watchdog.Watchdog
	queues      localQueues
	instanceKey instanceNameKey
	hooks       hooks.Runner[Hooks]
	// tasks counts the Lock calls and the background work that Close must wait for.
	tasks *syncx.Group

	renewCall      redisx.Call
	idempotencyTTL time.Duration

	lastOwner     atomic.Uint64
	warnedOfToken atomic.Bool
	closeOnce     sync.Once

	mu    sync.Mutex
	holds map[*hold]struct{}
	stats Stats
}

// NewClient returns a Client that uses rdb, which may be a single server, Sentinel or Cluster. It
// sends nothing, so it succeeds while Redis is down.
func NewClient(rdb redis.UniversalClient, opts Options) (*Client, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("corral/lock: %w", err)
	}
	// An idempotency key must last longer than a command can be in flight.
	idempotencyTTL := max(4*opts.Timeout, 10*time.Second)
	c := &Client{
		opts:           opts,
		id:             rand.Text(),
		queues:         localQueues{messagesPerRelease: 1, byLock: make(map[queueKey]*localQueue)},
		tasks:          syncx.NewGroup(),
		renewCall:      redisx.Call{Script: renewScript, Merge: true, Args: []any{millis(opts.Lease)}},
		idempotencyTTL: idempotencyTTL,
		holds:          make(map[*hold]struct{}),
	}
	c.hooks.Logger = opts.Logger
	c.instanceKey = instanceNameKey{client: c, period: max(opts.Lease, fairAllowance)}

	c.executor, err = redisx.New(rdb, redisx.Options{
		Timeout: opts.Timeout, SendWithin: idempotencyTTL - opts.Timeout, ReplicaWait: opts.ReplicaWait,
		Logger: opts.Logger, OnCall: c.onRoundTrip, ProbeKeyPrefix: idempotencyKeyPrefix,
	})
	if err != nil {
		return nil, fmt.Errorf("corral/lock: %w", err)
	}
	c.watchdog = watchdog.New(c.executor)
	c.hub = pubsub.New(rdb, pubsub.Options{Timeout: opts.Timeout, Logger: opts.Logger, Sharded: true})
	c.queues.subscribe = func(channel string, on pubsub.Handler) subscription { return c.hub.Subscribe(channel, on) }
	if c.executor.MayBeCluster() {
		c.queues.messagesPerRelease = 2 // A release is published both plain and sharded.
	}
	return c, nil
}

// send runs op, and reports whether it finished before ctx ended. If it did not, the caller must
// not touch op again. If sentTwice is true, a copy of op may still be in flight. Where it can, send
// runs op on the calling goroutine, which makes a lock and unlock 55% faster.
func (c *Client) send(ctx context.Context, op *redisx.Op) (finished, sentTwice bool) {
	var sentInline bool
	if ctx.Done() == nil {
		finished = c.executor.TryInline(op)
	} else if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > redisx.BriefTimeout {
		finished, sentInline = c.executor.TryInlineBriefly(op)
	}
	if finished || (sentInline && ctx.Err() != nil) {
		return finished, false
	}

	select {
	case <-c.executor.Send(op):
		return true, sentInline
	case <-ctx.Done():
		return false, sentInline
	}
}

// Close makes waiting calls return ErrClosed, and ends every lease with that cause. It leaves the
// locks to expire, because code may still be running under them. It does not close the go-redis
// client. A hook may call it.
func (c *Client) Close() error {
	c.closeOnce.Do(func() {
		c.tasks.Stop(ErrClosed)
		c.mu.Lock()
		holds := maps.Clone(c.holds)
		c.mu.Unlock()
		for h := range holds {
			h.end(ErrClosed)
		}

		c.tasks.Wait()
		c.watchdog.Close()
		c.hub.Close()
		c.executor.Close()
	})
	return nil
}

// pause sleeps for d. It returns false if the Client is closed first.
func (c *Client) pause(d time.Duration) bool {
	syncx.Await(c.tasks.Ctx, nil, monotime.Now().Add(d))
	return !c.tasks.Stopped()
}

// Stats describes a Client's work since it was made. A call on a Multi counts once, on the Client
// of its first lock.
type Stats struct {
	Acquired    uint64 // Acquired counts the calls that got their lock.
	NotAcquired uint64 // NotAcquired counts the calls that gave up because the lock was taken.
	Waits       uint64 // Waits counts the calls that had to wait, whatever the outcome.
	Lost        uint64 // Lost counts the locks that were lost before their Unlock.
	RedisErrors uint64 // RedisErrors counts the round trips that failed.

	WaitTime time.Duration // WaitTime is the total time spent in calls that acquire a lock.
	HoldTime time.Duration // HoldTime is the total time from acquiring a lease to its Unlock.

	Waiting int // Waiting is the number of calls that are currently acquiring a lock.
	Held    int // Held is the number of locks that are currently held in Redis.
}

// Stats returns the Client's current statistics.
func (c *Client) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := c.stats
	stats.RedisErrors = c.executor.Failures()
	stats.Held = len(c.holds)
	return stats
}

func (c *Client) count(update func(*Stats)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	update(&c.stats)
}
