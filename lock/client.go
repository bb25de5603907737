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
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/pubsub"
	"github.com/corral/corral/internal/redisx/watchdog"
)

var renewScript = redisx.NewScript("renew_locks", redisx.PrimaryLua, lua("renew_locks"))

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
	counts      counters
	// tasks counts the Lock calls and the background work that Close must wait for.
	tasks *syncx.Group

	renewCall  redisx.Call
	repairCall redisx.Call // repairCall restores a read hold's TTLs without extending its lease.
	// idempotencyMillis is the TTL of an idempotency key, boxed once to save an allocation.
	idempotencyMillis any

	lastOwner     atomic.Uint64
	warnedOfToken atomic.Bool
	closeOnce     sync.Once

	mu    sync.Mutex
	holds map[*hold]struct{}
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
		opts:              opts,
		id:                rand.Text(),
		queues:            localQueues{messagesPerRelease: 1, byLock: make(map[queueKey]*localQueue)},
		tasks:             syncx.NewGroup(),
		renewCall:         redisx.Call{Script: renewScript, Merge: true, Args: []any{millis(opts.Lease)}},
		repairCall:        redisx.Call{Script: renewScript, Merge: true, Args: []any{0}},
		idempotencyMillis: millis(idempotencyTTL),
		holds:             make(map[*hold]struct{}),
	}
	c.hooks.Logger = opts.Logger
	c.instanceKey = instanceNameKey{client: c, period: max(opts.Lease, fairAllowance)}

	c.executor, err = redisx.New(rdb, redisx.Options{
		Timeout: opts.Timeout, SendWithin: idempotencyTTL - opts.Timeout, ReplicaWait: opts.ReplicaWait,
		Logger: opts.Logger, OnCall: c.afterRoundTrip, ProbeKeyPrefix: idempotencyKeyPrefix,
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

func (c *Client) afterRoundTrip(elapsed time.Duration, err error) {
	c.instanceKey.refresh()
	c.onRedis(elapsed, err)
}

// send runs op, and reports whether it finished before ctx ended. If it did not, the caller must
// not touch op again. If sentTwice is true, a copy of op may still be in flight.
//
// Where it can, send runs op on the calling goroutine, which measures 55% faster.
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
	select {
	case <-c.tasks.Ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
