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

// These anomalies break promise 10, which is about overload.
const (
	fleetLimitBroken history.Anomaly = "MaxFleetLoads exceeded"
	abandonedLoad    history.Anomaly = "load began with no caller left"
	needlessShed     history.Anomaly = "read shed while a permit was free"
	lateRefusal      history.Anomaly = "read left in the queue until its deadline"
	collapse         history.Anomaly = "an overload's loads reached too few callers"
)

const (
	floodLoad     = 200 * ms
	floodDeadline = 700 * ms
	floodOnset    = 1500 * ms // Until then, the limiter may take a flood for a short burst.
)

// flood makes the instance read keys that nobody else reads, two or four times faster than it can
// load them.
func (in *instance) flood(rng *rand.Rand, until history.Instant) {
	pause := floodLoad / time.Duration(in.permits()) / oneOf[time.Duration](rng, 2, 4)
	wait := oneOf(rng, waitLimit{}, waitLimit{floodDeadline, true}, waitLimit{floodDeadline, false})
	name := oneOf(rng, "GetOrLoad", "GetOrLoadMany")
	for in.now() < until {
		key := keyCount + int(in.floodKeys.Add(1))
		in.drivers.Go(func() { in.read(name, []int{key}, floodLoad, wait) })
		time.Sleep(between(rng, 0, 2*pause))
	}
}

// permits returns how many loads the instance can run at once, or 0 if there is no limit.
func (in *instance) permits() int {
	own, fleet := max(in.MaxLoads, 0), in.plan.MaxFleetLoads
	if own == 0 || fleet == 0 {
		return own + fleet
	}
	return min(own, fleet)
}

func (c *call) inFlood() bool { return c.keys[0] >= keyCount }

// competesWith reports whether load holds a permit that c could use.
func (c *call) competesWith(load *call) bool {
	return c.by.plan.MaxFleetLoads > 0 || load.by == c.by && c.by.MaxLoads > 0
}

// mayLackPermit reports whether all permits that read could use may have been taken at t.
func (ch *checker) mayLackPermit(read *call, t history.Instant) bool {
	around := history.Span{Start: t - prompt, End: t + prompt}
	// A permit is held while the load lock is acquired, which can be slow during a fault.
	if read.by.permits() > 0 && ch.disturbed(around) {
		return true
	}
	if ch.wasLimited(read.by, around) {
		return true
	}
	own, fleet := 0, 0
	for _, load := range ch.loads {
		if load.span().Overlaps(around) {
			fleet++
			if load.by == read.by {
				own++
			}
		}
	}
	if read.by.MaxLoads > 0 && own >= read.by.MaxLoads {
		return true
	}
	limit := ch.plan.MaxFleetLoads
	return limit > 0 && (fleet >= limit || ch.killedMayHoldPermits(around))
}

func (ch *checker) killedMayHoldPermits(s history.Span) bool {
	return slices.ContainsFunc(ch.faults, func(f *fault) bool {
		return f.kind == instanceKilled && s.Overlaps(history.Span{Start: f.Start, End: f.Start + ch.plan.Lease})
	})
}

// mayBeShed reports whether read may have found no free permit. Part of a batch can be shed long
// before the call returns.
func (ch *checker) mayBeShed(read *call) bool {
	for t := read.End; t > read.Start && len(read.keys) > 1; t -= prompt {
		if ch.mayLackPermit(read, t) {
			return true
		}
	}
	return ch.mayLackPermit(read, read.End)
}

// checkRefusal checks that a read was shed only when promise 10 allows it, and was not left queued
// when the promise requires shedding.
func (ch *checker) checkRefusal(read *call) {
	if errors.Is(read.err, cache.ErrOverloaded) && !ch.mayBeShed(read) {
		ch.fail(needlessShed, read, read.keys[0])
	}
	loaded := func(load *call) bool { return load.cause == read }
	timedOut := read.inFlood() && errors.Is(read.err, context.DeadlineExceeded)
	if timedOut && !ch.disturbed(read.Span) && !slices.ContainsFunc(ch.loads, loaded) {
		ch.fail(lateRefusal, read, read.keys[0])
	}
}

// checkAdmission checks that a load started within MaxFleetLoads, and while a caller was still
// waiting for it.
func (ch *checker) checkAdmission(load *call) {
	lately := history.Span{Start: load.Start - prompt, End: load.Start}
	if ch.plan.MaxFleetLoads > 0 {
		running, since := 0, lately.Start
		for _, other := range ch.loads {
			if s := other.span(); s.Start <= load.Start && s.End > load.Start+time.Microsecond {
				running++
				since = min(since, other.cause.Start)
			}
		}
		if running > ch.plan.MaxFleetLoads && !ch.disturbed(history.Span{Start: since, End: load.Start}) {
			ch.fail(fleetLimitBroken, load, load.keys[0])
		}
	}
	if load.background || ch.disturbed(lately) {
		return
	}
	for _, key := range load.keys {
		wants := func(c *call) bool { return c.by == load.by && c.mayLoad() && c.has(key) && c.span().Overlaps(lately) }
		if !slices.ContainsFunc(ch.calls, wants) {
			ch.fail(abandonedLoad, load, key)
		}
	}
}

// checkFloods reports an overload in which over a tenth of the loads ended after their callers had
// left.
func (ch *checker) checkFloods() {
	for _, f := range ch.faults {
		troubled := func(other *fault) bool { return other.breaksLoader() && other.Widened(loadTimeout).Overlaps(f.Span) }
		if f.kind != overload || ch.disturbed(f.Span) || slices.ContainsFunc(ch.faults, troubled) {
			continue
		}
		var loads, wasted []*call
		for _, load := range ch.loads {
			if load.inFlood() && load.by.process == f.Process && load.Start > f.Start+floodOnset && load.Start < f.End {
				loads = append(loads, load)
				if load.cause.err != nil {
					wasted = append(wasted, load)
				}
			}
		}
		if len(wasted) > 1+len(loads)/10 {
			ch.fail(collapse, wasted[0], wasted[0].keys[0])
		}
	}
}
