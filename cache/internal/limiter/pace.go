package limiter

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	paceSamples     = 16
	paceMemory      = time.Second
	fleetPaceMemory = time.Minute // an instance of a large fleet seldom gets a place
)

// pace knows how long the last few loads took.
type pace struct {
	samples [paceSamples]struct {
		took time.Duration
		at   monotime.Time
	}
	next  int
	floor monotime.Time // samples up to this time do not count

	summarised   bool
	median, slow time.Duration
}

func (p *pace) observe(took time.Duration, now monotime.Time) {
	p.samples[p.next].took = took
	p.samples[p.next].at = now
	p.next = (p.next + 1) % paceSamples
	p.summarised = false
}

// forget drops the samples up to t, so that a new queue is not judged by a slow spell that has
// ended.
func (p *pace) forget(t monotime.Time) {
	p.floor = t
	p.summarised = false
}

// typical is 0 if nothing is known.
func (p *pace) typical() time.Duration {
	if p.summarised {
		return p.median
	}
	times := make([]time.Duration, 0, paceSamples)
	for _, s := range p.samples {
		if s.at > p.floor {
			times = append(times, s.took)
		}
	}
	p.median = 0
	p.slow = 0
	p.summarised = true
	if len(times) > 0 {
		slices.Sort(times)
		p.median = times[(len(times)-1)/2]
		p.slow = times[(len(times)-1)*15/16]
	}
	return p.median
}

// reserve returns how much of a waiter's time to keep for its load: enough for a slow one, unless
// that is over half. A little is always kept, so that a refusal comes before the deadline, and a
// little always given, as the loads may have become quick again.
func (p *pace) reserve(allowed time.Duration) time.Duration {
	const least = 100 * time.Millisecond
	need := p.typical()
	need = max(need, min(p.slow, allowed/2))
	return min(max(need+need/8, min(allowed/8, least)), allowed-allowed/8)
}
