package following

import (
	"context"
	"fmt"
	"time"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
)

const quietGap = 20 * time.Millisecond

func (set settings) quietTable(d database) *report.Table {
	return &report.Table{
		ID: "follow-rest-" + d.flag, Title: string(d.engine) + ": from a commit to fresh on every instance", Chart: "p50_ms",
		Note: fmt.Sprintf("%d commits, %v apart, each of a row that %d instances have cached. "+
			"The old row is gone when the read that gets the new one begins.",
			*set.commits, quietGap, *set.instances),
		Columns: []report.Column{
			report.Col("p50_ms", "fresh p50 ms"), report.Col("p99_ms", "p99 ms"),
			report.Col("gone_p50_ms", "old row gone p50 ms"), report.Col("loads", "loads"),
		},
	}
}

func wantQuiet(t *report.Table, m mode) {
	t.WantRatio(string(m), string(byDelete), "p50_ms", report.AtMost, 3)
}

func (r *rig) measureQuiet(ctx context.Context, table *report.Table) error {
	r.Progress("%s, %s, on a quiet database", r.table.Engine, r.mode)
	ids, err := r.cached(ctx, *r.commits)
	if err != nil {
		return err
	}
	t, err := r.time(ctx, watch{schedule(ids, quietGap), *r.poll}, func() error { return nil })
	if err != nil {
		return err
	}
	table.Add(string(r.mode), report.Values{
		"p50_ms": measure.Millis(t.fresh, 50), "p99_ms": measure.Millis(t.fresh, 99),
		"gone_p50_ms": measure.Millis(t.gone, 50), "loads": float64(t.loads),
	})
	return nil
}
