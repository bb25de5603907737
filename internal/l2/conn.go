package l2

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/hooks"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/cycle"
	"github.com/corral/corral/internal/l2/directory"
	"github.com/corral/corral/internal/l2/election"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/l2/overload"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/pubsub"
	"github.com/corral/corral/internal/redisx/watchdog"
)

// waitLease is how long Redis remembers what the loaders of a dead instance were waiting for.
const waitLease = 3 * time.Second

// Options configure a Conn. All but OnCall and OnSignal are required.
type Options struct {
	Prefix   string
	Instance string
	Timeout  time.Duration
	Logger   *slog.Logger
	// OnCall is called after each round trip.
	OnCall func(elapsed time.Duration, err error)
	// OnError gets the Redis errors that reach no caller, for caches that need not be open here.
	OnError func(cache string, err error)
	// OnSignal gets the overload signals of all caches, which need not be open here.
	OnSignal func(cache string, signal overload.Signal)
	// Tasks runs the retries of failed writes.
	Tasks *syncx.Group
}

// A conn is the Conn of a Client with Redis.
type conn struct {
	Options
	executor      *redisx.Executor
	watchdog      *watchdog.Watchdog
	cycles        *cycle.FleetDetector
	directory     *directory.Directory
	idlePoller    invalidation.IdlePoller
	hub           *pubsub.Hub
	presenceHub   *pubsub.Hub // Strict caches subscribe here, so that scripts can count them.
	notifications *pubsub.Subscription
	elections     hooks.List[electionListener]
	pending       pending

	loggedPublishRefusal atomic.Bool

	mu     sync.RWMutex
	caches map[string]*redisL2
}

type electionListener struct {
	topic  string
	notify func(body string)
}

// Connect returns a Conn over rdb. It does not wait for Redis.
func Connect(rdb redis.UniversalClient, opts Options) (_ Conn, err error) {
	c := &conn{Options: opts, caches: make(map[string]*redisL2)}
	c.pending = pending{byCache: make(map[string]pendingSet), retrying: make(map[string]bool)}
	c.executor, err = redisx.New(rdb, redisx.Options{
		Timeout:          opts.Timeout,
		Logger:           opts.Logger,
		OnCall:           opts.OnCall,
		OnConnect:        c.suspectRollback,
		OnPublishRefused: c.onPublishRefused,
		ProbeKeyPrefix:   opts.Prefix,
		PlainReads:       true,
	})
	if err != nil {
		return nil, err
	}
	c.watchdog = watchdog.New(c.executor)
	c.cycles = cycle.NewFleetDetector(c.executor, c.watchdog, opts.Prefix, waitLease)

	c.hub = pubsub.New(rdb, pubsub.Options{Timeout: opts.Timeout, Logger: opts.Logger})
	c.presenceHub = c.hub
	if _, isCluster := rdb.(*redis.ClusterClient); isCluster {
		// A script counts only its own node's subscribers, so Cluster needs sharded channels. This
		// Hub connects only if it is used, and leaves it to the other to log a refusal.
		silent := slog.New(slog.DiscardHandler)
		c.presenceHub = pubsub.New(rdb, pubsub.Options{Timeout: opts.Timeout, Logger: silent, Sharded: true})
	}
	c.directory = &directory.Directory{Config: directory.Config{
		Redis:      rdb,
		Executor:   c.executor,
		Hub:        c.hub,
		Prefix:     opts.Prefix,
		Timeout:    opts.Timeout,
		Logger:     opts.Logger,
		Closing:    opts.Tasks.Ctx,
		OpenCaches: c.describeOpenCaches,
		ClearOnce:  c.clearOnce,
	}}
	handler := pubsub.Handler{Message: c.route, Ready: c.onSubscribed, Lost: c.suspectRollback}
	c.notifications = c.hub.Subscribe(notification.Channel(opts.Prefix), handler)
	return c, nil
}

