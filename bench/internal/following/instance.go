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
	"github.com/corral/corral/follow/outbox"
	"github.com/corral/corral/follow/postgres"
)

const (
	instanceConns = 3           // for loads, and the outbox's leader
	patience      = time.Minute // for a leader, and for a commit to show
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
	Way              way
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
	c, err := cache.New(client, "versions", cache.Options[int, int64]{TTL: 24 * time.Hour})
	return c, func() {
		_ = client.Close()
		_ = rdb.Close()
	}, err
}

// join returns once the instance is followed, if it is to be.
func (in *instance) join(ctx context.Context, p plan) (none struct{}, err error) {
	if in.table, err = db.ConnectVersions(ctx, p.Table, instanceConns); err != nil {
		return none, err
	}
	if in.cache, _, err = p.open(); err != nil || p.Way == byDelete {
		return none, err
	}
	source := postgres.Source(p.Table.DSN)
	if p.Way == byOutbox {
		source = outbox.Source(in.table.SQL(), outbox.Options{})
	}
	// With the bound on staleness, a follower that fell behind would show a lag of MaxLag at most.
	follower, err := follow.Start(source, follow.Options{Name: p.Table.Name, MaxLag: -1}, follow.Keys(in.cache, p.Table.Table(), "id"))
	if err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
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

// A watch is probes, in order, and the pause between looks at one.
type watch struct {
	Probes []probe
	Poll   time.Duration
}

// A sighting is the first read that returned a probe's new version.
type sighting struct{ Began, Ended time.Time }

// An outcome is what an instance saw of a watch.
type outcome struct {
	Sightings []sighting
	Loads     uint64
}

// watch sleeps between looks, each an L1 hit, since readers that spun would take the cores from
// what they time.
func (in *instance) watch(ctx context.Context, w watch) (outcome, error) {
	load := func(ctx context.Context, id int) (int64, error) {
		versions, err := in.table.Read(ctx, []int{id})
		return versions[id], err
	}
	sightings := make([]sighting, len(w.Probes))
	before := in.cache.Stats().Loads
	for i, p := range w.Probes {
		for next, version := p.Due, int64(0); version == 0; next = time.Now().Add(w.Poll) {
			if next.Sub(p.Due) > patience {
				return outcome{}, fmt.Errorf("a commit did not show within %v", patience)
			}
			measure.SleepUntil(next)
			began := time.Now()
			var err error
			if version, err = in.cache.GetOrLoad(ctx, p.ID, load); err != nil {
				return outcome{}, err
			}
			sightings[i] = sighting{began, time.Now()}
		}
	}
	return outcome{sightings, in.cache.Stats().Loads - before}, nil
}
