package lock

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/crew"
	"github.com/corral/corral/internal/hooks"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/wake"
	"github.com/corral/corral/internal/watchdog"
)

// A Client makes locks, and has the pipelines, the subscriptions and the watchdog
// that they share. It is safe for concurrent use.
type Client struct {
	opts     Options
	link     *link.Link
	hub      *wake.Hub
	watchdog *watchdog.Watchdog
	calls    map[*kind]*calls
	prolong  link.Call
	id       string
	serial   atomic.Uint64
	hooks    hooks.List[Hooks]
	counts   counters

	crew      *crew.Crew // acquisitions, and releases that are being retried
	closeOnce sync.Once

	mu    sync.Mutex
	rooms map[string]*room // by channel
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
		opts: opts, id: rand.Text(), crew: crew.New(), calls: newCalls(),
		prolong: link.Call{Script: prolongScript, Merge: true, Args: []any{millis(opts.Lease)}},
		rooms:   make(map[string]*room), holds: make(map[*hold]struct{}),
	}
	c.link, err = link.New(rdb, link.Options{Timeout: opts.Timeout, ReplicaWait: opts.ReplicaWait, Logger: opts.Logger, OnCall: c.onRedis})
	if err != nil {
		return nil, fmt.Errorf("corral/lock: %w", err)
	}
	c.watchdog = watchdog.New(c.link)
	c.hub = wake.New(rdb, wake.Options{Timeout: opts.Timeout, Logger: opts.Logger, Sharded: true})
	return c, nil
}

// newOwner returns a name that no other acquisition has, in Redisson's form.
func (c *Client) newOwner() string { return c.id + ":" + strconv.FormatUint(c.serial.Add(1), 10) }

// run sends op, and reports whether it ended before ctx did. If not, op must be left alone.
func (c *Client) run(ctx context.Context, op *link.Op) bool {
	if ctx.Done() == nil && c.link.TryHere(op) {
		return true
	}
	select {
	case <-c.link.Send(op):
		return true
	case <-ctx.Done():
		return false
	}
}

// Close ends waits with ErrClosed, and leases with that cause. It lets their locks
// expire, since code may still be running under them. rdb stays open.
func (c *Client) Close() error {
	c.closeOnce.Do(func() {
		c.crew.Stop(ErrClosed)
		c.mu.Lock()
		holds := maps.Clone(c.holds)
		c.mu.Unlock()
		for h := range holds {
			h.end(ErrClosed)
		}
		c.crew.Wait()
		c.watchdog.Close()
		c.hub.Close()
		c.link.Close()
	})
	return nil
}
