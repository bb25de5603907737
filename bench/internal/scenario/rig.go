// Package scenario has the commands that set a fleet of instances on one Redis and
// one database, once for each strategy.
package scenario

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/corral/corral/bench/internal/cli"
	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/bench/internal/fleet"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/bench/internal/strategy"
)

// Limits on products of flags, which keep a run within a machine's memory.
const (
	maxReads = 5_000_000 // of one strategy
	maxBytes = 2 << 30   // of the rows in the database, and of those being read
)

// shortNames are the strategies as -only calls them.
var shortNames = map[strategy.Name]string{
	strategy.NoCache:       "none",
	strategy.CacheAside:    "aside",
	strategy.Singleflight:  "singleflight",
	strategy.PolledLock:    "polled",
	strategy.Corral:        "corral",
	strategy.CorralRefresh: "refresh",
	strategy.CorralStale:   "stale",
}

// settings are the flags that all scenarios have.
type settings struct {
	instances, pool, valueSize *int
	loadTime, timeout          *time.Duration
	dsn                        *string
	strategies                 []strategy.Name
	picked                     func(shortName string) bool
}

func declare(f *cli.Flags, strategies ...strategy.Name) settings {
	var names []string
	for _, name := range strategies {
		names = append(names, shortNames[name])
	}
	f.UseRedis()
	return settings{
		instances:  f.Count("instances", 8, 1, 256, "instances, each a process"),
		pool:       f.Count("pool", 32, 1, 10_000, "database connections, for all instances together"),
		valueSize:  f.Count("value-size", row.Size, row.MinSize, 4<<20, "`bytes` in a row, encoded"),
		loadTime:   f.Time("load-time", 20*time.Millisecond, 0, 10*time.Second, "how long a query takes, once it has a connection"),
		timeout:    f.Time("redis-timeout", 500*time.Millisecond, time.Millisecond, time.Minute, "how long Corral waits for Redis before it asks the database"),
		dsn:        f.Secret("postgres", "DSN", "`DSN` of a PostgreSQL to query (default: a simulated database)"),
		strategies: strategies,
		picked:     f.Only(names),
	}
}

// limit refuses factors whose product is above most.
func limit(what string, most float64, factors ...int) error {
	product := 1.0
	for _, factor := range factors {
		product *= float64(factor)
	}
	if product > most {
		return fmt.Errorf("%s is %.0f, and must be at most %.0f", what, product, most)
	}
	return nil
}

// A rig is a running database and fleet.
type rig struct {
	*cli.Session
	database db.Database
	fleet    fleet.Fleet
}

// compare sets up a database of some rows and a fleet. It then calls trial for
// each strategy, with the fleet using it and nothing cached.
func (set settings) compare(ctx context.Context, s *cli.Session, rows int, ttl time.Duration, trial func(*rig, strategy.Name) error) (err error) {
	r := &rig{Session: s}
	r.database, err = db.Open(ctx, db.Config{
		DSN: *set.dsn, Rows: rows + 1, RowSize: *set.valueSize, // the last is for warming up
		Latency: *set.loadTime, Pool: *set.pool, Instances: *set.instances,
	})
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, r.database.Close()) }()
	s.Report.Database = r.database.Description()

	if r.fleet, err = fleet.Start(*set.instances); err != nil {
		return err
	}
	defer r.fleet.Stop()
	if _, err := connectJob.OnAll(ctx, r.fleet, servers{s.Redis.URL, r.database.Address()}); err != nil {
		return err
	}
	for _, name := range set.strategies {
		if !set.picked(shortNames[name]) {
			continue
		}
		plan := plan{Strategy: name, Prefix: s.Redis.NewPrefix(), TTL: ttl, Timeout: *set.timeout, SpareID: int64(rows)}
		if _, err := adoptJob.OnAll(ctx, r.fleet, plan); err != nil {
			return err
		}
		if err := trial(r, name); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}
