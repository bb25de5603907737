package following

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/bench/internal/fleet"
	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/redisenv"
	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
)

const (
	instanceConns = 3           // Loads and the outbox's leader share these.
	waitTimeout   = time.Minute // This limits the wait for a leader, and for a commit to show.
)

// An instance is a reader in a process of its own.
type instance struct {
	table *db.Versions
	cache *cache.Cache[int, int64]
}

var (
	self instance

	joinJob  = fleet.Define("following-join", self.join)
	warmJob  = fleet.Define("following-warm", self.warm)
	watchJob = fleet.Define("following-watch", self.watch)
	holdsJob = fleet.Define("following-holds", self.holds)
)

// A plan says how an instance caches.
type plan struct {
	Mode             mode
	Table            db.VersionsAddress
	RedisURL, Prefix string
	Timeout          time.Duration
}

// open returns a cache whose entries outlast any run.
func (p plan) open() (_ *cache.Cache[int, int64], closeAll func(), _ error) {
	opts, err := redisenv.Options(p.RedisURL)
	if err != nil {
		return nil, nil, err
	}
	rdb := redis.NewClient(opts)
	client, err := cache.NewClient(rdb, cache.ClientOptions{Prefix: p.Prefix, Timeout: p.Timeout, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, nil, err
	}
	// A follower starts with a Clear, and what is loaded soon after one expires with ReplicaLag. A
	// canary that expired would look like another Clear. Turning ReplicaLag off would make each
	// removal cheaper than it is by default.
	const day = 24 * time.Hour
	c, err := cache.New(client, "versions", cache.Options[int, int64]{TTL: day, ReplicaLag: day})
	return c, func() {
		_ = client.Close()
		_ = rdb.Close()
	}, err
}

// join opens the instance's cache. If the mode has a follower, join starts it and waits until it
// has caught up.
func (in *instance) join(ctx context.Context, p plan) (none struct{}, err error) {
	if in.table, err = db.ConnectVersions(ctx, p.Table, instanceConns); err != nil {
		return none, err
	}
	in.cache, _, err = p.open()
	if err != nil || p.Mode == byDelete {
		return none, err
	}
	source, err := p.Table.Source(db.Feed(p.Mode), in.table.SQL())
	if err != nil {
		return none, err
	}
	// MaxLag is off, because it would cap the measured lag of a follower that has fallen behind.
	follower, err := follow.Start(source, follow.Options{Name: p.Table.Name, MaxLag: -1},
		follow.Keys(in.cache, p.Table.Table(), "id"))
	if err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	return none, follower.Sync(ctx)
}

func (in *instance) warm(ctx context.Context, ids []int) (none struct{}, err error) {
	_, err = in.cache.GetOrLoadMany(ctx, ids, in.table.Read)
	return none, err
}

func (in *instance) holds(ctx context.Context, id int) (bool, error) {
	_, ok, err := in.cache.Get(ctx, id)
	return ok, err
}

// A probe is a cached row that is changed once, no earlier than Due.
type probe struct {
	ID  int
	Due time.Time
}

// A watch is a list of probes, in order, and the pause between reads of a probe's row.
type watch struct {
	Probes []probe
	Poll   time.Duration
}

// A freshRead is the first read that returned a probe's new version.
type freshRead struct{ Began, Ended time.Time }

// An outcome is what an instance saw of a watch.
type outcome struct {
	FreshReads []freshRead
	Loads      uint64
}

// watch reads each probe's row until it has changed. It sleeps between reads, which are L1 hits,
// because spinning readers would take the cores from the work that they time.
func (in *instance) watch(ctx context.Context, w watch) (outcome, error) {
	load := func(ctx context.Context, id int) (int64, error) {
		versions, err := in.table.Read(ctx, []int{id})
		return versions[id], err
	}
	freshReads := make([]freshRead, len(w.Probes))
	before := in.cache.Stats().Loads
	for i, p := range w.Probes {
		for next, version := p.Due, int64(0); version == 0; next = time.Now().Add(w.Poll) {
			if next.Sub(p.Due) > waitTimeout {
				return outcome{}, fmt.Errorf("a commit did not show within %v", waitTimeout)
			}
			measure.SleepUntil(next)
			began := time.Now()
			var err error
			if version, err = in.cache.GetOrLoad(ctx, p.ID, load); err != nil {
				return outcome{}, err
			}
			freshReads[i] = freshRead{began, time.Now()}
		}
	}
	return outcome{freshReads, in.cache.Stats().Loads - before}, nil
}
