package scenario

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/corral/corral/bench/internal/cli"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/bench/internal/strategy"
)

// Pages releases a herd on cold list pages that overlap.
func Pages(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	return cli.Execute(ctx, "pages", args, stdout, stderr, func(f *cli.Flags) cli.Run {
		p := pages{
			settings: declare(f, usualSize, strategy.NoCache, strategy.CacheAside, strategy.Corral),
			callers:  f.Count("callers", 50, 1, 100_000, "callers in each instance"),
			keys:     f.Count("keys", 1000, 1, 1_000_000, "rows in the list"),
			page:     f.Count("page", 50, 1, 100_000, "rows on a page"),
		}
		f.Check(p.check)
		return p.run
	})
}

type pages struct {
	settings
	callers, keys, page *int
}

func (p pages) check() error {
	if *p.page > *p.keys {
		return fmt.Errorf("-page is %d, and must be at most -keys, %d", *p.page, *p.keys)
	}
	return cmp.Or(
		limit("-instances times -callers times -page", maxReads, *p.instances, *p.callers, *p.page),
		limit("-instances times -callers times -page times -value-size", maxBytes, *p.instances, *p.callers, *p.page, *p.valueSize),
		limit("-keys times -value-size", maxBytes, *p.keys, *p.valueSize),
	)
}

func (p pages) run(ctx context.Context, s *cli.Session) error {
	firsts, distinct := p.assignPages()
	table := &report.Table{
		ID: "pages", Title: "List pages that overlap", Chart: colRows.Key,
		Note: fmt.Sprintf("Instances: %d. Callers in each: %d. Rows on a page: %d. Different rows on all pages: %d.",
			*p.instances, *p.callers, *p.page, distinct),
		Columns: []report.Column{colRows, colQueries, colP50, colP99, colSent, colExecuted, colErrors},
	}
	return p.compare(ctx, s, table, *p.keys, longTTL, func(ctx context.Context, r *rig, name strategy.Name) (tally, error) {
		r.Progress("%s", name)
		return r.observe(ctx, func(release time.Time) ([]outcome, error) {
			return herdJob.OnEach(ctx, r.fleet, func(i int) herd { return herd{release, firsts[i], *p.page} })
		})
	})
}

// assignPages returns the first ID of each caller's page, by instance, and how many rows the pages
// cover. The pages are the same in every run.
func (p pages) assignPages() (firsts [][]int64, distinct int) {
	random := rand.New(rand.NewPCG(1, 1))
	covered := make(map[int64]bool)
	firsts = make([][]int64, *p.instances)
	for i := range firsts {
		for range *p.callers {
			first := random.Int64N(int64(*p.keys - *p.page + 1))
			firsts[i] = append(firsts[i], first)
			for _, id := range row.IDs(first, *p.page) {
				covered[id] = true
			}
		}
	}
	return firsts, len(covered)
}
