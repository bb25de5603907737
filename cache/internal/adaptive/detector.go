package adaptive

// This file keeps the figures by which signs.go recognizes an overload.

import (
	"math"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	// These are shares of the loads that are late. Below fewLate, the database is healthy.
	fewLate       = 0.12
	manyLate      = 0.45
	mostLate      = 0.65
	nearlyAllLate = 0.98

	// Recent loads are those of the last recentTime, or the last recentLoads if that is more.
	recentTime  = 500 * time.Millisecond
	recentLoads = 16

	throughputMemory = 3 * time.Second
	// usualMemory is how long the long averages remember, as a multiple of the budget or of 1 s,
	// whichever is longer.
	usualMemory = 15
)

// A detector tells an overloaded database from one that is merely slow. The zero value is ready.
type detector struct {
	recent, usual tally
	talliedAt     monotime.Time

	trouble trouble
	climb   climb
	// lateInOrder counts the loads in a row that have ended late, and in the order that they began.
	lateInOrder int
	// timeouts has the loads that have begun and timed out since the database last ended one.
	timeouts streak
	latest   [6]time.Duration // latest has the times of the last few loads.

	seen   reason // seen is the sign that a lone instance has seen, and has yet to act on.
	seenAt monotime.Time

	abandonedRunning int     // abandonedRunning counts the late loads that have not ended yet.
	usualRunning     float64 // usualRunning is a long average of the number of running loads.
	lastBegan        monotime.Time

	firstBegan, lastEnded monotime.Time
	endings               float64 // endings is a fading count of the loads that the database has ended.
}

// A tally counts the loads that were on time or late. Older loads count for less and less.
type tally struct {
	loads, late float64
	logWaits    float64 // logWaits sums the logarithms of how long the late loads' callers waited.
}

// add counts one load, after multiplying the counts so far by kept. waited is 0 unless it is late.
func (t *tally) add(kept float64, waited time.Duration) {
	t.loads = kept*t.loads + 1
	t.late *= kept
	t.logWaits *= kept
	if waited > 0 {
		t.late++
		t.logWaits += math.Log(waited.Seconds())
	}
}

func (t *tally) lateShare() float64 { return t.late / max(t.loads, 1) }

// trouble sums up the loads that have ended since the database was last healthy.
type trouble struct {
	ended, late, timedOut    int
	fastestLate, slowestLate time.Duration
}

// A streak is a number of loads in a row that have ended in the same way.
type streak struct {
	loads       int
	first, last monotime.Time
}

func (s *streak) add(now monotime.Time) {
	if s.loads == 0 {
		s.first = now
	}
	s.loads++
	s.last = now
}

// fade returns the weight that remains of an observation after some time.
func fade(elapsed, memory time.Duration) float64 {
	return math.Exp(-elapsed.Seconds() / memory.Seconds())
}

// began records the start of a load, which brings the number of running loads to running.
func (d *detector) began(now monotime.Time, running int) {
	if d.firstBegan == 0 {
		d.firstBegan = now
		d.lastBegan = now
	}
	kept := d.fadeUsual(now.Sub(d.lastBegan))
	d.usualRunning = kept*d.usualRunning + (1-kept)*float64(running-1)
	d.lastBegan = now
}

// abandon records that a running load has become late.
func (d *detector) abandon(now monotime.Time, load *Load) {
	load.abandoned = true
	d.abandonedRunning++
	callersWaited := load.waited + now.Sub(load.began)
	d.count(now, max(callersWaited, time.Millisecond))
}

// ended records the end of a load. If the load is late, abandon must have been called for it.
// oldest is how long the oldest of the other loads has been running.
func (d *detector) ended(now monotime.Time, load *Load, outcome Outcome, oldest time.Duration) {
	took := now.Sub(load.began)
	d.lateInOrder++
	if !load.abandoned || took < oldest {
		d.lateInOrder = 0
	}
	copy(d.latest[1:], d.latest[:])
	d.latest[0] = took

	// A load that has hung since before the last answer says nothing about the database now.
	switch {
	case outcome == TimedOut && load.began > d.lastEnded:
		d.timeouts.add(now)
	case outcome != TimedOut:
		d.timeouts = streak{}
		d.endings = d.endings*fade(now.Sub(d.lastEnded), throughputMemory) + 1
		d.lastEnded = now
	}

	switch {
	case load.abandoned:
		d.abandonedRunning--
		d.trouble.addLate(took, outcome)
	case outcome != Background:
		d.count(now, 0)
		d.trouble.ended++
	}
	healthy := !d.someLate()
	if healthy {
		d.trouble = trouble{}
		d.seen = ""
	}
	d.climb.add(now, took, healthy)
}

// count adds a load to the tallies. waited is 0 unless the load is late.
func (d *detector) count(now monotime.Time, waited time.Duration) {
	if d.talliedAt == 0 {
		d.recent.loads = 2 // The first load or two must not look like a majority.
	}
	elapsed := now.Sub(d.talliedAt)
	d.talliedAt = now
	d.usual.add(d.fadeUsual(elapsed), waited)
	d.recent.add(max(fade(elapsed, recentTime), 1-1.0/recentLoads), waited)
}

// fadeUsual is fade for the long averages. With patient callers, an overload takes longer to show.
func (d *detector) fadeUsual(elapsed time.Duration) float64 {
	return math.Exp(-elapsed.Seconds() / usualMemory / max(d.budget().Seconds(), 1))
}

func (t *trouble) addLate(took time.Duration, outcome Outcome) {
	if t.late == 0 || took < t.fastestLate {
		t.fastestLate = took
	}
	t.slowestLate = max(t.slowestLate, took)
	t.ended++
	t.late++
	if outcome == TimedOut {
		t.timedOut++
	}
}

func (d *detector) someLate() bool { return d.recent.lateShare() > fewLate }

// severalLate is someLate for a database with so few loads that one or two late ones are a large
// share.
func (d *detector) severalLate() bool { return d.someLate() && d.trouble.late+d.abandonedRunning >= 3 }

// canBeOnTime reports whether the database has lately answered any loads in time.
func (d *detector) canBeOnTime() bool { return d.usual.lateShare() < nearlyAllLate }

// budget returns how long the callers of recent late loads typically waited, or 0 if hardly any
// load has been late.
func (d *detector) budget() time.Duration {
	if d.recent.late < 0.01 {
		return 0
	}
	return time.Duration(math.Exp(d.recent.logWaits/d.recent.late) * float64(time.Second))
}

// throughput returns how many loads have lately ended in a second. In an overload, that is this
// instance's share of the database's capacity.
func (d *detector) throughput(now monotime.Time) float64 {
	if d.endings == 0 {
		return 0
	}
	endings := d.endings * fade(now.Sub(d.lastEnded), throughputMemory)
	period := throughputMemory.Seconds() * (1 - fade(now.Sub(d.firstBegan), throughputMemory))
	return endings / max(period, 0.001)
}
