package remote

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

	"github.com/corral/corral/internal/cycle"
	"github.com/corral/corral/internal/directory"
	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/hooks"
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/quota"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
	"github.com/corral/corral/internal/wake"
	"github.com/corral/corral/internal/watchdog"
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
	Tasks *tasks.Group
}

// A conn is the pipelines, the one subscription and the watchdog of a Client.
type conn struct {
	Options
	*cycle.Fleet
	link           *link.Link
	hub            *wake.Hub
	presence       *wake.Hub // see presenceHub
	hints          *wake.Subscription
	watchdog       *watchdog.Watchdog
	directory      *directory.Directory
	pendingTags    *pending // Tag deletes that wait for the directory to be read.
	rota           ledger.Rota
	publishRefused atomic.Bool // and logged
	undelivered    sync.Map    // each *pending that is being retried, or was at Close, so that it stays counted
	listeners      hooks.List[listener]

	mu     sync.RWMutex
	caches map[string]*redisL2
	// By name, for as long as any L2 has it: one that has closed goes on delivering, and its namesake
	// must not trust what it has failed to remove.
	pendings map[string]weak.Pointer[pending]
}

// Connect returns a Conn over rdb. It does not wait for Redis.
func Connect(rdb redis.UniversalClient, opts Options) (_ Conn, err error) {
	c := &conn{Options: opts, caches: make(map[string]*redisL2), pendings: make(map[string]weak.Pointer[pending])}
	c.link, err = link.New(rdb, link.Options{
		Timeout: opts.Timeout, Logger: opts.Logger, OnCall: opts.OnCall, OnPublishRefused: c.onPublishRefused, Scratch: opts.Prefix, Glances: true,
	})
	if err != nil {
		return nil, err
	}
	c.watchdog = watchdog.New(c.link)
	c.Fleet = cycle.NewFleet(c.link, c.watchdog, opts.Prefix, waitLease)
	c.hub = wake.New(rdb, wake.Options{Timeout: opts.Timeout, Logger: opts.Logger})
	c.presence = presenceHub(rdb, c.hub, opts.Timeout)
	c.directory = &directory.Directory{Config: directory.Config{
		Redis: rdb, Link: c.link, Hub: c.hub, Prefix: opts.Prefix, Timeout: opts.Timeout, Logger: opts.Logger,
		Closing: opts.Tasks.Ctx, OpenCaches: c.openCaches, ClearOnce: c.clearOnce,
	}}
	c.pendingTags = new(pending)
	c.pendings[AnyCache] = weak.Make(c.pendingTags)
	c.hints = c.hub.Subscribe(hint.Channel(opts.Prefix), wake.Handler{Message: c.route, Ready: c.subscribed, Lost: c.cutOff})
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
	name, kind, body := hint.Split(message)
	c.mu.RLock()
	r := c.caches[name]
	c.mu.RUnlock()
	switch {
	case kind == hint.Follow:
		c.listeners.Each(func(l *listener) { l.tell(name, body) })
	case r == nil:
	case kind == hint.Wake:
		ids, _ := hint.ParseIDs(body)
		r.Local.Wake(ids)
	case kind == hint.Record || kind == hint.Records || kind == hint.Acked:
		r.ledger.Hint(kind, body)
	case kind == hint.Placed && r.quota != nil:
		r.quota.Hint(body)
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
		r.View.Followed.Doubt()
	}
}

// A redisL2 is one cache's L2 in Redis.
type redisL2 struct {
	Config
	conn    *conn
	store   *store.Store
	ledger  *ledger.Ledger
	quota   *quota.Quota // nil without MaxFleetLoads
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
		r.quota = quota.Start(quota.Config{
			Link: c.link, Watchdog: c.watchdog, Gate: cfg.Gate, Prefix: c.Prefix, Cache: cfg.Name,
			Limit: cfg.MaxFleetLoads, Lease: cfg.LockLease, PollInterval: r.PollInterval,
			OnError: func(err error) { cfg.OnError(fmt.Errorf("MaxLoads alone applies, in place of MaxFleetLoads: %w", err)) },
		})
	}
	follow := ledger.Config{
		Link: c.link, Rota: &c.rota, Owner: follower{cfg.Local, r}, Prefix: c.Prefix, Cache: cfg.Name, MaxLag: cfg.View.MaxLag, Strict: cfg.View.Strict,
		Followed: &cfg.View.Followed, Spelling: cfg.spelling(), Subscribe: c.showPresence, OnCluster: c.onCluster(),
	}
	if cfg.Tagged || cfg.TextKeys {
		follow.Marks = &cfg.View.Marks
	}
	if cfg.Tagged {
		follow.ExtraChannel = directory.StrictChannel(c.Prefix)
	}
	c.mu.Lock() // so that a hint which follows the ledger's first answer finds it
	defer c.mu.Unlock()
	r.pending = cmp.Or(c.pendings[cfg.Name].Value(), new(pending))
	c.pendings[cfg.Name] = weak.Make(r.pending)
	r.ensureListed = c.directory.Opened(cfg.forDirectory())
	follow.BeforeQuestion = r.ensureListed
	r.ledger = ledger.Follow(follow)
	c.caches[cfg.Name], cfg.View.ledger = r, r.ledger
	r.inheritPendingTags()
	return r
}

func (r *redisL2) HasLocks() bool            { return true }
func (r *redisL2) Position() ledger.Position { return r.ledger.Position() }
func (r *redisL2) CatchUp(t mono.Time) error { return r.ledger.CatchUp(t) }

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

// follower is a cache as its ledger sees it.
type follower struct {
	Local
	l2 *redisL2
}

func (f follower) Failed(err error) { f.l2.OnError(err) }
func (f follower) Hears() bool      { return f.l2.conn.hints.Live() }
func (f follower) HintsMissing()    { f.l2.conn.hub.Reconnect() }

// onPublishRefused says nothing if the subscription is refused too: the hub has.
func (c *conn) onPublishRefused() {
	if c.hints.Live() && !c.publishRefused.Swap(true) {
		c.Logger.Warn("corral: Redis refuses PUBLISH, so other instances notice writes late: grant the user +publish",
			"channel", hint.Channel(c.Prefix))
	}
}