// DirectoryOf returns the directory of caches of c, which must come from Connect.
func DirectoryOf(c Conn) *directory.Directory { return c.(*conn).directory }

func (c *conn) Reachable() bool { return c.executor.Reachable() }
func (c *conn) Pending() int    { return int(c.pending.total.Load()) }
func (c *conn) onCluster() bool { return c.presenceHub != c.hub }

func (c *conn) RegisterWait(loading, awaited []string) (*cycle.Cycle, func(), error) {
	return c.cycles.Wait(loading, awaited)
}

func (c *conn) Election(name string, notify func(string)) (*election.Election, func()) {
	leave := c.elections.Add(electionListener{election.Topic(name), notify})
	return election.New(c.executor, c.Prefix, name), leave
}

func (c *conn) Signal(cache string, signal overload.Signal) {
	overload.Send(c.executor, c.Prefix, cache, signal)
}
func (c *conn) CanSignal() bool { return c.Reachable() && c.notifications.Live() }

func (c *conn) Close() {
	c.directory.Close()
	c.hub.Close()
	if c.onCluster() {
		c.presenceHub.Close()
	}
	c.watchdog.Close()
	c.executor.Close()
}

// route passes a notification to whatever in this process it concerns.
func (c *conn) route(message string) {
	name, kind, body := notification.Split(message)
	if kind == notification.Follower {
		c.elections.Each(func(listener *electionListener) {
			if listener.topic == name {
				listener.notify(body)
			}
		})
		return
	}
	if kind == notification.Overload {
		if signal, ok := overload.Parse(body); ok && c.OnSignal != nil {
			c.OnSignal(name, signal)
		}
		return
	}
	r := c.openCache(name)
	if r == nil {
		return
	}
	switch kind {
	case notification.LogRecord, notification.LogRecords, notification.StrictAck:
		r.log.HandleNotification(kind, body)
	case notification.LockReleased:
		ids, _ := keyid.Parse(body)
		r.Wake(ids)
	case notification.PermitsGranted:
		if r.fleetLimit != nil {
			r.fleetLimit.HandleNotification(body)
		}
	}
}

// onSubscribed makes up for the notifications that were missed while there was no subscription.
func (c *conn) onSubscribed() {
	for _, r := range c.openCaches() {
		r.log.Subscribed()
		r.WakeAll()
	}
}

// suspectRollback runs at each sign that Redis may have restarted with older data. For a cache that
// nobody reads during the restart, the only sign is a lost subscription. But a fetch may reach the
// new server before that loss is noticed, so a new connection counts too.
func (c *conn) suspectRollback() {
	for _, r := range c.openCaches() {
		r.View.Follower.SuspectRollback()
	}
}

// onPublishRefused logs once. If SUBSCRIBE is refused too, the Hub has already logged that.
func (c *conn) onPublishRefused() {
	if c.notifications.Live() && !c.loggedPublishRefusal.Swap(true) {
		c.Logger.Warn("corral: Redis refuses PUBLISH, so other instances notice writes late: grant the user +publish",
			"channel", notification.Channel(c.Prefix))
	}
}

func (c *conn) subscribeForPresence(channel string) (cancel func()) {
	return c.presenceHub.Subscribe(channel, pubsub.Handler{Message: func(string) {}, Ready: func() {}}).Cancel
}

func (c *conn) openCache(name string) *redisL2 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.caches[name]
}

func (c *conn) openCaches() []*redisL2 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.caches))
}

func (c *conn) describeOpenCaches() (caches []directory.Cache) {
	for _, r := range c.openCaches() {
		caches = append(caches, r.forDirectory())
	}
	return caches
}

// clearOnce clears the caches that are the keys of tokens. The directory retries after an error.
func (c *conn) clearOnce(tokens map[string]string) error {
	return c.writeToEach(slices.Collect(maps.Keys(tokens)), func(r *redisL2) error {
		return r.log.ClearOnce(tokens[r.Name])
	})
}
