package l2

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/hooks"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/cycle"
	"github.com/corral/corral/internal/l2/directory"
	"github.com/corral/corral/internal/l2/fleetlimit"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/pubsub"
	"github.com/corral/corral/internal/redisx/watchdog"
)

// waitLease is how long the waits of a dead instance's loaders are remembered.
const waitLease = 3 * time.Second

// Options configure a Conn. All are required but OnCall.
type Options struct {
	Prefix   string
	Instance string
	Timeout  time.Duration
	Logger   *slog.Logger
	OnCall   func(elapsed time.Duration, err error)
	// OnError hears of Redis's errors that reach no caller, for caches that need not be open.
	OnError func(cache string, err error)
	// Tasks has the redelivery of failed writes.
	Tasks *syncx.Group
}

// A conn is the pipelines, the one subscription and the watchdog of a Client.
type conn struct {
	Options
	*cycle.FleetDetector
	link           *redisx.Executor
	hub            *pubsub.Hub
	presence       *pubsub.Hub // see presenceHub
	hints          *pubsub.Subscription
	watchdog       *watchdog.Watchdog
	directory      *directory.Directory
	pendingTags    *pending // Tag deletes that wait for the directory to be read.
	rota           invalidation.IdlePoller
	publishRefused atomic.Bool // and logged
	undelivered    sync.Map    // each *pending that is being retried, or was at Close, so that it stays counted
	listeners      hooks.List[listener]

	mu     sync.RWMutex
	caches map[string]*redisL2
	// By name, for as long as any L2 has it: one that has closed goes on delivering, and its
	// namesake must not trust what it has failed to remove.
	pendings map[string]weak.Pointer[pending]
}

// Connect returns a Conn over rdb. It does not wait for Redis.
func Connect(rdb redis.UniversalClient, opts Options) (_ Conn, err error) {
	c := &conn{Options: opts, caches: make(map[string]*redisL2), pendings: make(map[string]weak.Pointer[pending])}
	c.link, err = redisx.New(rdb, redisx.Options{
		Timeout: opts.Timeout, Logger: opts.Logger, OnCall: opts.OnCall, OnPublishRefused: c.onPublishRefused, Scratch: opts.Prefix, PlainReads: true,
	})
	if err != nil {
		return nil, err
	}
	c.watchdog = watchdog.New(c.link)
	c.FleetDetector = cycle.NewFleetDetector(c.link, c.watchdog, opts.Prefix, waitLease)
	c.hub = pubsub.New(rdb, pubsub.Options{Timeout: opts.Timeout, Logger: opts.Logger})
	c.presence = presenceHub(rdb, c.hub, opts.Timeout)
	c.directory = &directory.Directory{Config: directory.Config{
		Redis: rdb, Executor: c.link, Hub: c.hub, Prefix: opts.Prefix, Timeout: opts.Timeout, Logger: opts.Logger,
		Closing: opts.Tasks.Ctx, OpenCaches: c.openCaches, ClearOnce: c.clearOnce,
	}}
	c.pendingTags = new(pending)
	c.pendings[AnyCache] = weak.Make(c.pendingTags)
	c.hints = c.hub.Subscribe(notification.Channel(opts.Prefix), pubsub.Handler{Message: c.route, Ready: c.subscribed, Lost: c.cutOff})
	return c, nil
}

func (c *conn) Reachable() bool { return c.link.Reachable() }

func (c *conn) Close() {
	c.directory.Close()
	c.hub.Close()
	if c.onCluster() {
		c.presence.Close()
	}
	c.watchdog.Close()
	c.link.Close()
}

func (c *conn) route(message string) {
	name, kind, body := notification.Split(message)
	c.mu.RLock()
	r := c.caches[name]
	c.mu.RUnlock()
	switch {
	case kind == notification.Follower:
		c.listeners.Each(func(l *listener) { l.tell(name, body) })
	case r == nil:
	case kind == notification.LockReleased:
		ids, _ := keyid.Parse(body)
		r.Local.Wake(ids)
	case kind == notification.LogRecord || kind == notification.LogRecords || kind == notification.StrictAck:
		r.ledger.HandleNotification(kind, body)
	case kind == notification.PermitsGranted && r.quota != nil:
		r.quota.HandleNotification(body)
	}
}

// subscribed makes up for the hints that were missed.
func (c *conn) subscribed() {
	c.mu.RLock()
	caches := maps.Clone(c.caches)
	c.mu.RUnlock()
	for _, r := range caches {
		r.ledger.Subscribed()
		r.Local.WakeAll()
	}
}

