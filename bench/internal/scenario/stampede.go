package scenario

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/corral/corral/bench/internal/cli"
	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/strategy"
)

// Stampede releases a herd on cold keys, and again each time they have expired.
func Stampede(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	return cli.Execute(ctx, "stampede", args, stdout, stderr, func(f *cli.Flags) cli.Run {
		st := stampede{
			settings: declare(f, usualSize,
				strategy.NoCache, strategy.CacheAside, strategy.Singleflight, strategy.PolledLock, strategy.Corral),
			callers: f.Count("callers", 200, 1, 100_000, "callers in each instance"),
			keys:    f.Count("keys", 10, 1, 1_000_000, "keys, which the callers share evenly"),
			waves:   f.Count("waves", 3, 1, 1000, "herds: the first finds the keys cold, the others find them expired"),
			ttl:     f.Time("ttl", time.Second, 10*time.Millisecond, time.Hour, "how long a value is cached"),
		}
		f.UseSVG("database queries during a stampede")
		f.Check(st.check)
		return st.run
	})
}

type stampede struct {
	settings
	callers, keys, waves *int
	ttl                  *time.Duration
}

func (st stampede) check() error {
	return cmp.Or(
		limit("-instances times -callers times -waves", maxReads, *st.instances, *st.callers, *st.waves),
		limit("-instances times -callers times -value-size", maxBytes, *st.instances, *st.callers, *st.valueSize),
	)
}

func (st stampede) run(ctx context.Context, s *cli.Session) error {
	keys := min(*st.keys, *st.instances**st.callers) // Any further keys would have no caller.
	table := &report.Table{
		ID: "stampede", Title: "A herd on cold and expired keys", Chart: colQueries.Key,
		Note: fmt.Sprintf("Instances: %d. Callers in each: %d. Keys: %d. Waves: %d. The fewest queries possible: %d.",
			*st.instances, *st.callers, keys, *st.waves, keys**st.waves),
		Columns: []report.Column{colQueries, colP50, colP99, colSent, colExecuted, colErrors},
	}
	return st.compare(ctx, s, table, keys, *st.ttl, st.trial)
}

func (st stampede) trial(ctx context.Context, r *rig, name strategy.Name) (total tally, err error) {
	for wave := range *st.waves {
		r.Progress("%s, wave %d of %d", name, wave+1, *st.waves)
		if wave > 0 && name != strategy.NoCache {
			if err := measure.Sleep(ctx, *st.ttl); err != nil {
				return total, err
			}
		}
		t, err := r.observe(ctx, func(release time.Time) ([]outcome, error) {
			return herdJob.OnEach(ctx, r.fleet, func(i int) herd { return herd{Release: release, IDs: st.ids(i)} })
		})
		if err != nil {
			return total, err
		}
		if wave == 0 {
			r.Report.Stampede = append(r.Report.Stampede, measure.Timeline(string(name), t.queries, t.elapsed))
		}
		// Corral's default jitter takes up to a tenth off a TTL.
		if name == strategy.Corral && t.elapsed > *st.ttl*9/10 {
			r.Progress("the wave outlasted -ttl, so a key may have expired in it and been loaded again")
		}
		total.add(t)
	}
	return total, nil
}

// ids returns the key of each caller in an instance. Keys are assigned round-robin across all
// instances.
func (st stampede) ids(instance int) []int64 {
	ids := make([]int64, *st.callers)
	for caller := range ids {
		ids[caller] = int64((instance*len(ids) + caller) % *st.keys)
	}
	return ids
}
