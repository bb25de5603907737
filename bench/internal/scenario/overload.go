package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/corral/corral/bench/internal/cli"
	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/strategy"
)

// slowSize has few connections and slow queries, so that the database limits the capacity rather
// than the CPU.
var slowSize = size{instances: 4, pool: 16, loadTime: 100 * time.Millisecond}

var (
	colUsefulRate = report.Col("useful_per_s", "useful/s")
	colUseful     = report.Col("useful", "useful")
	colRefused    = report.Col("refused", "refused")
	colLate       = report.Col("late", "late")
	colWasted     = report.Col("wasted", "wasted")
	colUsefulP50  = report.Col("useful_p50_ms", "useful p50 ms")
	colUsefulP99  = report.Col("useful_p99_ms", "p99 ms")
	colRefusedP50 = report.Col("refused_p50_ms", "refused p50 ms")
	colRefusedP99 = report.Col("refused_p99_ms", "p99 ms")
)

// Overload offers misses at several multiples of what the database can serve.
func Overload(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	return cli.Execute(ctx, "overload", args, stdout, stderr, func(f *cli.Flags) cli.Run {
		o := overload{
			settings: declare(f, slowSize, strategy.CacheAside, strategy.Singleflight, strategy.Corral),
			loads: f.Numbers("loads", "0.5,1,2,5,10", 0.01, 1000,
				"comma-separated `multiples` of the database's capacity to offer"),
			duration: f.Time("duration", 12*time.Second, 100*time.Millisecond, time.Hour,
				"how long each load is offered to each strategy"),
			deadline:      f.Time("deadline", time.Second, time.Millisecond, time.Minute, "how long a caller waits"),
			maxLoads:      f.Count("max-loads", 0, 0, 100_000, "Corral's MaxLoads (default: the library's)"),
			maxFleetLoads: f.Count("max-fleet-loads", 0, 0, 100_000, "Corral's MaxFleetLoads (default: no limit)"),
		}
		f.UseSVG("useful answers, p99 and wasted queries")
		f.Check(o.check)
		return o.run
	})
}

type overload struct {
	settings
	loads                   *[]float64
	duration, deadline      *time.Duration
	maxLoads, maxFleetLoads *int
}

// capacity returns the most queries a second that the database can finish.
func (o overload) capacity() float64 { return float64(*o.pool) / o.loadTime.Seconds() }

func (o overload) reads(load float64) float64 {
	return max(1, math.Round(load*o.capacity()*o.duration.Seconds()))
}

func (o overload) mostReads() int { return int(o.reads(slices.Max(*o.loads))) }

func (o overload) check() error {
	if *o.loadTime < time.Millisecond {
		return errors.New("-load-time must be at least 1ms, as it sets the database's capacity")
	}
	if *o.pool%*o.instances != 0 {
		return fmt.Errorf("-pool is %d, and must be a multiple of -instances, %d", *o.pool, *o.instances)
	}
	return cmp.Or(
		limit("the number of reads at the highest load", maxReads, o.mostReads()),
		limit("the number of reads at the highest load times -value-size", maxBytes, o.mostReads(), *o.valueSize),
	)
}

func (o overload) plan(name strategy.Name) plan {
	return plan{Strategy: name, TTL: longTTL, MaxLoads: *o.maxLoads, MaxFleetLoads: *o.maxFleetLoads}
}

func (o overload) table() *report.Table {
	var limits string
	if *o.maxLoads > 0 {
		limits += fmt.Sprintf(" MaxLoads: %d.", *o.maxLoads)
	}
	if *o.maxFleetLoads > 0 {
		limits += fmt.Sprintf(" MaxFleetLoads: %d.", *o.maxFleetLoads)
	}
	return &report.Table{
		ID: "overload", Title: "More misses than the database can serve",
		Note: fmt.Sprintf("Instances: %d. Capacity: %.6g queries a second. Deadline: %v. "+
			"Each load lasts %v, and useful/s is of its second half. Corral's options:%s",
			*o.instances, o.capacity(), *o.deadline, *o.duration, cmp.Or(limits, " the defaults.")),
		Columns: []report.Column{
			colUsefulRate, colReads, colUseful, colRefused, colLate, colErrors, colQueries, colWasted,
			colUsefulP50, colUsefulP99, colRefusedP50, colRefusedP99,
		},
	}
}

