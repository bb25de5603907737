package scenario

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/bench/internal/cli"
	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/bench/internal/fleet"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/bench/internal/strategy"
)

// These limits on products of flags keep a run within a machine's memory.
const (
	maxReads = 5_000_000 // The limit applies to each strategy.
	maxBytes = 2 << 30   // The limit applies to the rows in the database, and to the rows being read.
)

// longTTL outlasts any run, for the scenarios in which nothing expires.
const longTTL = time.Hour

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

// A size has the defaults of the flags that size the fleet and the database.
type size struct {
	instances, pool int
	loadTime        time.Duration
}

var usualSize = size{instances: 8, pool: 32, loadTime: 20 * time.Millisecond}

func declare(f *cli.Flags, defaults size, strategies ...strategy.Name) settings {
	var names []string
	for _, name := range strategies {
		names = append(names, shortNames[name])
	}
	f.UseRedis()
	return settings{
		instances:  f.Count("instances", defaults.instances, 1, 256, "instances, each a process"),
		pool:       f.Count("pool", defaults.pool, 1, 10_000, "database connections, for all instances together"),
		valueSize:  f.Count("value-size", row.Size, row.MinSize, 4<<20, "`bytes` in a row, encoded"),
		loadTime:   f.Time("load-time", defaults.loadTime, 0, 10*time.Second, "how long a query takes, once it has a connection"),
		timeout:    f.RedisTimeout("how long Corral waits for Redis before it queries the database"),
		dsn:        f.Secret("postgres", "DSN", "`DSN` of a PostgreSQL to query (default: a simulated database)"),
		strategies: strategies,
		picked:     f.Only(names),
	}
}

// chosen returns the strategies that -only picks.
func (set settings) chosen() []strategy.Name {
	return slices.DeleteFunc(slices.Clone(set.strategies), func(name strategy.Name) bool {
		return !set.picked(shortNames[name])
	})
}

// limit returns an error if the product of factors is above most.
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
	settings
	database db.Database
	warmUpID int64
	fleet    fleet.Fleet
}

// withRig calls use with a rig whose database has the given number of rows. The rig has no fleet
// yet.
func (set settings) withRig(ctx context.Context, s *cli.Session, rows int, use func(*rig) error) (err error) {
	r := &rig{Session: s, settings: set, warmUpID: int64(rows)}
	r.database, err = db.Open(ctx, db.Config{
		DSN: *set.dsn, Rows: rows + 1, RowSize: *set.valueSize,
		Latency: *set.loadTime, Pool: *set.pool, Instances: *set.instances,
	})
	if err != nil {
		return err
	}
	defer func() {
		r.fleet.Stop()
		err = cmp.Or(err, r.database.Close())
	}()
	s.Report.Database = r.database.Description()
	return use(r)
}

// newFleet replaces the instances with new ones that have all their connections.
func (r *rig) newFleet(ctx context.Context) (err error) {
	r.fleet.Stop()
	if r.fleet, err = fleet.Start(*r.instances); err != nil {
		return err
	}
	_, err = connectJob.OnAll(ctx, r.fleet, servers{r.Redis.URL, r.database.Address()})
	return err
}

// useStrategy makes the fleet use the strategy in p, with nothing cached.
func (r *rig) useStrategy(ctx context.Context, p plan) error {
	p.Prefix = r.Redis.NewPrefix()
	p.Timeout = *r.timeout
	p.WarmUpID = r.warmUpID
	_, err := useStrategyJob.OnAll(ctx, r.fleet, p)
	return err
}

// A trial does a scenario's work with one strategy.
type trial func(context.Context, *rig, strategy.Name) (tally, error)

// compare sets up a database and a fleet. For each strategy, it switches the fleet to it with
// nothing cached, calls trial, and adds a row to table.
func (set settings) compare(
	ctx context.Context, s *cli.Session, table *report.Table, rows int, ttl time.Duration, trial trial,
) error {
	return set.withRig(ctx, s, rows, func(r *rig) error {
		if err := r.newFleet(ctx); err != nil {
			return err
		}
		for _, name := range set.chosen() {
			if err := r.useStrategy(ctx, plan{Strategy: name, TTL: ttl}); err != nil {
				return err
			}
			t, err := trial(ctx, r, name)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			r.record(table, name, t)
		}
		return nil
	})
}
