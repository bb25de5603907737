package limiter

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	risesToOverload = 5
	riseInterval    = 100 * time.Millisecond // so a burst makes one rise, however large it is
	standingWait    = 500 * time.Millisecond
	calmAfter       = time.Second
	forgivenPerLoad = 0.1 // some callers always leave
	maxRemembered   = 4096
)

// pressure tells an overload from a burst, over a time in which no place falls idle. A burst makes
// a backlog that drains, and a fixed crowd of workers one that stands. Only an overload makes one
// that rises again and again.
type pressure struct {
	lost     float64 // loads that were shed, or that their callers left: backlog that the queue does not show
	lostAt   monotime.Time
	lostWork map[uint64]bool // a key that impatient readers ask for again and again is one load

	peak   float64       // the backlog at the last rise
	roseAt monotime.Time // when the read that made it began
	rises  int

	since monotime.Time // when the overload was found; 0 if there is none
}

func (p *pressure) idle() bool { return p.rises == 0 }

// arrived notes a new waiter. The backlog has risen if it has grown by the loads that are running.
// A rise is dated by when the read began: a slow Redis, or other instances' locks, can let one
// burst into the queue a little at a time.
func (p *pressure) arrived(now, began monotime.Time, queued, running int, longestWait time.Duration) {
	backlog := float64(queued) + p.lost
	if p.idle() || backlog >= p.peak+float64(running) && began.Sub(p.roseAt) >= riseInterval {
		p.peak = backlog
		p.roseAt = began
		p.rises++
	}
	rising := p.rises >= risesToOverload && backlog >= p.peak
	if p.since == 0 && rising && (longestWait >= standingWait || p.lost > float64(running)) {
		p.since = now
	}
}

func (p *pressure) served() { p.lost = max(p.lost-forgivenPerLoad, 0) }

func (p *pressure) lose(work uint64, now monotime.Time) {
	p.lostAt = now
	if p.lostWork[work] {
		return
	}
	if p.lostWork == nil || len(p.lostWork) == maxRemembered {
		p.lostWork = make(map[uint64]bool)
	}
	p.lost = p.lost + 1
	p.lostWork[work] = true
}

// overloaded also ends an overload that has lost nothing for a while.
func (p *pressure) overloaded(now monotime.Time, loads *pace) bool {
	if p.since != 0 && now.Sub(max(p.since, p.lostAt)) > calmAfter+loads.typical() {
		*p = pressure{}
	}
	return p.since != 0
}
