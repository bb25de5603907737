package limiter

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	latencySamples = 16

	// A new queue ignores samples older than latencyMemory. Under a fleet limit they last longer,
	// because an instance of a large fleet seldom gets a permit.
	latencyMemory      = time.Second
	fleetLatencyMemory = time.Minute
)

// A latencyEstimate predicts how long a load will take, from the last few loads.
type latencyEstimate struct {
	samples [latencySamples]latencySample
	next    int
	cutoff  monotime.Time // Samples up to this time are ignored.

	// While computed is true, median and slow summarise the samples.
	computed     bool
	median, slow time.Duration
}

type latencySample struct {
	took time.Duration
	at   monotime.Time
}

func (e *latencyEstimate) observe(took time.Duration, now monotime.Time) {
	e.samples[e.next] = latencySample{took, now}
	e.next = (e.next + 1) % latencySamples
	e.computed = false
}

func (e *latencyEstimate) forgetUpTo(cutoff monotime.Time) {
	e.cutoff = cutoff
	e.computed = false
}

// typical returns the median load time, or 0 if there are no samples. It also updates e.slow.
func (e *latencyEstimate) typical() time.Duration {
	if e.computed {
		return e.median
	}
	times := make([]time.Duration, 0, latencySamples)
	for _, s := range e.samples {
		if s.at > e.cutoff {
			times = append(times, s.took)
		}
	}
	if len(times) == 0 {
		times = append(times, 0)
	}
	slices.Sort(times)
	e.median = times[(len(times)-1)/2]
	e.slow = times[(len(times)-1)*15/16]
	e.computed = true
	return e.median
}

// reserve returns how much of a request's total time to keep for its load. The request may spend
// the rest in the queue.
func (e *latencyEstimate) reserve(total time.Duration) time.Duration {
	// Allow for a slow load if that takes no more than half of the time, and add a margin.
	typical := e.typical()
	need := max(typical, min(e.slow, total/2))
	need += need / 8

	// Always keep a little, so that a shed caller is told before its deadline. Always allow a short
	// wait too, because loads may have become fast again.
	least := min(total/8, 100*time.Millisecond)
	most := total - total/8
	return min(max(need, least), most)
}
