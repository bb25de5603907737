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
}

type latencySample struct {
	took time.Duration
	at   monotime.Time
}

// quantile returns the load time that the given share of the samples do not exceed, or 0 if there
// are no samples.
func (e *latencyEstimate) quantile(share float64) time.Duration {
	times := make([]time.Duration, 0, latencySamples)
	for _, s := range e.samples {
		if s.at > e.cutoff {
			times = append(times, s.took)
		}
	}
	if len(times) == 0 {
		return 0
	}
	slices.Sort(times)
	return times[int(share*float64(len(times)-1))]
}

func (e *latencyEstimate) typical() time.Duration { return e.quantile(0.5) }

// reserve returns how much of a request's total time to keep for its load. The request may spend
// the rest in the queue.
func (e *latencyEstimate) reserve(total time.Duration) time.Duration {
	// Allow for a slow load if that takes no more than half of the time, and add a margin.
	need := max(e.typical(), min(e.quantile(15.0/16), total/2))
	need += need / 8

	// Always keep a little, so that a shed caller is told before its deadline. Always allow a short
	// wait too, because loads may have become fast again.
	least := min(total/8, 100*time.Millisecond)
	most := total - total/8
	return min(max(need, least), most)
}
