package lock

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"strconv"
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

// A Client makes locks, and has the pipelines, the subscriptions and the watchdog
// that they share. It is safe for concurrent use.
type Client struct {
	opts      Options
	link      *redisx.Executor
	hub       *pubsub.Hub
	watchdog  *watchdog.Watchdog
	prolong   redisx.Call
	uphold    redisx.Call // prolong, for a lease that is not renewed
	latchLife any         // in ms, boxed once
	id        string
	serial    atomic.Uint64
	hooks     hooks.Runner[Hooks]
	closed    sync.Once
	counts    counters
	queues    localQueues
	nameplate *nameplate

	warnedOfToken atomic.Bool

	tasks *syncx.Group // acquisitions, releases that are being retried, and the nameplate

	mu    sync.Mutex
	holds map[*hold]struct{}
}

// NewClient returns a Client over rdb: a single server, Sentinel or Cluster. It
// sends nothing, so it succeeds while Redis is down.
func NewClient(rdb redis.UniversalClient, opts Options) (*Client, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("corral/lock: %w", err)
	}
	c := &Client{
		opts: opts, id: rand.Text(), tasks: syncx.NewGroup(), latchLife: millis(opts.latchLife()),
		prolong: redisx.Call{Script: prolongScript, Merge: true, Args: []any{millis(opts.Lease)}},
		uphold:  redisx.Call{Script: prolongScript, Merge: true, Args: []any{0}},
		queues:  localQueues{copies: 1, byLock: make(map[queueKey]*localQueue)},
		holds:   make(map[*hold]struct{}),
	}
	c.hooks.Logger = opts.Logger
	c.nameplate = newNameplate(c)
	c.link, err = redisx.New(rdb, redisx.Options{
		Timeout: opts.Timeout, SendWithin: opts.latchLife() - opts.Timeout, ReplicaWait: opts.ReplicaWait, Logger: opts.Logger,
		OnCall: c.afterRoundTrip, Scratch: latchPrefix,
	})
	if err != nil {
		return nil, fmt.Errorf("corral/lock: %w", err)
	}
	c.watchdog = watchdog.New(c.link)
	c.hub = pubsub.New(rdb, pubsub.Options{Timeout: opts.Timeout, Logger: opts.Logger, Sharded: true})
	c.queues.subscribe = func(channel string, on pubsub.Handler) subscription { return c.hub.Subscribe(channel, on) }
	if c.link.MayBeCluster() {
		c.queues.copies = 2 // a release is published both plain and sharded
	}
	return c, nil
}

func (c *Client) afterRoundTrip(elapsed time.Duration, err error) {
	c.nameplate.refresh()
	c.onRedis(elapsed, err)
}

// newOwner returns a name that no other acquisition has, in Redisson's form.
func (c *Client) newOwner() string { return c.id + ":" + strconv.FormatUint(c.serial.Add(1), 10) }

// send gives op to Redis, and reports whether it ended before ctx did. If not, op must be left
// alone. If twice, a copy of op may still be on its way.
func (c *Client) send(ctx context.Context, op *redisx.Op) (ended, twice bool) {
	if ctx.Done() == nil {
		ended = c.link.TryInline(op)
	} else if deadline, has := ctx.Deadline(); !has || time.Until(deadline) > redisx.BriefTimeout {
		ended, twice = c.link.TryInlineBriefly(op)
	}
	if ended || twice && ctx.Err() != nil {
		return ended, false
	}
	select {
	case <-c.link.Send(op):
		return true, twice
	case <-ctx.Done():
		return false, twice
	}
}

// Close ends waits with ErrClosed, and leases with that cause. It lets their locks
// expire, since code may still be running under them. rdb stays open. A hook may call it.
func (c *Client) Close() error {
	c.closed.Do(func() {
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
		c.link.Close()
	})
	return nil
}
