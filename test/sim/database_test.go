package sim

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/history"
)

var errDatabase = errors.New("the database failed")

// inBackground is the context key under which a loader learns that it is a refresh.
type inBackground struct{}

// commitLocked gives c's keys new versions.
func (w *world) commitLocked(c *call) {
	for _, key := range c.keys {
		r := &w.rows[key]
		r.Version++
		r.Absent = mayBeAbsent(key) && c.flags&history.FlagSet == 0 && r.Version%3 != 1
		c.rows[key] = row{Key: key, Version: r.Version, Absent: r.Absent, Source: c.id}
	}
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
				r = in.rows[key]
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

func (in *instance) loadOne(ctx context.Context, key int, cause *call, takes time.Duration) (row, error) {
	rows, err := in.load(ctx, []int{key}, cause, takes)
	if _, found := rows[key]; err == nil && !found {
		err = cache.ErrNotFound
	}
	return rows[key], err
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
