package growth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
)

const (
	herdCallers = 10 // Each instance has this many callers.
	herdLoad    = 50 * time.Millisecond
	herds       = 3
	deletes     = 100
	awakeKey    = -1 << 40
)

func (b *bench) instances(ctx context.Context) error {
	tables := []*report.Table{{
		ID: "instances-herd", Title: "Instances: a herd, and a Delete", Chart: "commands",
		Note: fmt.Sprintf("%d callers in each instance miss one key. "+
			"A Delete is timed until its key has left every L1: alone, and among %d a second.", herdCallers, steadyRate),
		Columns: []report.Column{
			report.Col("loads", "most loads in a herd"), report.Col("commands", "commands per herd"),
			report.Col("p99_ms", "past the load, p99 ms"),
			report.Col("reach_p50_ms", "Delete, p50 ms"), report.Col("reach_p99_ms", "Delete, p99 ms"),
			report.Col("busy_p50_ms", "among others, p50 ms"), report.Col("busy_p99_ms", "among others, p99 ms"),
		},
	}, {
		ID: "instances-write", Title: "Instances: Redis's work per write", Chart: "cpu_us",
		Note: fmt.Sprintf("%d goroutines delete keys without a pause; then writes come at a steady rate. "+
			"A write's CPU time is beyond that at idle, and includes sending notifications.", writers),
		Columns: []report.Column{
			report.Col("per_second", "writes per second"), report.Col("commands", "commands"), report.Col("cpu_us", "µs of CPU"),
			report.Col("steady_cpu_us", fmt.Sprint("µs at ", steadyRate, " a second")),
			report.Col("heavy_per_second", fmt.Sprint("made of ", heavyRate, " a second")), report.Col("heavy_percent", "% of a core then"),
			report.Col("ceiling", "writes per second at a full core"),
		},
	}, {
		ID: "instances-idle", Title: "Instances: Redis's work at idle", Chart: "commands",
		Note: fmt.Sprintf("Every read is an L1 hit, and nobody writes; "+
			"each instance polls the invalidation log, with a MaxLag of %v.", b.maxLag),
		Columns: []report.Column{
			report.Col("questions", "polls per second"), report.Col("commands", "commands per second"),
			report.Col("script_us", "µs in a poll's script"), report.Col("cpu_us", "µs of CPU per poll"),
			report.Col("cpu_percent", "% of a core"),
		},
	}}
	baseline, err := b.baselineCPU(ctx)
	if err != nil {
		return err
	}
	for _, size := range b.fleets {
		name := english.Plural(size, "instance", "")
		b.Progress("%s", name)
		rows, err := b.measureFleet(ctx, size, baseline)
		if err != nil {
			return err
		}
		for i, table := range tables {
			table.Add(name, rows[i])
		}
		tables[0].Want(name, "loads", report.Exactly, 1)
	}
	b.setFleetTargets(tables[0], tables[1])
	b.Report.Add(tables...)
	return nil
}

func (b *bench) setFleetTargets(reach, cost *report.Table) {
	name := func(size int) string { return english.Plural(size, "instance", "") }
	if slices.Contains(b.fleets, 1) && slices.Contains(b.fleets, 300) {
		cost.WantRatio(name(300), name(1), "cpu_us", report.AtMost, 3)
		cost.WantRatio(name(300), name(1), "steady_cpu_us", report.AtMost, 3)
	}
	if slices.Contains(b.fleets, 1000) {
		cost.Want(name(1000), "ceiling", report.AtLeast, 5000)
		reach.Want(name(1000), "reach_p50_ms", report.AtMost, 100)
		reach.Want(name(1000), "busy_p50_ms", report.AtMost, 100)
	}
}

// A fleet is the instances of one cache.
type fleet struct {
	*bench
	members  []rowCache
	baseline float64 // This is the result of baselineCPU.
}

