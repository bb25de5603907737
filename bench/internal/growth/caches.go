package growth

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/cache"
)

const (
	idleMaxLag  = time.Second
	idleWindows = 4 // Unread caches are measured this many windows after the last read.
)

func (b *bench) caches(ctx context.Context) error {
	table := &report.Table{
		ID: "caches", Title: "Caches on one Client", Chart: "commands",
		Note: fmt.Sprintf("Each cache holds one entry, with a MaxLag of %v. "+
			"Redis's work is counted just after the last read, and %v after it.",
			idleMaxLag, idleWindows*b.time),
		Columns: []report.Column{
			report.Col("open_ms", "open, ms"), report.Col("heap_kib", "heap, KiB"), report.Col("goroutines", "goroutines"),
			report.Col("connections", "connections"), report.Col("commands", "commands per second"),
			report.Col("cpu_percent", "Redis CPU, %"), report.Col("l1_ns", "L1 hit, ns"),
			report.Col("unread_goroutines", "unread: goroutines"), report.Col("unread_commands", "unread: commands per second"),
		},
	}
	baseline, err := b.baselineCPU(ctx)
	if err != nil {
		return err
	}
	others, err := b.connections(ctx)
	if err != nil {
		return err
	}
	for _, n := range []int{1, max(2, b.scale(500))} {
		name := english.Plural(n, "cache", "")
		b.Progress("%s", name)
		values, err := b.measureCaches(ctx, n, baseline)
		if err != nil {
			return err
		}
		values["connections"] -= others
		table.Add(name, values)
		table.Want(name, "unread_goroutines", report.AtMost, 50)
		table.Want(name, "unread_commands", report.AtMost, 50)
	}
	b.Report.Add(table)
	return nil
}

// connections returns how many connections Redis has, from all clients.
func (b *bench) connections(ctx context.Context) (float64, error) {
	info := b.Redis.Admin.InfoMap(ctx, "clients")
	if err := info.Err(); err != nil {
		return 0, err
	}
	return strconv.ParseFloat(info.Item("Clients", "connected_clients"), 64)
}

func (b *bench) measureCaches(ctx context.Context, n int, baseline float64) (report.Values, error) {
	heap, goroutines := measure.Heap(), runtime.NumGoroutine()
	client, closeAll, err := b.connect(b.Redis.NewPrefix())
	if err != nil {
		return nil, err
	}
	defer closeAll()

	reads := make([]measure.Op, n)
	opening, err := measure.Each(ctx, 1, n, func(i int) error {
		c, err := cache.New(client, "cache"+strconv.Itoa(i), cache.Options[int64, row.Row]{
			TTL: ttl, MaxLag: idleMaxLag, Strict: b.strict,
		})
		if err != nil {
			return err
		}
		reads[i] = readOp(ctx, c.Wrap(row.Load), 1)
		return reads[i](0)
	})
	if err != nil {
		return nil, err
	}
	usage, idleErr := b.idle(ctx)
	connections, countErr := b.connections(ctx)
	values := report.Values{
		"open_ms": measure.In(opening.Elapsed, time.Millisecond), "heap_kib": (measure.Heap() - heap) / 1024,
		"goroutines": float64(runtime.NumGoroutine() - goroutines), "connections": connections,
		"commands": usage.Commands / usage.Elapsed.Seconds(), "cpu_percent": cpuPercent(usage, baseline),
	}
	hits, err := measure.Loop(ctx, 1, b.time/hitShare, func(i int) error { return reads[i%n](0) })
	values["l1_ns"] = hits.Per(time.Nanosecond)
	if err := cmp.Or(idleErr, countErr, err, measure.Sleep(ctx, idleWindows*b.time)); err != nil {
		return nil, err
	}
	values["unread_goroutines"] = float64(runtime.NumGoroutine() - goroutines)
	usage, err = b.idle(ctx)
	values["unread_commands"] = usage.Commands / usage.Elapsed.Seconds()
	return values, err
}
