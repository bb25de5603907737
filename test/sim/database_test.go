package sim

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/corral/corral/internal/testenv/history"
)

var (
	errDatabase = errors.New("the database failed")
	errDead     = errors.New("the instance has died")
)

// inBackground is the context key under which a loader learns that it is a refresh.
type inBackground struct{}

// A commit is one version of a row.
type commit struct {
	row
	visibleAt history.Instant // Loaders see this version, or a later one, from then on.
}

// commitLocked gives c's keys new versions, which the loaders see after lag.
func (w *world) commitLocked(c *call, lag time.Duration) {
	if lag > 0 {
		c.flags |= history.FlagLate
	}
	for _, key := range c.keys {
		r := row{Key: key, Version: int64(len(w.commits[key])), Source: c.id}
		r.Absent = mayBeAbsent(key) && c.flags&history.FlagSet == 0 && r.Version%3 != 1
		c.rows[key] = r
		w.commits[key] = append(w.commits[key], commit{r, w.now() + lag})
	}
}

// visibleRowLocked returns the latest version of a row that the loaders can see.
func (w *world) visibleRowLocked(key int) row {
	commits, now := w.commits[key], w.now()
	i := len(commits) - 1
	for commits[i].visibleAt > now {
		i--
	}
	return commits[i].row
}

// load is the loader. It reads the database first and waits afterwards, so that a write can make
// its result stale while it runs.
func (in *instance) load(ctx context.Context, keys []int, cause *call, takes time.Duration) (map[int]row, error) {
	c := &call{
		kind: history.KindLoad, name: "load", keys: keys, cause: cause, ctx: ctx,
		background: ctx.Value(inBackground{}) == true,
	}
	found := make(map[int]row)
	alive := in.open(c, func() {
		in.checkLimitsLocked(c)
		for _, key := range keys {
			r := row{Key: key}
			if !c.inFlood() {
				r = in.visibleRowLocked(key)
			}
			r.Source = c.id
			c.rows[key] = r
			if !r.Absent {
				found[key] = r
			}
		}
	})
	if !alive {
		<-ctx.Done()
		return nil, ctx.Err()
	}

	var err error
	hangs := in.faultOn(in.process, loaderHangs) != nil && c.id%2 == 0
	switch {
	case hangs:
		takes = 2 * loadTimeout
	case in.faultOn(in.process, loaderFails) != nil:
		err = errDatabase
	case in.faultOn(in.process, loaderSlow) != nil:
		takes += in.plan.Lease * time.Duration(c.id%4) / 2
	}
	var pooled time.Duration
	if in.pool != nil {
		pooled = min(takes, poolQuery)
		_ = in.pool.Query(ctx, pooled) // It fails only if ctx ends.
	}
	select {
	case <-time.After(takes - pooled):
	case <-ctx.Done():
	}
	err = cmp.Or(ctx.Err(), err)
	in.whileAlive(func() {
		c.pooled = pooled
		c.End = in.now()
		c.err = err
		// A load that reaches its deadline has failed, even if the timer above won the select.
		if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
			err = context.DeadlineExceeded
			c.End = deadline.Sub(in.origin)
			c.err = err
		}
	})

	switch {
	case hangs:
		time.Sleep(loadTimeout) // A hung loader ignores its context.
	case errors.Is(err, errDatabase) && c.id%8 == 0:
		panic(err)
	case errors.Is(err, errDatabase) && c.id%8 == 1:
		runtime.Goexit()
	}
	return found, err
}

// checkLimitsLocked flags a starting load that exceeds MaxLoads or MaxBatch.
func (in *instance) checkLimitsLocked(load *call) {
	running := 0
	for _, c := range in.calls {
		if c.by == in && c.kind == history.KindLoad && c.End == 0 && c.ctx.Err() == nil {
			running++
		}
	}
	overMaxLoads := in.MaxLoads > 0 && running > in.MaxLoads
	if overMaxLoads || len(load.keys) > in.MaxBatch {
		load.flags |= history.FlagWrong
	}
}