// measureFleet returns a row for each of the three tables.
func (b *bench) measureFleet(ctx context.Context, size int, baseline float64) (_ []report.Values, err error) {
	f := fleet{bench: b, baseline: baseline}
	prefix := b.Redis.NewPrefix()
	for range size {
		c, closeAll, err := b.open(prefix, 0)
		if err != nil {
			return nil, err
		}
		defer closeAll()
		f.members = append(f.members, c)
	}
	reach, err := f.deleteReach(ctx, "reach") // This runs first, because it needs empty L1s.
	if err != nil {
		return nil, err
	}
	stop := inBackground(ctx, func(ctx context.Context) error { return f.writeSteadily(ctx, steadyRate, new(atomic.Int64)) })
	busyReach, err := f.deleteReach(ctx, "busy")
	if err = errors.Join(err, stop()); err != nil {
		return nil, err
	}
	maps.Copy(reach, busyReach)

	stop = inBackground(ctx, f.keepAwake)
	defer func() { err = errors.Join(err, stop()) }()
	herd, err := f.herd(ctx)
	if err != nil {
		return nil, err
	}
	maps.Copy(herd, reach)
	// This runs before the writes, because instances may take a while to catch up with those.
	idle, err := f.idleCost(ctx)
	if err != nil {
		return nil, err
	}
	write, err := f.writeCost(ctx, idle["cpu_percent"]/100)
	return []report.Values{herd, write, idle}, err
}

// inBackground runs work in a goroutine until stop is called.
func inBackground(ctx context.Context, work func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	result := make(chan error, 1)
	go func() { result <- work(ctx) }()
	return func() error {
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}
}

// keepAwake reads a key in every instance once a second, so that none goes idle.
func (f fleet) keepAwake(ctx context.Context) (err error) {
	for err == nil {
		_, err = measure.Each(ctx, 16, len(f.members), func(i int) error {
			_, err := f.members[i].GetOrLoad(ctx, awakeKey, row.Load)
			return err
		})
		err = cmp.Or(err, measure.Sleep(ctx, time.Second))
	}
	return err
}

// deleteReach times how long a Delete takes to reach every L1.
func (f fleet) deleteReach(ctx context.Context, column string) (report.Values, error) {
	times := make([]time.Duration, 1+f.scale(deletes))
	for n := range times {
		id := int64(n)
		cacheIt := func(i int) error { return bringIntoL1(ctx, f.members[i], id) }
		if _, err := measure.Each(ctx, 16, len(f.members), cacheIt); err != nil {
			return nil, err
		}
		start := time.Now()
		if err := f.members[n%len(f.members)].Delete(ctx, id); err != nil {
			return nil, err
		}
		for _, c := range f.members {
			for c.Stats().LocalEntries > 0 {
				if ctx.Err() != nil || time.Since(start) > f.maxLag+time.Minute {
					return nil, errors.New("a Delete did not reach an instance")
				}
				runtime.Gosched() // A sleep would take longer than what is being timed.
			}
		}
		times[n] = time.Since(start)
	}
	times = times[1:] // The first Delete loaded the scripts.
	return report.Values{column + "_p50_ms": measure.Millis(times, 50), column + "_p99_ms": measure.Millis(times, 99)}, nil
}

// bringIntoL1 reads id until c holds it. One read may not be enough, because a new instance drops
// what it read before its first poll response.
func bringIntoL1(ctx context.Context, c rowCache, id int64) (err error) {
	for err == nil && ctx.Err() == nil && c.Stats().LocalEntries == 0 {
		_, err = c.GetOrLoad(ctx, id, row.Load)
	}
	return cmp.Or(err, ctx.Err())
}

func (f fleet) herd(ctx context.Context) (report.Values, error) {
	key := &measure.ColdKey{Latency: herdLoad}
	load := func(ctx context.Context, id int64) (row.Row, error) {
		key.Load()
		return row.Load(ctx, id)
	}
	medians, err := key.Herds(ctx, f.Redis, herds, herdCallers*len(f.members), func(herd, caller int) error {
		// Negative keys stay clear of the keys that were deleted.
		_, err := f.members[caller%len(f.members)].GetOrLoad(ctx, int64(-herd), load)
		return err
	})
	if err == nil {
		medians["loads"] = key.MostLoads
	}
	return medians, err
}

func (f fleet) idleCost(ctx context.Context) (report.Values, error) {
	usage, err := f.idle(ctx)
	return report.Values{
		"questions":   usage.Scripts / usage.Elapsed.Seconds(),
		"commands":    usage.Commands / usage.Elapsed.Seconds(),
		"script_us":   measure.In(usage.ScriptTime, time.Microsecond) / usage.Scripts,
		"cpu_us":      cpuMicros(usage, f.baseline) / usage.Scripts,
		"cpu_percent": cpuPercent(usage, f.baseline),
	}, err
}