// cutOff is the first sign of a restart, and for a cache that nobody reads meanwhile the only one.
func (c *conn) cutOff() {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, r := range c.caches {
		r.View.Follower.SuspectRollback()
	}
}

// A redisL2 is one cache's L2 in Redis.
type redisL2 struct {
	Config
	conn    *conn
	store   *store.Store
	ledger  *invalidation.Log
	quota   *fleetlimit.Limiter // nil without MaxFleetLoads
	pending *pending
	outlook outlook
	errors  atomic.Uint64

	ensureListed    func() error // It comes from Directory.Opened.
	loggedSpellings atomic.Bool
}

func (c *conn) Open(cfg Config) L2 {
	r := &redisL2{Config: cfg, conn: c}
	r.store = store.New(store.Config{
		Prefix: c.Prefix, Cache: cfg.Name, Instance: c.Instance, Fingerprint: cfg.Fingerprints.Format2,
		Lease: cfg.LockLease, Grace: cfg.Grace, Sharded: c.link.Sharded, WatchesTags: r.watchesTags,
	})
	if cfg.MaxFleetLoads > 0 {
		r.quota = fleetlimit.Start(fleetlimit.Config{
			Executor: c.link, Watchdog: c.watchdog, Local: cfg.Limiter, Prefix: c.Prefix, Cache: cfg.Name,
			Limit: cfg.MaxFleetLoads, Lease: cfg.LockLease, PollInterval: r.PollInterval,
			OnError: func(err error) { cfg.OnError(fmt.Errorf("MaxLoads alone applies, in place of MaxFleetLoads: %w", err)) },
		})
	}
	follow := invalidation.Config{
		Executor: c.link, IdlePoller: &c.rota, Owner: logOwner{cfg.Local, r}, Prefix: c.Prefix, Cache: cfg.Name, MaxLag: cfg.View.MaxLag, Strict: cfg.View.Strict,
		Follower: &cfg.View.Follower, KeyFormat: cfg.spelling(), Subscribe: c.showPresence, OnCluster: c.onCluster(),
	}
	if cfg.Tagged || cfg.TextKeys {
		follow.Tombstones = &cfg.View.Tombstones
	}
	if cfg.Tagged {
		follow.ExtraChannel = directory.StrictChannel(c.Prefix)
	}
	c.mu.Lock() // so that a hint which follows the ledger's first answer finds it
	defer c.mu.Unlock()
	r.pending = cmp.Or(c.pendings[cfg.Name].Value(), new(pending))
	c.pendings[cfg.Name] = weak.Make(r.pending)
	r.ensureListed = c.directory.Opened(cfg.forDirectory())
	follow.BeforePoll = r.ensureListed
	r.ledger = invalidation.Open(follow)
	c.caches[cfg.Name] = r
	cfg.View.ledger = r.ledger
	r.inheritPendingTags()
	return r
}

func (r *redisL2) HasLocks() bool                  { return true }
func (r *redisL2) Position() invalidation.Position { return r.ledger.Position() }
func (r *redisL2) CatchUp(t monotime.Time) error   { return r.ledger.CatchUp(t) }

func (r *redisL2) Close() {
	if r.quota != nil {
		r.quota.Close()
	}
	r.ledger.Close()
	c := r.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.caches, r.Name)
	maps.DeleteFunc(c.pendings, func(_ string, p weak.Pointer[pending]) bool { return p.Value() == nil })
}

func (c *conn) Undelivered() (n int) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, p := range c.pendings {
		if p := p.Value(); p != nil {
			n += int(p.count.Load())
		}
	}
	return n
}

func (r *redisL2) Stats() Stats {
	return Stats{Errors: r.errors.Load(), Pending: int(r.pending.count.Load()), Lag: r.ledger.Lag()}
}

// logOwner is a cache as its ledger sees it.
type logOwner struct {
	Local
	l2 *redisL2
}

func (f logOwner) PollFailed(err error) { f.l2.OnError(err) }
func (f logOwner) IsSubscribed() bool   { return f.l2.conn.hints.Live() }
func (f logOwner) NotificationsLost()   { f.l2.conn.hub.Reconnect() }

// onPublishRefused says nothing if the subscription is refused too: the hub has.
func (c *conn) onPublishRefused() {
	if c.hints.Live() && !c.publishRefused.Swap(true) {
		c.Logger.Warn("corral: Redis refuses PUBLISH, so other instances notice writes late: grant the user +publish",
			"channel", notification.Channel(c.Prefix))
	}
}
