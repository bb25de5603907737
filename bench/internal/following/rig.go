package following

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/bench/internal/cli"
	"github.com/corral/corral/bench/internal/db"
	"github.com/corral/corral/bench/internal/fleet"
	"github.com/corral/corral/bench/internal/measure"
	"github.com/corral/corral/cache"
)

const (
	// The writers change the first floodRows rows. Probes use the rows after them.
	floodRows = 100_000
	// Readers start this much before a probe's commit, so that they are already reading.
	headStart = time.Millisecond
)

// A rig is a table, a writer and a fleet of readers, for one mode.
type rig struct {
	*cli.Session
	settings
	mode    mode
	table   *db.Versions
	deleter *cache.Cache[int, int64] // deleter is nil unless the mode is byDelete.
	fleet   fleet.Fleet
	nextID  int
}

func (r *rig) use(ctx context.Context, engine db.Engine, dsn string, work func(*rig) error) (err error) {
	r.nextID = floodRows
	rows := floodRows + *r.commits + r.floodProbes() + 1 // The last row is the canary.
	if r.table, err = db.CreateVersions(ctx, engine, dsn, rows, *r.writers+1); err != nil {
		return err
	}
	defer func() {
		r.fleet.Stop()
		err = cmp.Or(err, r.table.Drop())
	}()
	p := plan{r.mode, r.table.VersionsAddress, r.Redis.URL, r.Redis.NewPrefix(), *r.timeout}
	if r.mode == byDelete {
		var closeAll func()
		if r.deleter, closeAll, err = p.open(); err == nil {
			defer closeAll()
		}
	} else {
		err = r.table.SetUp(ctx, db.Feed(r.mode))
	}
	if err != nil {
		return err
	}
	if r.fleet, err = fleet.Start(*r.instances); err != nil {
		return err
	}
	if _, err := joinJob.OnAll(ctx, r.fleet, p); err != nil {
		return err
	}
	return work(r)
}

// commit changes a row, and returns the time at which the database confirmed it. Every mode is
// timed from then.
func (r *rig) commit(ctx context.Context, id int) (time.Time, error) {
	_, err := r.table.Raise(ctx, id)
	committed := time.Now()
	if err == nil && r.deleter != nil {
		err = r.deleter.Delete(ctx, id)
	}
	return committed, err
}

// cached returns n rows that have never changed, and that every instance has read.
func (r *rig) cached(ctx context.Context, n int) ([]int, error) {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = r.nextID + i
	}
	r.nextID += n
	_, err := warmJob.OnAll(ctx, r.fleet, ids)
	return ids, err
}

// schedule returns a probe for each of ids, one in each interval of length gap. A probe's time
// within its interval is random, so that probes cannot stay in step with a source's timer.
func schedule(ids []int, gap time.Duration) []probe {
	probes := make([]probe, len(ids))
	start := time.Now().Add(100 * time.Millisecond)
	for i, id := range ids {
		probes[i] = probe{id, start.Add(time.Duration(i)*gap + rand.N(gap/2))}
	}
	return probes
}

// timings holds, for each probe, the time from its commit to the slowest instance's freshRead.
type timings struct {
	gone  []time.Duration // This is the time until the read began.
	fresh []time.Duration // This is the time until the read ended.
	loads uint64
}

// time commits the probes as they fall due, while the instances watch. It calls beforeLast before
// the last one.
func (r *rig) time(ctx context.Context, w watch, beforeLast func() error) (t timings, _ error) {
	var outcomes []outcome
	committed := make([]time.Time, len(w.Probes))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		outcomes, err = watchJob.OnAll(ctx, r.fleet, w)
		return err
	})
	group.Go(func() (err error) {
		for i, p := range w.Probes {
			measure.SleepUntil(p.Due.Add(headStart))
			if i == len(w.Probes)-1 {
				err = beforeLast()
			}
			if err == nil {
				committed[i], err = r.commit(ctx, p.ID)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return t, err
	}
	t.gone = make([]time.Duration, len(committed))
	t.fresh = make([]time.Duration, len(committed))
	for _, o := range outcomes {
		t.loads += o.Loads
		for i, s := range o.FreshReads {
			t.gone[i] = max(t.gone[i], s.Began.Sub(committed[i]))
			t.fresh[i] = max(t.fresh[i], s.Ended.Sub(committed[i]))
		}
	}
	return t, nil
}
