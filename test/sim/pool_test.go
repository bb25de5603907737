package sim

// This file checks promise 10 with default options. In some seeds, every load needs a connection
// from a small pool, no option limits the loads, and the whole fleet is flooded.

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/corral/corral/internal/testenv/history"
	"github.com/corral/corral/internal/testenv/traffic"
)

const (
	capacityLost history.Anomaly = "too little of the pool's capacity reached callers"
	limitStayed  history.Anomaly = "the load limit outlasted the overload"
)

const (
	defaultMaxLoads = 128

	poolQuery     = 100 * ms // A load holds its connection for this long at most.
	poolDeadline  = time.Second
	poolFloodTime = 2 * traffic.Settling
	// minUseful is below the promise's figure, because links fail and instances die meanwhile.
	minUseful = 0.6
)

// usePool turns p into a plan with a pool, and with the default limits on loads.
func (p *plan) usePool(rng *rand.Rand) {
	p.Pool = oneOf(rng, 2, 4)
	p.RandomOrder = oneOf(rng, false, true)
	p.MaxFleetLoads = 0
	p.Idle = history.Span{}
	for i := range p.Slots {
		p.Slots[i].MaxLoads = defaultMaxLoads
	}
}

func (p plan) newPool(rng *rand.Rand) *traffic.Pool {
	if p.RandomOrder {
		return traffic.NewPool(p.Pool, fork(rng))
	}
	return traffic.NewPool(p.Pool, nil)
}

// floodPool makes the fleet miss two or four times as often as the pool can serve.
func (w *world) floodPool(rng *rand.Rand) {
	f := &fault{kind: poolOverload}
	w.begin(f, poolFloodTime)
	pause := poolQuery / time.Duration(w.plan.Pool) / oneOf[time.Duration](rng, 2, 4)
	wait := waitLimit{Duration: poolDeadline, isDeadline: oneOf(rng, false, true)}
	name := oneOf(rng, "GetOrLoad", "GetOrLoadMany")
	for w.now() < f.End {
		in, key := w.anyInstance(rng), keyCount+int(w.floodKeys.Add(1))
		w.drivers.Go(func() { in.read(name, []int{key}, poolQuery, wait) })
		time.Sleep(between(rng, 0, 2*pause))
	}
	time.Sleep(runEnd + traffic.Settling - w.now()) // The limits lift meanwhile.
}

// wasLimited reports whether in's Stats showed a load limit during s.
func (ch *checker) wasLimited(in *instance, s history.Span) bool {
	return slices.ContainsFunc(in.limited, s.Overlaps)
}

// checkPool checks that the pool served callers once the fleet had had time to adapt, and that the
// limits were lifted afterwards.
func (ch *checker) checkPool() {
	i := slices.IndexFunc(ch.faults, func(f *fault) bool { return f.kind == poolOverload })
	if i < 0 {
		return
	}
	settled := history.Span{Start: ch.faults[i].Start + traffic.Settling, End: ch.faults[i].End}
	last := ch.loads[len(ch.loads)-1]
	for _, in := range ch.instances {
		if ch.wasLimited(in, history.Span{Start: runEnd + traffic.Settling - prompt, End: runEnd + stuckAfter}) {
			ch.fail(limitStayed, last, last.keys[0])
		}
	}
	if slices.ContainsFunc(ch.faults, (*fault).breaksLoader) {
		return
	}

	var useful time.Duration
	for _, load := range ch.loads {
		reachedCaller := load.err == nil && (!load.inFlood() || load.cause.err == nil)
		if reachedCaller && settled.Start < load.End && load.End < settled.End {
			useful += load.pooled
		}
	}
	ch.usefulShare = useful.Seconds() / (settled.End - settled.Start).Seconds() / float64(ch.plan.Pool)
	if ch.usefulShare < minUseful {
		ch.fail(capacityLost, last, last.keys[0])
	}
}
