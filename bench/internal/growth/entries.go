package growth

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
)

const (
	defaultLocalBytes = 64 * mebibyte
	// roomPerEntry is enough bytes per entry for L1 to evict nothing.
	roomPerEntry = 2000
	chunk        = 500
)

func (b *bench) entries(ctx context.Context) error {
	budget := &report.Table{
		ID: "entries-heap", Title: "Entries: the heap against LocalBytes", Chart: "heap_mib",
		Note: "One instance loads every entry, in batches.",
		Columns: []report.Column{
			report.Col("budget_mib", "LocalBytes, MiB"), report.Col("heap_mib", "live heap, MiB"),
			report.Col("heap_ratio", "heap / LocalBytes"),
			report.Col("resident", "entries in L1"), report.Col("load_us", "µs to load an entry"),
		},
	}
	overhead := &report.Table{
		ID: "entries-overhead", Title: "Entries: bytes for each",
		Note: "With an L1 that holds them all. Overhead is beyond the value: as a struct in L1, as msgpack in Redis.",
		Columns: []report.Column{
			report.Col("l1_bytes", "in L1"), report.Col("l1_estimate", "as Corral counts it"), report.Col("l1_overhead", "L1 overhead"),
			report.Col("redis_bytes", "in Redis"), report.Col("redis_overhead", "Redis overhead"),
		},
	}
	for _, n := range []int{b.scale(100_000), b.scale(1_000_000)} {
		name := humanize.Comma(int64(n)) + " entries"
		prefix := b.Redis.NewPrefix()
		b.Progress("%s", name)
		localBytes := b.scale(defaultLocalBytes)
		bounded, err := b.readEntries(ctx, prefix, n, localBytes)
		if err != nil {
			return err
		}
		budget.Add(name, report.Values{
			"budget_mib": float64(localBytes) / mebibyte, "heap_mib": bounded.heap / mebibyte,
			"heap_ratio": bounded.heap / float64(localBytes),
			"resident":   bounded.resident, "load_us": measure.In(bounded.elapsed, time.Microsecond) / float64(n),
		})

		roomy, err := b.readEntries(ctx, prefix, n, n*roomPerEntry)
		if err = cmp.Or(err, b.Redis.Sweep(ctx)); err != nil {
			return err
		}
		inL1 := roomy.heap / roomy.resident
		inRedis := bounded.redis / float64(n)
		asStruct, asMsgpack := valueSizes(int64(n / 2))
		overhead.Add(name, report.Values{
			"l1_bytes": inL1, "l1_estimate": roomy.estimate / roomy.resident, "l1_overhead": inL1 - asStruct,
			"redis_bytes": inRedis, "redis_overhead": inRedis - asMsgpack,
		})
	}
	b.Report.Add(budget, overhead)
	return nil
}

// A footprint is the memory in use after reading entries, in bytes.
type footprint struct {
	heap, estimate, redis float64
	resident              float64 // This is the number of entries in L1.
	elapsed               time.Duration
}

// readEntries makes a new instance read the first n rows.
func (b *bench) readEntries(ctx context.Context, prefix string, n, localBytes int) (footprint, error) {
	before := measure.Heap()
	c, closeAll, err := b.open(prefix, int64(localBytes))
	if err != nil {
		return footprint{}, err
	}
	defer closeAll()
	usage, err := b.Redis.During(ctx, func() error {
		_, err := measure.Each(ctx, 2, (n+chunk-1)/chunk, func(i int) error {
			ids := row.IDs(int64(i*chunk), min(chunk, n-i*chunk))
			rows, err := c.GetOrLoadMany(ctx, ids, row.LoadMany)
			return cmp.Or(err, row.CheckAll(rows, ids))
		})
		return err
	})
	heap, stats := measure.Heap()-before, c.Stats()
	return footprint{heap, float64(stats.LocalBytes), usage.Memory, float64(stats.LocalEntries), usage.Elapsed}, err
}

// valueSizes returns what the row with id takes by itself, decoded and encoded.
func valueSizes(id int64) (asStruct, asMsgpack float64) {
	data, _ := msgpack.Marshal(row.New(id, row.Size)) // A Row always encodes.
	before := measure.Heap()
	rows := make([]row.Row, 10_000)
	for i := range rows {
		_ = msgpack.Unmarshal(data, &rows[i])
	}
	asStruct = (measure.Heap() - before) / float64(len(rows))
	runtime.KeepAlive(rows)
	return asStruct, float64(len(data))
}
