package growth

import (
	"cmp"
	"context"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
)

// Hits are timed for 1/hitShare of a window, which is long enough.
const hitShare = 10

func (b *bench) values(ctx context.Context) error {
	table := &report.Table{
		ID: "values", Title: "Value sizes", Chart: "l2_mb_per_second",
		Note: "One goroutine, and values that do not compress.",
		Columns: []report.Column{
			report.Col("miss_us", "cold miss, µs"), report.Col("l2_us", "L2 hit, µs"),
			report.Col("l2_mb_per_second", "L2 hits, MB per second"),
			report.Col("l1_ns", "L1 hit, ns"), report.Col("redis_bytes", "bytes in Redis"),
		},
	}
	for _, size := range []int{100, 10_000, 1_000_000} {
		name := "values of " + humanize.SI(float64(size), "B")
		b.Progress("%s", name)
		values, err := b.measureValues(ctx, size)
		if err = cmp.Or(err, b.Redis.Sweep(ctx)); err != nil {
			return err
		}
		table.Add(name, values)
	}
	b.Report.Add(table)
	return nil
}

func (b *bench) measureValues(ctx context.Context, size int) (report.Values, error) {
	keys := min(b.scale(min(defaultLocalBytes/2/size, 10_000)), defaultLocalBytes/2/size)
	prefix := b.Redis.NewPrefix()
	rows := row.Many(row.IDs(0, keys), size) // The rows are made in advance, so that the loader costs nothing.
	load := func(_ context.Context, id int64) (row.Row, error) { return rows[id], nil }

	near, closeNear, err := b.open(prefix, 0)
	if err != nil {
		return nil, err
	}
	defer closeNear()
	far, closeFar, err := b.open(prefix, -1)
	if err != nil {
		return nil, err
	}
	defer closeFar()
	if err := bringIntoL1(ctx, near, -1); err != nil { // Warm up: connect, and load scripts.
		return nil, err
	}

	withL1 := readOp(ctx, near.Wrap(load), keys)
	withoutL1 := readOp(ctx, far.Wrap(load), keys)
	misses, missErr := measure.Each(ctx, 1, keys, withL1)
	l1, l1Err := measure.Loop(ctx, 1, b.time/hitShare, withL1)
	l2, l2Err := measure.Loop(ctx, 1, b.time/hitShare, withoutL1)
	stored, err := b.Redis.Admin.MemoryUsage(ctx, prefix+":{rows:0}").Result()
	return report.Values{
		"miss_us": misses.Per(time.Microsecond), "l1_ns": l1.Per(time.Nanosecond), "l2_us": l2.Per(time.Microsecond),
		"l2_mb_per_second": l2.PerSecond() * float64(size) / 1e6, "redis_bytes": float64(stored),
	}, cmp.Or(missErr, l1Err, l2Err, err)
}
