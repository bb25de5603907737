package peers

import (
	"cmp"
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/bench/internal/report"
	"github.com/corral/corral/bench/internal/row"
	"github.com/corral/corral/cache"
)

const writesPerSecond = 1000

// An unrelatedWriter is an instance that deletes keys which nobody reads. Each key is a new one, so
// that the other instances have as many as possible to remember.
type unrelatedWriter struct {
	cache   *cache.Cache[string, row.Row]
	lastKey atomic.Int64
}

func (b *bench) newUnrelatedWriter(prefix string) (*unrelatedWriter, error) {
	c, err := newCorral(b, setup{prefix: prefix}, cache.Options[string, row.Row]{})
	return &unrelatedWriter{cache: c}, err
}

// during returns a turn that runs timed beside a steady stream of writes, and adds their rate to
// its figures.
func (w *unrelatedWriter) during(timed turn) turn {
	return func(ctx context.Context) (report.Values, error) {
		var (
			stop  atomic.Bool
			rate  float64
			group errgroup.Group
		)
		group.Go(func() (err error) {
			rate, err = w.writeUntil(ctx, &stop)
			return err
		})
		values, err := timed(ctx)
		stop.Store(true)
		if err := cmp.Or(err, group.Wait()); err != nil {
			return nil, err
		}
		values["writes"] = rate
		return values, nil
	}
}

// writeUntil makes at least one write, and returns the rate that it has reached. Each write has its
// own goroutine, so that a slow one does not delay the next.
func (w *unrelatedWriter) writeUntil(ctx context.Context, stop *atomic.Bool) (perSecond float64, _ error) {
	var writes errgroup.Group
	start := time.Now()
	made := 0
	for made == 0 || !stop.Load() {
		writes.Go(func() error {
			return w.cache.Delete(ctx, "other:"+strconv.FormatInt(w.lastKey.Add(1), 10))
		})
		made++
		time.Sleep(time.Until(start.Add(time.Duration(made) * time.Second / writesPerSecond)))
	}
	err := writes.Wait()
	return float64(made) / time.Since(start).Seconds(), err
}
