package scenario

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/corral/corral/bench/internal/cli"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/strategy"
)

// HotKey reads one key at a steady rate for many times its TTL.
func HotKey(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	return cli.Execute(ctx, "hotkey", args, stdout, stderr, func(f *cli.Flags) cli.Run {
		h := hotKey{
			settings: declare(f, usualSize, strategy.CacheAside, strategy.Singleflight, strategy.PolledLock,
				strategy.Corral, strategy.CorralRefresh, strategy.CorralStale),
			rate:     f.Count("rate", 500, 1, 100_000, "reads a second in each instance"),
			expiries: f.Count("expiries", 10, 1, 10_000, "how many TTLs the reading lasts"),
			ttl:      f.Time("ttl", 500*time.Millisecond, 10*time.Millisecond, time.Hour, "how long the value is cached"),
		}
		f.Check(func() error { return limit("the number of reads", maxReads, *h.instances, h.reads()) })
		return h.run
	})
}

type hotKey struct {
	settings
	rate, expiries *int
	ttl            *time.Duration
}

func (h hotKey) duration() time.Duration { return *h.ttl * time.Duration(*h.expiries) }
func (h hotKey) interval() time.Duration { return time.Second / time.Duration(*h.rate) }

// reads returns how many reads each instance makes.
func (h hotKey) reads() int { return max(1, int(h.duration()/h.interval())) }

func (h hotKey) run(ctx context.Context, s *cli.Session) error {
	table := &report.Table{
		ID: "hotkey", Title: "One hot key across many expiries", Chart: colP999.Key,
		Note: fmt.Sprintf("Instances: %d. Reads a second in each: %d. TTL: %v. Time: %v, after the first load.",
			*h.instances, *h.rate, *h.ttl, h.duration()),
		Columns: []report.Column{colReads, colQueries, colP50, colP99, colP999, colMax, colSent, colErrors},
	}
	return h.compare(ctx, s, table, 1, *h.ttl, h.trial)
}

func (h hotKey) trial(ctx context.Context, r *rig, name strategy.Name) (tally, error) {
	r.Progress("%s", name)
	// Every strategy has to wait for the first load, so it is left out.
	if _, err := herdJob.OnAll(ctx, r.fleet, herd{IDs: []int64{0}}); err != nil {
		return tally{}, err
	}
	return r.observe(ctx, func(release time.Time) ([]outcome, error) {
		return streamJob.OnAll(ctx, r.fleet, stream{release, h.reads(), h.interval()})
	})
}
