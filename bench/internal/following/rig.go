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
	floodRows = 100_000          // the first ids; probes have those after them
	headStart = time.Millisecond // of the readers, so that they are looking when a probe is committed
)

// A rig is a table, a writer and a fleet of readers, for one way.
type rig struct {
	*cli.Session
	settings
	way     way
	table   *db.Versions
	deleter *cache.Cache[int, int64] // nil unless the way is byDelete
	fleet   fleet.Fleet
	nextID  int
}

func (r *rig) use(ctx context.Context, dsn string, work func(*rig) error) (err error) {
	r.nextID = floodRows
	rows := floodRows + *r.commits + r.floodProbes() + 1 // and the canary
	if r.table, err = db.CreateVersions(ctx, dsn, rows, *r.writers+1); err != nil {
		return err
	}
	defer func() {
		r.fleet.Stop()
		err = cmp.Or(err, r.table.Drop())
	}()
	if r.Report.Database, err = r.table.Description(ctx); err != nil {
		return err
	}
	p := plan{r.way, r.table.VersionsAddress, r.Redis.URL, r.Redis.NewPrefix(), *r.timeout}
	switch r.way {
	case byReplication:
		err = r.table.Publish(ctx)
	case byOutbox:
		err = r.table.AddOutbox(ctx)
	case byDelete:
		var closeAll func()
		if r.deleter, closeAll, err = p.open(); err == nil {
			defer closeAll()
		}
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

// commit changes a row, and returns when the database said so. Every way is timed from then.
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

// schedule gives each of ids a gap of time. Where it falls in that is random, or it could keep step
// with a source's timer.
func schedule(ids []int, gap time.Duration) []probe {
	probes := make([]probe, len(ids))
	start := time.Now().Add(100 * time.Millisecond)
	for i, id := range ids {
		probes[i] = probe{id, start.Add(time.Duration(i)*gap + rand.N(gap/2))}
	}
	return probes
}

// timings run from each probe's commit, on the instance that was last.
type timings struct {
	gone  []time.Duration // to the start of the first read that returned the new version
	fresh []time.Duration // to its end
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
		for i, s := range o.Sightings {
			t.gone[i], t.fresh[i] = max(t.gone[i], s.Began.Sub(committed[i])), max(t.fresh[i], s.Ended.Sub(committed[i]))
		}
	}
	return t, nil
}
