package following

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
)

const (
	floodGap  = 100 * time.Millisecond
	floodPoll = time.Millisecond // Reading seldom leaves the cores to the writers.
)

// floodProbes returns the number of probes during the flood, plus the one that ends it.
func (set settings) floodProbes() int { return int(*set.duration/floodGap) + 1 }

func (set settings) floodTable(d database) *report.Table {
	return &report.Table{
		ID: "follow-flood-" + d.flag, Title: string(d.engine) + ": with writers at full speed", Chart: "per_second",
		Note: fmt.Sprintf("%d writers commit one row at a time for %v. "+
			"The lag is from commit to fresh, of one more commit every %v and of the very last.",
			*set.writers, *set.duration, floodGap),
		Columns: []report.Column{
			report.Col("per_second", "commits/s"), report.Col("p50_ms", "lag p50 ms"), report.Col("max_ms", "max ms"),
			report.Col("growth", "lag growth ms/s"), report.Col("last_ms", "caught up after ms"), report.Col("cleared", "cleared"),
		},
	}
}

// wantUnderLoad sets the targets under full load: the lag does not grow, there is no backlog at the
// end, and no cache is cleared.
func wantUnderLoad(t *report.Table, m mode) {
	t.Want(string(m), "growth", report.AtMost, 5)
	t.Want(string(m), "last_ms", report.AtMost, 100)
	t.Want(string(m), "cleared", report.Exactly, 0)
}

func (r *rig) measureUnderLoad(ctx context.Context, table *report.Table) error {
	r.Progress("%s, %s, under full load", r.table.Engine, r.mode)
	ids, err := r.cached(ctx, 1+r.floodProbes())
	if err != nil {
		return err
	}
	canary := ids[0] // Only a Clear removes the canary.
	probes := schedule(ids[1:], floodGap)
	var rate measure.Rate
	stop := r.flood(ctx, &rate)
	defer stop() //nolint:errcheck // This call matters only when an earlier error is returned.
	t, err := r.time(ctx, watch{probes, floodPoll}, stop)
	if err != nil {
		return err
	}
	held, err := holdsJob.OnAll(ctx, r.fleet, canary)
	if err != nil {
		return err
	}
	during := t.fresh[:len(t.fresh)-1]
	last := t.fresh[len(t.fresh)-1]
	values := report.Values{
		"per_second": rate.PerSecond(),
		"growth":     growth(during),
		"last_ms":    measure.In(last, time.Millisecond),
		"cleared":    0,
	}
	// Millis sorts its argument, so it must run after growth.
	values["p50_ms"] = measure.Millis(during, 50)
	values["max_ms"] = measure.Millis(during, 100)
	if slices.Contains(held, false) {
		values["cleared"] = 1
	}
	table.Add(string(r.mode), values)
	return nil
}

// flood starts the writers. They commit until stop is called, which waits for them and sets rate.
func (r *rig) flood(ctx context.Context, rate *measure.Rate) (stop func() error) {
	var writers errgroup.Group
	var stopped atomic.Bool
	var commits atomic.Int64
	began := time.Now()
	for range *r.writers {
		writers.Go(func() (err error) {
			for err == nil && !stopped.Load() {
				_, err = r.commit(ctx, int(commits.Add(1)%floodRows))
			}
			return err
		})
	}
	return sync.OnceValue(func() error {
		stopped.Store(true)
		err := writers.Wait()
		*rate = measure.Rate{Ops: float64(commits.Load()), Elapsed: time.Since(began)}
		return err
	})
}

// growth returns how fast the lag rose, in milliseconds per second, by comparing the medians of the
// first and last thirds of lags.
func growth(lags []time.Duration) float64 {
	lags = slices.Clone(lags)
	third := len(lags) / 3
	apart := len(lags) - third
	return (measure.Millis(lags[apart:], 50) - measure.Millis(lags[:third], 50)) / (time.Duration(apart) * floodGap).Seconds()
}
