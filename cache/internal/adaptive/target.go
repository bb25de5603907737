package adaptive

import (
	"math"
	"time"
)

const (
	// The aim allows for a short queue on top of the service time, which keeps the database busy.
	queueFactor = 1.5
	minAim      = 150 * time.Millisecond
	// The aim stays within this share of the budget, unless even the fastest load needs more.
	budgetShare = 0.7
	// fairShare is the part of its earlier throughput to which an instance is always entitled.
	fairShare = 0.7
)

// A target works out how long loads should take. That depends on the service time, which is
// what a load takes with no queue, and which can only be estimated.
type target struct {
	aim    time.Duration // aim is the target latency.
	budget time.Duration
	// sharedBudget is budget, or less if a cache with a shorter one is being starved.
	sharedBudget time.Duration
	// throughput is how many loads a second this instance got through before the Limit engaged.
	throughput float64

	samples int
	typical time.Duration // typical is a moving average of the loads' times.
	service time.Duration // service is the estimate of the service time.
	fastest time.Duration
}

func newTarget(budget time.Duration, throughput float64) target {
	return target{aim: scale(budget, budgetShare), budget: budget, sharedBudget: budget, throughput: throughput}
}

// learn updates the aim after a load, which is the given part of a round of limit loads.
func (t *target) learn(took time.Duration, part, limit float64) {
	if t.samples == 0 && took >= t.budget {
		return // The queue has not drained yet.
	}
	took = min(took, t.budget)
	if t.samples == 0 {
		t.fastest = took
		t.typical = took
		t.service = took
	}
	t.samples++
	t.fastest = min(t.fastest, took)
	t.typical = moveTowards(t.typical, took, min(part, 1.0/3))

	// The first loads meet the shortest queue. Later on, a run of fast loads may be mere luck.
	slowly := part / 10
	if t.typical < t.service {
		t.service = moveTowards(t.service, t.typical, max(slowly, 1/float64(t.samples)))
	}

	leastPossible := min(scale(t.fastest, 1.15), scale(t.budget, 0.95))
	highest := max(scale(t.sharedBudget, budgetShare), leastPossible)
	t.aim = min(max(scale(t.service, queueFactor), minAim), highest)

	// Shortening a queue costs no throughput. If throughput has fallen, then the database has
	// become slower, or other instances have taken this one's share. Either way the aim is too low.
	if t.share(limit) < fairShare {
		t.service = moveTowards(t.service, t.typical, slowly)
		t.aim = highest
	}
}

// share returns the throughput that limit gives, as a multiple of the earlier throughput. It
// returns 1 until a load has shown how long loads now take.
func (t *target) share(limit float64) float64 {
	if t.samples == 0 {
		return 1
	}
	return limit / t.typical.Seconds() / t.throughput
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }

// moveTowards moves one time part of the way to another. It goes by their ratio rather than their
// difference, so that a few very slow loads do not outweigh the rest.
func moveTowards(from, to time.Duration, part float64) time.Duration {
	return scale(from, math.Pow(float64(to)/float64(from), part))
}