func (o overload) run(ctx context.Context, s *cli.Session) error {
	table := o.table()
	return o.withRig(ctx, s, o.mostReads(), func(r *rig) error {
		for _, load := range *o.loads {
			for _, name := range o.chosen() {
				t, err := o.offer(ctx, r, name, load)
				if err != nil {
					return fmt.Errorf("%s: %w", stepName(name, load), err)
				}
				o.record(r, table, name, load, t)
			}
		}
		return nil
	})
}

func stepName(name strategy.Name, load float64) string { return fmt.Sprintf("%s at %gx", name, load) }

// offer floods a new fleet. pgx closes the connection of a cancelled query, so reused instances
// would start with a pool that the last flood had emptied.
func (o overload) offer(ctx context.Context, r *rig, name strategy.Name, load float64) (floodSummary, error) {
	if err := r.newFleet(ctx); err != nil {
		return floodSummary{}, err
	}
	if err := r.useStrategy(ctx, o.plan(name)); err != nil {
		return floodSummary{}, err
	}
	before, err := r.database.Begun(ctx)
	if err != nil {
		return floodSummary{}, err
	}
	r.Progress("%s", stepName(name, load))
	f := flood{Release: time.Now().Add(leadTime), Reads: int(o.reads(load)), Deadline: *o.deadline, Instances: *o.instances}
	f.Interval = *o.duration / time.Duration(f.Reads)
	results, err := floodJob.OnEach(ctx, r.fleet, func(i int) flood {
		f.Instance = i
		return f
	})
	if err != nil {
		return floodSummary{}, err
	}
	after, err := r.begunOnceQuiet(ctx)
	return summarize(slices.Concat(results...), after-before, *o.duration), err
}

// begunOnceQuiet returns the number of queries begun, once it has stopped rising. A load can
// outlive its callers.
func (r *rig) begunOnceQuiet(ctx context.Context) (int, error) {
	for last := -1; ; {
		begun, err := r.database.Begun(ctx)
		if err != nil || begun == last {
			return begun, err
		}
		if err := measure.Sleep(ctx, *r.loadTime+leadTime); err != nil {
			return 0, err
		}
		last = begun
	}
}

func (o overload) record(r *rig, table *report.Table, name strategy.Name, load float64, t floodSummary) {
	if t.count(failed) > 0 {
		r.Progress("%s: %.0f reads failed, such as: %s", stepName(name, load), t.count(failed), t.firstError)
	}
	if len(table.Rows) == 0 { // A run that fails before its first row prints no table.
		r.Report.Add(table)
		r.Report.Overload = &report.Overload{Database: r.Report.Database, Capacity: o.capacity(), Deadline: *o.deadline}
	}
	step := report.Step{
		Name: string(name), Load: load, Useful: t.perSecond, Wasted: t.wasted() / float64(t.queries),
		UsefulP99: measure.Millis(t.took[useful], 99), RefusedP99: measure.Millis(t.took[refused], 99),
	}
	r.Report.Overload.Steps = append(r.Report.Overload.Steps, step)
	table.Add(stepName(name, load), report.Values{
		colUsefulRate.Key: t.perSecond,
		colReads.Key:      o.reads(load),
		colUseful.Key:     t.count(useful),
		colRefused.Key:    t.count(refused),
		colLate.Key:       t.count(late),
		colErrors.Key:     t.count(failed),
		colQueries.Key:    float64(t.queries),
		colWasted.Key:     t.wasted(),
		colUsefulP50.Key:  measure.Millis(t.took[useful], 50),
		colUsefulP99.Key:  step.UsefulP99,
		colRefusedP50.Key: measure.Millis(t.took[refused], 50),
		colRefusedP99.Key: step.RefusedP99,
	})
}
