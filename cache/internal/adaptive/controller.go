package adaptive

// The controller raises the limit after each load that beats a target time, and lowers it after
// each that does not. Behind a queue, a load's time is in proportion to the number of loads that
// the fleet is running. So instances that each do this settle on a total that just fills the
// database, without knowing of each other.

import (
	"math"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	// The first limit is small enough that loads take about this share of the budget.
	initialShare   = 0.22
	initialMaxTime = 1500 * time.Millisecond
	minThroughput  = 0.25 // An instance that has seen next to no load end assumes this many a second.

	// A round of loads multiplies the limit by (target ÷ their time) to the power of gain. A gain
	// below 1 keeps the limit from swinging, since a change takes a round to show its effect.
	gain     = 0.6
	minRatio = 0.5
	maxRatio = 2.5
	// A late load's real time is unknown, so it counts as a fixed ratio: lateRatio if it got a
	// permit at once, and lateRatioAtLimit if it had to wait. The first is mild, so that a database
	// whose loads are late now and then does not keep the limit engaged after an overload.
	lateRatio        = 0.6
	lateRatioAtLimit = 0.35

	maxRest      = 3 * time.Second // The lowest limit still lets a load through this often.
	maxQueueWait = 250 * time.Millisecond
	maxFailures  = 12
)

// A controller steers the limit during one engagement.
type controller struct {
	target
	// limit is the average number of running loads. It is a fraction, because a large fleet may
	// have more instances than the database has connections.
	limit   float64
	ceiling float64

	failures     int // failures is the score that countFailure keeps.
	failingSince monotime.Time
	otherCopedAt monotime.Time // otherCopedAt is when another cache last signalled with its loads on time.
	// awaited counts the loads in a row that outlasted the budget under a limit of 1 or less, and
	// yet reached their callers.
	awaited int
}

func newController(budget time.Duration, throughput float64, ceiling int) *controller {
	c := &controller{target: newTarget(budget, max(throughput, minThroughput)), ceiling: float64(ceiling)}
	// By Little's law, the number of running loads is their rate times their time.
	c.limit = min(c.throughput*initialShare*min(budget, initialMaxTime).Seconds(), c.ceiling)
	return c
}

// permits returns how many permits the limit needs. Rests make up for the rounding.
func (c *controller) permits() int { return int(math.Ceil(c.limit)) }

// maxWait returns how long a read may wait for a permit, and still leave its load enough time.
func (c *controller) maxWait() time.Duration { return min((c.budget-c.aim)/2, maxQueueWait) }

// minLimit returns the limit at which a permit rests for maxRest.
func (c *controller) minLimit() float64 { return c.aim.Seconds() / (c.aim + maxRest).Seconds() }

// observe adjusts the limit after a load, and returns how long that load's permit must rest.
func (c *controller) observe(now monotime.Time, load *Load, late bool) (rest time.Duration) {
	took := max(now.Sub(load.began), time.Microsecond)
	c.awaited++
	if late || took < c.budget || c.limit > 1 || !load.work.HasCallers() {
		c.awaited = 0
	}
	late = late || took >= c.budget
	c.countFailure(now, late)

	// Each load makes its part of a round's change.
	part := 1 / max(c.limit, 1)
	if !late && c.limit <= c.minLimit()*1.01 {
		c.fastest = took // The limit can fall no further, so later loads will be no faster.
	}
	c.learn(took, part, c.limit)

	var ratio float64
	switch {
	case !late:
		ratio = min(max(c.aim.Seconds()/took.Seconds(), minRatio), maxRatio)
	case load.waited == 0:
		ratio = lateRatio
	default:
		// An instance that has more than its share yields more, which keeps the shares even.
		ratio = math.Pow(lateRatioAtLimit, min(max(c.share(c.limit), 0.5), 2))
	}
	// A load that ran well below the limit has not put the limit to the test.
	if load.nearLimit {
		c.limit *= math.Pow(ratio, gain*part)
		c.limit = min(max(c.limit, c.minLimit()), c.ceiling)
	}

	unusedShare := float64(c.permits())/c.limit - 1
	return min(scale(min(took, c.aim), unusedShare), maxRest)
}

// countFailure keeps a score that stays above 0 for as long as over two fifths of the loads are
// late.
func (c *controller) countFailure(now monotime.Time, late bool) {
	if !late {
		c.failures = max(c.failures-2, 0)
		return
	}
	if c.failures == 0 {
		c.failingSince = now
	}
	c.failures = min(c.failures+3, maxFailures)
}

// isStarved reports whether many loads have been late for a while, in spite of the limit.
func (c *controller) isStarved(now monotime.Time) bool {
	return c.failures > 0 && now.Sub(c.failingSince) > (time.Second+c.budget)/2
}

// budgetIsWrong reports whether callers wait for longer than the budget says. That happens if the
// budget came from a short timeout that no longer strikes, such as one for dialling the database.
func (c *controller) budgetIsWrong() bool { return c.awaited >= 3 }

// hasGivenUp reports whether many loads have been late for so long that no queue can be to blame.
// The time is long enough for a fleet that cannot send signals to engage one instance at a time.
//
// It is longer while another cache copes with an overload. That cache may share the database, and
// its queue may be what makes this one's loads late.
func (c *controller) hasGivenUp(now monotime.Time) bool {
	patience := 20*time.Second + 5*c.budget
	if c.otherCopedAt != 0 && now.Sub(c.otherCopedAt) < patience {
		patience *= 4
	}
	return c.failures == maxFailures && now.Sub(c.failingSince) > patience
}
