package scenario

import (
	"cmp"
	"context"
	"time"

	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/strategy"
)

// leadTime is the time that instances get to line up their callers.
const leadTime = 50 * time.Millisecond

var (
	colRows     = report.Col("rows", "rows loaded")
	colQueries  = report.Col("queries", "DB queries")
	colReads    = report.Col("reads", "reads")
	colP50      = report.Col("p50_ms", "p50 ms")
	colP99      = report.Col("p99_ms", "p99 ms")
	colP999     = report.Col("p999_ms", "p99.9 ms")
	colMax      = report.Col("max_ms", "max ms")
	colSent     = report.Col("redis_sent", "Redis commands")
	colExecuted = report.Col("redis_executed", "with those in scripts")
	colErrors   = report.Col("errors", "errors")
)

// A tally is all that was seen of some work, by the callers and by the servers.
type tally struct {
	outcome
	queries  []db.Query // Their times count from the release.
	executed float64    // This is Redis's own count of commands.
	elapsed  time.Duration
}

func (t *tally) add(other tally) {
	t.Latencies = append(t.Latencies, other.Latencies...)
	t.Errors += other.Errors
	t.FirstError = cmp.Or(t.FirstError, other.FirstError)
	t.Sent += other.Sent
	t.queries = append(t.queries, other.queries...)
	t.executed += other.executed
	t.elapsed += other.elapsed
}

// observe runs work, which must make the instances begin at release, and returns what the callers
// and servers saw.
func (r *rig) observe(ctx context.Context, work func(release time.Time) ([]outcome, error)) (t tally, err error) {
	if _, err := r.database.Drain(ctx); err != nil {
		return t, err
	}
	drained := time.Now()
	var release time.Time
	usage, err := r.Redis.During(ctx, func() error {
		release = time.Now().Add(leadTime)
		outcomes, err := work(release)
		for _, o := range outcomes {
			t.add(tally{outcome: o})
		}
		t.elapsed = time.Since(release)
		return err
	})
	if err != nil {
		return t, err
	}
	t.executed = usage.Commands
	t.queries, err = r.database.Drain(ctx)
	for i, q := range t.queries {
		t.queries[i].At = max(0, q.At-release.Sub(drained))
	}
	return t, err
}

// record adds a strategy's row to table.
func (r *rig) record(table *report.Table, name strategy.Name, t tally) {
	if t.Errors > 0 {
		r.Progress("%s: %d reads failed, such as: %s", name, t.Errors, t.FirstError)
	}
	rows := 0
	for _, q := range t.queries {
		rows += q.Rows
	}
	all := map[report.Column]float64{
		colRows:     float64(rows),
		colQueries:  float64(len(t.queries)),
		colReads:    float64(len(t.Latencies)),
		colP50:      measure.Millis(t.Latencies, 50),
		colP99:      measure.Millis(t.Latencies, 99),
		colP999:     measure.Millis(t.Latencies, 99.9),
		colMax:      measure.Millis(t.Latencies, 100),
		colSent:     float64(t.Sent),
		colExecuted: t.executed,
		colErrors:   float64(t.Errors),
	}
	values := make(report.Values)
	for _, column := range table.Columns {
		values[column.Key] = all[column]
	}
	if len(table.Rows) == 0 { // A run that fails before its first row prints no table.
		r.Report.Add(table)
	}
	table.Add(string(name), values)
}
