package peers

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/bench/internal/strategy"
)

const databasePool = 100

// stampede fills the chart of database queries over time, from the database's own log.
func (b *bench) stampede(ctx context.Context) error {
	callers := b.scale(200)
	table := &report.Table{
		ID: "stampede", Title: "Stampede, with and without Corral",
		Note: fmt.Sprintf("%d clients of %d goroutines miss one key. The database runs %d queries at once, of %v each.",
			instances, callers, databasePool, herdLoad),
		Columns: []report.Column{report.Col("queries", "database queries"), report.Col("ms", "ms until the last answer")},
	}
	b.Progress("%s", table.Title)
	database, err := db.Open(ctx, db.Config{Rows: 2, RowSize: row.Size, Latency: herdLoad, Pool: databasePool, Instances: instances})
	if err != nil {
		return err
	}
	b.closeLater(database.Close)
	for _, name := range []strategy.Name{strategy.CacheAside, strategy.Singleflight, strategy.Corral} {
		series, err := b.stampedeOn(ctx, database, name, callers)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		table.Add(series.Name, report.Values{"queries": float64(len(series.Queries)), "ms": series.End})
		b.Report.Stampede = append(b.Report.Stampede, series)
	}
	b.Report.Add(table)
	return nil
}

func (b *bench) stampedeOn(ctx context.Context, database db.Database, name strategy.Name, callers int) (report.Series, error) {
	read, err := b.openFleet(ctx, database, name)
	if err != nil {
		return report.Series{}, err
	}
	herd := func(id int64) (report.Series, error) {
		rate, err := measure.Each(ctx, instances*callers, instances*callers, func(caller int) error { return read(caller, id) })
		queries, drainErr := database.Drain(ctx)
		return measure.Timeline(string(name), queries, rate.Elapsed), cmp.Or(err, drainErr)
	}
	// Warm up with a herd on another key: connect, and load scripts.
	if _, err := herd(0); err != nil {
		return report.Series{}, err
	}
	return herd(1)
}

// openFleet returns the function that reads a row on a caller's instance.
func (b *bench) openFleet(ctx context.Context, database db.Database, name strategy.Name) (func(caller int, id int64) error, error) {
	conn, err := db.Connect(ctx, database.Address())
	if err != nil {
		return nil, err
	}
	load := db.Loader(conn)
	cfg := strategy.Config{Prefix: b.Redis.NewPrefix(), TTL: func() time.Duration { return ttl }, Timeout: b.timeout}
	caches, err := openInstances(func() (strategy.Cache[int64, row.Row], error) {
		cfg.Redis = b.goRedis(nil)
		c, err := strategy.New[int64, row.Row](name, cfg)
		if err == nil {
			b.closeLater(c.Close)
		}
		return c, err
	})
	return func(caller int, id int64) error {
		r, err := caches[caller%instances].GetOrLoad(ctx, id, load)
		if err != nil {
			return err
		}
		return r.Check(id)
	}, err
}
