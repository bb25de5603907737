package growth

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/redisproc"
)

const (
	shardKeys    = 10_000
	shardCallers = 256
	shardRounds  = 9
)

// A layout is one instance over servers of its own.
type layout struct {
	*bench
	name    string
	servers *redisproc.Deployment
	cache   rowCache
	lastKey atomic.Int64 // Misses count down from this key.
	samples measure.Samples
}

func (b *bench) shards(ctx context.Context) error {
	table := &report.Table{
		ID: "shards", Title: "One server, and a Cluster of three", Chart: "per_second",
		Note: fmt.Sprintf("One instance with no L1, on servers started for this table. Medians of %d rounds, in turn.", shardRounds),
		Columns: []report.Column{
			report.Col("per_second", fmt.Sprint("hits per second, ", shardCallers, " goroutines")),
			report.Col("cpu_us", "µs of the busiest node's CPU in one"),
			report.Col("hit_us", "single hit, µs"), report.Col("miss_us", "cold miss, µs"), report.Col("delete_us", "Delete, µs"),
		},
	}
	b.Progress("%s", table.Title)
	layouts := []*layout{{bench: b, name: "one server"}, {bench: b, name: "3 shards"}}
	for i, start := range []func() (*redisproc.Deployment, error){
		func() (*redisproc.Deployment, error) { return redisproc.Single() },
		func() (*redisproc.Deployment, error) { return redisproc.Cluster(false) },
	} {
		servers, err := start()
		if err != nil {
			return err
		}
		defer servers.Stop()
		rdb := redis.NewUniversalClient(servers.Options())
		defer rdb.Close()
		client, err := cache.NewClient(rdb, cache.ClientOptions{Timeout: b.timeout})
		if err != nil {
			return err
		}
		defer client.Close()
		if err := layouts[i].fill(ctx, servers, client); err != nil {
			return err
		}
	}
	for round := range shardRounds * len(layouts) {
		if err := layouts[round%len(layouts)].turn(ctx); err != nil {
			return err
		}
	}
	for _, l := range layouts {
		table.Add(l.name, l.samples.Medians())
	}
	b.Report.Add(table)
	return nil
}

func (l *layout) fill(ctx context.Context, servers *redisproc.Deployment, client *cache.Client) (err error) {
	l.servers = servers
	if l.cache, err = l.newCache(client, "rows", -1); err == nil {
		_, err = l.cache.GetOrLoadMany(ctx, row.IDs(0, l.scale(shardKeys)), row.LoadMany)
	}
	return err
}

func (l *layout) turn(ctx context.Context) error {
	each := l.time / 10
	hit := readOp(ctx, l.cache.Wrap(row.Load), l.scale(shardKeys))
	single, singleErr := measure.Loop(ctx, 1, each, hit)
	before := l.cpuTimes(ctx)
	parallel, parallelErr := measure.Loop(ctx, shardCallers, each, hit)
	var busiest float64
	for i, after := range l.cpuTimes(ctx) {
		busiest = max(busiest, after-before[i])
	}
	misses, missErr := measure.Loop(ctx, 1, each, func(int) error {
		_, err := l.cache.GetOrLoad(ctx, l.lastKey.Add(-1), row.Load)
		return err
	})
	writes, writeErr := measure.Loop(ctx, 1, each, func(n int) error { return l.cache.Delete(ctx, int64(-1-n)) })
	l.samples = append(l.samples, report.Values{
		"per_second": parallel.PerSecond(), "cpu_us": 1e6 * busiest / parallel.Ops,
		"hit_us": single.Per(time.Microsecond), "miss_us": misses.Per(time.Microsecond), "delete_us": writes.Per(time.Microsecond),
	})
	return errors.Join(singleErr, parallelErr, missErr, writeErr)
}

// cpuTimes returns the seconds that each server has used.
func (l *layout) cpuTimes(ctx context.Context) (seconds []float64) {
	for _, s := range l.servers.Servers {
		system, _ := strconv.ParseFloat(s.Info(ctx, "used_cpu_sys"), 64)
		user, _ := strconv.ParseFloat(s.Info(ctx, "used_cpu_user"), 64)
		seconds = append(seconds, system+user)
	}
	return seconds
}
