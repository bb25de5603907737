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
	floodPoll = time.Millisecond // so that the readers leave the cores to the writers
)

// floodProbes counts those during the flood, and the one that ends it.
func (set settings) floodProbes() int { return int(*set.duration/floodGap) + 1 }

func (set settings) floodTable() *report.Table {
	return &report.Table{
		ID: "follow-flood", Title: "With writers flat out", Chart: "per_second",
		Note: fmt.Sprintf("%d writers commit one row at a time for %v. The lag is from commit to fresh, of one more commit every %v and of the very last.",
			*set.writers, *set.duration, floodGap),
		Columns: []report.Column{
			report.Col("per_second", "commits/s"), report.Col("p50_ms", "lag p50 ms"), report.Col("max_ms", "max ms"),
			report.Col("growth", "lag growth ms/s"), report.Col("last_ms", "caught up after ms"), report.Col("cleared", "cleared"),
		},
	}
}

// wantFlatOut asks for a lag that does not grow, no backlog at the end, and no Clear to get there.
func wantFlatOut(t *report.Table) {
	t.Want(string(byReplication), "growth", report.AtMost, 5)
	t.Want(string(byReplication), "last_ms", report.AtMost, 100)
	t.Want(string(byReplication), "cleared", report.Exactly, 0)
}

func (r *rig) flatOut(ctx context.Context, table *report.Table) error {
	r.Progress("%s, flat out", r.way)
	ids, err := r.cached(ctx, 1+r.floodProbes())
	if err != nil {
		return err
	}
	canary, probes := ids[0], schedule(ids[1:], floodGap) // only a Clear removes the canary
	var rate measure.Rate
	stop := r.flood(ctx, &rate)
	defer stop() //nolint:errcheck // for when an earlier error is returned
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
	values := report.Values{"per_second": rate.PerSecond(), "growth": growth(during), "last_ms": measure.In(last, time.Millisecond), "cleared": 0}
	values["p50_ms"] = measure.Millis(during, 50)
	values["max_ms"] = measure.Millis(during, 100)
	if slices.Contains(held, false) {
		values["cleared"] = 1
	}
	table.Add(string(r.way), values)
	return nil
}

// flood has the writers commit until stop, which waits for them and sets rate.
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

// growth returns the milliseconds a second by which the median of lags rose from their first third
// to their last.
func growth(lags []time.Duration) float64 {
	lags, third := slices.Clone(lags), len(lags)/3
	apart := len(lags) - third
	return (measure.Millis(lags[apart:], 50) - measure.Millis(lags[:third], 50)) / (time.Duration(apart) * floodGap).Seconds()
}
