package peers

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/bench/internal/strategy"
	"github.com/corral/corral/cache"
	"github.com/corral/corral/loader"
)

const (
	// readsPerEntry is the length of a trace, per cache entry. The first fifth of a trace only
	// warms the cache.
	readsPerEntry = 50
	// readsPerNewKey is how many reads it takes the window to slide by one key. At best, all but
	// one of those reads hit.
	readsPerNewKey = 10
)

// slidingWindow returns a series of IDs, picked uniformly from the newest width IDs.
func slidingWindow(width int) func() int {
	random, reads := rand.New(rand.NewPCG(1, 1)), 0
	return func() int {
		reads++
		return reads/readsPerNewKey + random.IntN(width)
	}
}

// hitRatios measures L1 hit ratios. It runs each trace once, because the result does not depend on
// timing.
func (b *bench) hitRatios(ctx context.Context) error {
	entries := max(b.scale(5000), 100)
	table := &report.Table{
		ID: "hit-ratio", Title: "L1 hit ratio", Chart: "window",
		Note:    fmt.Sprintf("Room for %d entries. Zipf is over ten times as many keys; the window spans half as many.", entries),
		Columns: []report.Column{report.Col("zipf", "hits on zipf, %"), report.Col("window", "hits on a sliding window, %")},
	}
	b.Progress("%s", table.Title)
	for _, c := range []struct {
		name string
		open opener[string]
	}{
		{corral.name, b.localCorralOf(entries)},
		{bareRistretto, ristrettoOf[string](b, entries)},
		{bareOtter, otterOf[string](b, entries)},
		{floor + "plain LRU", lruOf(entries)},
	} {
		values := make(report.Values)
		for column, trace := range map[string]func() int{"zipf": zipf(1, 10*entries), "window": slidingWindow(entries / 2)} {
			var err error
			if values[column], err = hitRatio(ctx, c.open, trace, entries*readsPerEntry); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
		table.Add(c.name, values)
	}
	table.WantRatio(corral.name, bareOtter, "zipf", report.AtLeast, 1)
	table.Want(corral.name, "window", report.AtLeast, 85)
	b.Report.Add(table)
	return nil
}

// localCorralOf opens Corral without L2, so that every L1 miss reaches the loader.
func (b *bench) localCorralOf(entries int) opener[string] {
	return func(load loader.Func[string, row.Row]) (loader.Func[string, row.Row], error) {
		budget, err := corralBytes(entries)
		if err != nil {
			return nil, err
		}
		c, err := strategy.NewLocalCorral(cache.Options[string, row.Row]{TTL: ttl, LocalBytes: budget})
		if err != nil {
			return nil, err
		}
		b.closeLater(c.Close)
		return c.Wrap(load), nil
	}
}

// lruOf opens a plain LRU cache, which is not safe for concurrent use.
func lruOf(entries int) opener[string] {
	return func(load loader.Func[string, row.Row]) (loader.Func[string, row.Row], error) {
		c, err := simplelru.NewLRU[string, row.Row](entries, nil)
		return func(ctx context.Context, key string) (row.Row, error) {
			if r, ok := c.Get(key); ok {
				return r, nil
			}
			r, err := load(ctx, key)
			c.Add(key, r)
			return r, err
		}, err
	}
}

func hitRatio(ctx context.Context, open opener[string], trace func() int, reads int) (percent float64, err error) {
	var src source
	get, err := open(src.byKey)
	if err != nil {
		return 0, err
	}
	warmUp := reads / 5
	_, err = measure.Each(ctx, 1, reads, func(n int) error {
		if n == warmUp {
			src.loads.Store(0)
		}
		_, err := get(ctx, client{}.key(trace()))
		return err
	})
	return 100 * (1 - float64(src.loads.Load())/float64(reads-warmUp)), err
}
