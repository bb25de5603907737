package adaptive

// Late loads alone do not show an overload. A database may simply be slow, or hang now and then,
// and a limit would then only turn more reads away. So the detector also needs a sign that the
// loads are late because they queue. This file has the signs.
//
// A fleet engages as soon as any one instance sees a sign. One instance's mistake would thus
// spread, so a connected instance needs more evidence. A lone one needs less, because no other
// will warn it.

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

// A reason says why a Limit has engaged, for the log.
type reason string

const (
	climbing     reason = "every load takes longer than those before it"
	pilingUp     reason = "abandoned loads keep piling up"
	lateAtMax    reason = "loads are late although MaxLoads is reached"
	timingOut    reason = "every load times out"
	relapse      reason = "loads are late again, soon after an overload"
	fleetSignal  reason = "another instance is overloaded"
	starvedCache reason = "another cache gets no load through in time"
)

const (
	// minLate is how many late loads must have ended before a modest share of them means anything.
	minLate = 10
	// aloneWait is how long an instance that is alone waits, after it has seen a sign.
	aloneWait = 1500 * time.Millisecond
)

// conditions are what the detector needs to know besides the loads that it has been told of.
type conditions struct {
	running   int
	oldest    time.Duration // oldest is how long the oldest load has been running.
	alone     bool          // No signal can reach the fleet, or come from it.
	atCeiling bool          // MaxLoads loads are running.
	shedding  bool          // The Limiter is shedding loads at MaxLoads or MaxFleetLoads.

	// These say how a recent engagement has ended, if there was one.
	justHelped, justFailed bool
}

// check returns the sign of an overload if it is time to engage, and else "".
//
// An instance that is alone waits a little after it has seen a sign. Its limit will shorten the
// queue, which would hide the overload from other lone instances that have not quite seen it yet.
func (d *detector) check(now monotime.Time, c conditions) reason {
	if !c.alone {
		return d.sign(c)
	}
	if d.seen == "" || now.Sub(d.seenAt) > 2*aloneWait { // An older sign may no longer hold.
		d.seen = d.sign(c)
		d.seenAt = now
	}
	if now.Sub(d.seenAt) < aloneWait {
		return ""
	}
	return d.seen
}

func (d *detector) sign(c conditions) reason {
	switch {
	case d.isClimbing(c):
		return climbing
	case c.justFailed:
		// The other signs can also fit a database that is too slow in itself, which no limit can
		// help.
		return ""
	case d.isPilingUp(c):
		return pilingUp
	case d.isLateAtMax(c):
		return lateAtMax
	case d.isTimingOut():
		return timingOut
	case c.justHelped && d.severalLate() && d.recent.lateShare() > mostLate:
		return relapse
	}
	return ""
}

// isClimbing is the sign of a pool that serves in order, where each load waits for all before it.
func (d *detector) isClimbing(c conditions) bool {
	const (
		minInOrder = 6
		minRunning = 8 // A few loads end in order by mere chance.
	)
	// One of many lone instances sees few loads, and may see no more rises once the others engage.
	if c.alone && d.lateInOrder >= minInOrder && c.running >= minRunning && d.climb.rises >= 2 {
		return true
	}

	rises := 3
	if !c.alone {
		rises++
	}
	if !d.canBeOnTime() {
		rises++
	}
	return d.recent.lateShare() > mostLate && d.climb.rises >= rises && d.climb.peak > d.budget()*9/10
}

// isPilingUp is the sign of a pool that serves at random, as database/sql's does. Some loads are
// then still quick, while the others end after ever longer times and their number keeps growing.
func (d *detector) isPilingUp(c conditions) bool {
	const (
		minGrowth = 3
		minSpread = 1.6
	)
	t := d.trouble
	growing := d.manyAreAbandoned(c) && float64(c.running) >= minGrowth*d.usualRunning

	// These two rule out loads that hang, which do not end at all, and a mix of fast and slow
	// queries, in which the slow ones all take about the same time.
	stillEnding := 3*t.late >= t.ended
	spreadOut := t.slowestLate.Seconds() > minSpread*t.fastestLate.Seconds()

	// In a deep queue, a lone instance may never see a load end in time. But then few end at all.
	fewEnd := c.alone && c.oldest > 7*d.budget() && 4*t.ended < c.running
	return growing && d.isLongOverdue(c) && stillEnding && spreadOut && (d.canBeOnTime() || fewEnd)
}

// manyAreAbandoned reports whether so many loads are late, and still running, that chance is an
// unlikely cause. The smaller their share is, the more of them that takes.
func (d *detector) manyAreAbandoned(c conditions) bool {
	const (
		minAlone              = 3
		minInFleet            = 12
		minInFleetIfWorsening = 36
	)
	share := d.recent.lateShare()
	worsening := share > manyLate && share > 1.5*d.usual.lateShare() && d.trouble.late >= minLate
	switch {
	case c.alone:
		return (share > mostLate || worsening) && d.abandonedRunning >= minAlone
	case share > mostLate:
		return d.abandonedRunning >= minInFleet
	}
	return worsening && d.abandonedRunning >= minInFleetIfWorsening
}

// isLateAtMax is the sign of a queue that has stopped growing only because it has reached a
// ceiling. It needs less evidence than the others, because reads are then being held up already.
func (d *detector) isLateAtMax(c conditions) bool {
	t := d.trouble
	if !d.canBeOnTime() {
		return c.atCeiling && d.isLongOverdue(c) && t.late > 0
	}
	heldUp := c.shedding || c.atCeiling && d.recent.lateShare() > manyLate
	return heldUp && t.late >= minLate && float64(t.late) > fewLate*float64(t.ended)
}

// isTimingOut is the sign of a queue that has stopped growing only because its loads time out. The
// database may be down instead. A limit then does little harm, since those loads would fail anyway.
func (d *detector) isTimingOut() bool {
	const (
		minLoads = 20
		minTime  = 2 * time.Second
	)
	return d.timeouts.loads >= minLoads && d.timeouts.last.Sub(d.timeouts.first) >= minTime
}

// queuesFor reports whether this cache's loads seem to queue for longer than another cache's
// budget.
func (d *detector) queuesFor(budget time.Duration) bool {
	return d.climb.rises >= 2 && slices.Min(d.latest[:]) > budget
}

// isLongOverdue reports whether loads last far beyond the budget, or until a timeout stops them.
func (d *detector) isLongOverdue(c conditions) bool {
	return c.oldest > d.budget()+3*time.Second || d.trouble.timedOut >= 3
}
