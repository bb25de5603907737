package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/history"
)

// The anomalies of promise 10.
const (
	fleetLimitBroken history.Anomaly = "MaxFleetLoads exceeded"
	desertedLoad     history.Anomaly = "load began with no caller left"
	needlessShed     history.Anomaly = "read shed while a place was free"
	lateRefusal      history.Anomaly = "read left in the queue until its deadline"
	collapse         history.Anomaly = "an overload's loads reached too few callers"
)

const (
	floodLoad     = 200 * ms
	floodDeadline = 700 * ms
	floodOnset    = 1500 * ms // until then it may be a burst
)

// flood has an instance read keys that nobody else does, a few times faster than it can load them.
func (in *instance) flood(rng *rand.Rand, until history.Instant) {
	pause := floodLoad / time.Duration(in.places()) / oneOf[time.Duration](rng, 2, 4)
	wait := oneOf(rng, patience{}, patience{floodDeadline, true}, patience{floodDeadline, false})
	name := oneOf(rng, "GetOrLoad", "GetOrLoadMany")
	for in.now() < until {
		key := keyCount + int(in.floodKeys.Add(1))
		in.drivers.Go(func() { in.read(name, []int{key}, floodLoad, wait) })
		time.Sleep(between(rng, 0, 2*pause))
	}
}

// places returns how many loads the instance can run at once, or 0 for any number.
func (in *instance) places() int {
	own, fleet := max(in.MaxLoads, 0), in.plan.MaxFleetLoads
	if own == 0 || fleet == 0 {
		return own + fleet
	}
	return min(own, fleet)
}

func (c *call) inFlood() bool { return c.keys[0] >= keyCount }

// competesWith reports whether load takes a place that c could use.
func (c *call) competesWith(load *call) bool {
	return c.by.plan.MaxFleetLoads > 0 || load.by == c.by && c.by.MaxLoads > 0
}

// crowded reports whether there may have been no place for read at t.
func (j *judge) crowded(read *call, t history.Instant) bool {
	around := history.Span{Start: t - prompt, End: t + prompt}
	if read.by.places() > 0 && j.disturbed(around) { // a place is held while its lock is asked for
		return true
	}
	own, fleet := 0, 0
	for _, load := range j.loads {
		if load.span().Overlaps(around) {
			fleet++
			if load.by == read.by {
				own++
			}
		}
	}
	limit := j.plan.MaxFleetLoads
	return read.by.MaxLoads > 0 && own >= read.by.MaxLoads || limit > 0 && (fleet >= limit || j.deadMayHoldPlaces(around))
}

func (j *judge) deadMayHoldPlaces(s history.Span) bool {
	return slices.ContainsFunc(j.faults, func(f *fault) bool {
		return f.kind == instanceKilled && s.Overlaps(history.Span{Start: f.Start, End: f.Start + j.plan.Lease})
	})
}

// mayBeShed reports whether read met a full queue. A part of a batch can be shed long before the
// call ends.
func (j *judge) mayBeShed(read *call) bool {
	for t := read.End; t > read.Start && len(read.keys) > 1; t -= prompt {
		if j.crowded(read, t) {
			return true
		}
	}
	return j.crowded(read, read.End)
}

// checkRefusal holds a read to the shedding that promise 10 allows, and asks for.
func (j *judge) checkRefusal(read *call) {
	if errors.Is(read.err, cache.ErrOverloaded) && !j.mayBeShed(read) {
		j.fail(needlessShed, read, read.keys[0])
	}
	loaded := func(load *call) bool { return load.cause == read }
	if read.inFlood() && errors.Is(read.err, context.DeadlineExceeded) && !j.disturbed(read.Span) && !slices.ContainsFunc(j.loads, loaded) {
		j.fail(lateRefusal, read, read.keys[0])
	}
}

// checkAdmission holds the start of a load to MaxFleetLoads, and to having a caller.
func (j *judge) checkAdmission(load *call) {
	lately := history.Span{Start: load.Start - prompt, End: load.Start}
	if j.plan.MaxFleetLoads > 0 {
		running, since := 0, lately.Start
		for _, other := range j.loads {
			if s := other.span(); s.Start <= load.Start && s.End > load.Start+time.Microsecond {
				running, since = running+1, min(since, other.cause.Start)
			}
		}
		if running > j.plan.MaxFleetLoads && !j.disturbed(history.Span{Start: since, End: load.Start}) {
			j.fail(fleetLimitBroken, load, load.keys[0])
		}
	}
	if load.background || j.disturbed(lately) {
		return
	}
	for _, key := range load.keys {
		wants := func(c *call) bool { return c.by == load.by && c.mayLoad() && c.has(key) && c.span().Overlaps(lately) }
		if !slices.ContainsFunc(j.calls, wants) {
			j.fail(desertedLoad, load, key)
		}
	}
}

// checkFloods finds an overload whose loads mostly ended after their callers had left.
func (j *judge) checkFloods() {
	for _, f := range j.faults {
		troubled := func(other *fault) bool { return other.breaksLoader() && other.Widened(loadTimeout).Overlaps(f.Span) }
		if f.kind != overload || j.disturbed(f.Span) || slices.ContainsFunc(j.faults, troubled) {
			continue
		}
		var loads, wasted []*call
		for _, load := range j.loads {
			if load.inFlood() && load.by.process == f.Process && load.Start > f.Start+floodOnset && load.Start < f.End {
				loads = append(loads, load)
				if load.cause.err != nil {
					wasted = append(wasted, load)
				}
			}
		}
		if len(wasted) > 1+len(loads)/10 {
			j.fail(collapse, wasted[0], wasted[0].keys[0])
		}
	}
}
