package l2

import (
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/directory"
	"github.com/corral/corral/internal/l2/fleetlimit"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// assumedMaxLag stands in for the MaxLag of a cache that is not open here. It is the default.
const assumedMaxLag = 5 * time.Second

// A redisL2 is one cache's L2 in Redis.
type redisL2 struct {
	Config
	conn       *conn
	store      *store.Store
	log        *invalidation.Log
	fleetLimit *fleetlimit.Limiter // fleetLimit is nil without MaxFleetLoads.
	predictor  hitPredictor
	errors     atomic.Uint64

	ensureListed     func() error // ensureListed puts the cache into the directory, if it must be.
	loggedKeyFormats atomic.Bool
}

func (c *conn) Open(cfg Config) L2 {
	r, logConfig := c.newL2(cfg)
	if cfg.MaxFleetLoads > 0 {
		r.fleetLimit = fleetlimit.Start(fleetlimit.Config{
			Executor:     c.executor,
			Watchdog:     c.watchdog,
			Local:        cfg.Limiter,
			Prefix:       c.Prefix,
			Cache:        cfg.Name,
			Limit:        cfg.MaxFleetLoads,
			Lease:        cfg.LockLease,
			PollInterval: r.LockRetryInterval,
			OnError: func(err error) {
				cfg.OnError(fmt.Errorf("MaxLoads alone applies, in place of MaxFleetLoads: %w", err))
			},
		})
	}

	longestLife := max(cfg.TTL+cfg.Grace, cfg.NotFoundTTL)
	logConfig.KeyFormat = invalidation.KeyFormat{Name: cfg.KeyFormat, LoadTime: cfg.LoadTimeout, Life: longestLife}
	logConfig.Subscribe = c.subscribeForPresence
	logConfig.OnCluster = c.onCluster()
	if cfg.Tagged || cfg.TextKeys {
		logConfig.Tombstones = &cfg.View.Tombstones
	}
	if cfg.Tagged {
		logConfig.ExtraChannel = directory.StrictChannel(c.Prefix)
	}

	// The log starts to poll at once. Under this lock, a notification that follows its first poll
	// waits in route until the cache is registered.
	c.mu.Lock()
	defer c.mu.Unlock()
	r.ensureListed = c.directory.Opened(cfg.forDirectory())
	logConfig.BeforePoll = r.ensureListed
	r.log = invalidation.Open(logConfig)
	cfg.View.log = r.log
	cfg.View.conn = c
	cfg.View.name = cfg.Name
	c.caches[cfg.Name] = r
	r.inheritPendingTags()
	return r
}

// newL2 returns an L2 that still lacks its log, and the start of that log's Config.
func (c *conn) newL2(cfg Config) (*redisL2, invalidation.Config) {
	r := &redisL2{Config: cfg, conn: c}
	r.store = store.New(store.Config{
		Prefix:      c.Prefix,
		Cache:       cfg.Name,
		Instance:    c.Instance,
		Fingerprint: cfg.Fingerprints.Format2,
		Lease:       cfg.LockLease,
		Grace:       cfg.Grace,
		Sharded:     c.executor.Sharded,
		WatchesTags: r.watchesTags,
	})
	return r, invalidation.Config{
		Executor:   c.executor,
		IdlePoller: &c.idlePoller,
		Owner:      r,
		Prefix:     c.Prefix,
		Cache:      cfg.Name,
		MaxLag:     cfg.View.MaxLag,
		Strict:     cfg.View.Strict,
		History:    &cfg.View.History,
		WriteTimes: &cfg.View.WriteTimes,
		ReplicaLag: cfg.ReplicaLag,
		Follower:   &cfg.View.Follower,
	}
}

// writeToEach calls write for each named cache, which need not be open here, and returns the first
// error. The calls run at once, so that their commands share pipelines. Each gets an L2 that can
// only remove things, and that does not poll its log.
func (c *conn) writeToEach(names []string, write func(*redisL2) error) error {
	var writes errgroup.Group
	for _, name := range names {
		onError := func(err error) { c.OnError(name, err) }
		r, logConfig := c.newL2(Config{Name: name, View: &View{MaxLag: assumedMaxLag}, Local: noLocal{}, OnError: onError})
		logConfig.IdlePoller = new(invalidation.IdlePoller)
		logConfig.WriteOnly = true
		writes.Go(func() error {
			r.log = invalidation.Open(logConfig)
			defer r.log.Close()
			return write(r)
		})
	}
	return writes.Wait()
}

func (c *Config) forDirectory() directory.Cache {
	return directory.Cache{Name: c.Name, Tagged: c.Tagged, Strict: c.View.Strict, MaxLag: c.View.MaxLag}
}

func (r *redisL2) HasLocks() bool                  { return true }
func (r *redisL2) Position() invalidation.Position { return r.log.Position() }
func (r *redisL2) CatchUp(t monotime.Time) error   { return r.log.CatchUp(t) }

func (r *redisL2) Checkpoints(rules []string) (int64, []invalidation.Checkpoint, error) {
	return r.log.Checkpoints(rules)
}

func (r *redisL2) SaveCheckpoints(checkpoints []invalidation.Checkpoint) error {
	return r.log.SaveCheckpoints(checkpoints)
}

func (r *redisL2) Stats() Stats {
	return Stats{Errors: r.errors.Load(), Pending: r.conn.pending.count(r.Name), Lag: r.log.Lag()}
}

func (r *redisL2) Close() {
	if r.fleetLimit != nil {
		r.fleetLimit.Close()
	}
	r.log.Close()
	r.conn.mu.Lock()
	defer r.conn.mu.Unlock()
	delete(r.conn.caches, r.Name)
}

// These methods make a redisL2 the invalidation.Owner of its log, together with Drop and DropAll,
// which are promoted from the embedded Config.Local.
func (r *redisL2) PollFailed(err error) { r.OnError(err) }
func (r *redisL2) IsSubscribed() bool   { return r.conn.notifications.Live() }
func (r *redisL2) NotificationsLost()   { r.conn.hub.Reconnect() }

// noLocal is the Local of a cache that is not open in this process.
type noLocal struct{}

func (noLocal) Drop([]keyid.ID, int64) {}
func (noLocal) DropAll()               {}
func (noLocal) Wake([]keyid.ID)        {}
func (noLocal) WakeAll()               {}
