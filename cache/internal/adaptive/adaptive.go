// Package adaptive finds how many loads of one cache the database can serve in time, and sets the
// cache's limiter to that number during an overload. docs/overload.md explains it for users.
//
// A Limit is in one of two states:
//
//   - Normally it only watches the loads, for signs that they are queueing for the database and
//     ending late because of that (signs.go).
//   - Once it sees such signs it is "engaged" (engagement.go). It cancels the running loads, which
//     empties the database's queue, and from then on steers the limit (controller.go) towards a
//     target latency (target.go).
//
// It is lifted when reads seldom have to wait for a permit, when limiting has not helped, or when
// the budget turns out to be wrong. For a while after that, it still cancels loads that have lost
// their callers (cooldown.go).
//
// Each instance has a Limit of its own. One that engages tells the others (signal.go), because the
// queue only drains once they all limit their loads.
//
// # Terms
//
//   - A load is "late" if its callers have all given up, or if it has timed out. While the Limit is
//     engaged, a load is also late if it outlasts the budget.
//   - The "budget" is how long the callers of late loads typically waited.
//   - An instance is "alone", or "lone", if it cannot exchange signals, as when Redis is down.
//   - A "round" is as many loads as the limit lets run at once.
//   - A permit "rests" when it is left unused for a while after a load. That is how a limit can be
//     a fraction.
package adaptive

import (
	"container/list"
	"log/slog"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
)

// A Limiter hands out the permits for loads. Package limiter implements and documents the methods.
type Limiter interface {
	Throttle(permits int, maxWait time.Duration)
	Unthrottle()
	HoldingUp() bool
	Overloaded() bool
}

// Config is what a Limit needs from its cache.
type Config struct {
	Ceiling int // Ceiling is the cache's MaxLoads. Unless it is positive, the Limit never engages.
	Limiter Limiter
	Fleet   Fleet
	Tasks   *syncx.Group // Tasks runs a goroutine for as long as the Limit is engaged.
	Logger  *slog.Logger
}

// A Limit is the adaptive limit of one cache in one instance. It is safe for concurrent use.
type Limit struct {
	config Config

	mu         sync.Mutex
	running    list.List // running holds each *Load, oldest first.
	detector   *detector
	engagement *engagement // engagement is nil unless the Limit is engaged.
	cooldown   cooldown
}

// New returns a Limit that is not engaged.
func New(config Config) *Limit { return &Limit{config: config, detector: new(detector)} }

// Current returns how many loads may run at once, on average, or 0 if the Limit is not engaged.
func (l *Limit) Current() float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.engagement == nil || l.config.Tasks.Stopped() {
		return 0
	}
	return l.engagement.limit
}

// checkLocked engages the Limit if the detector has seen an overload.
func (l *Limit) checkLocked(now monotime.Time) {
	if l.config.Ceiling <= 0 || !l.detector.someLate() {
		return
	}
	seen := l.detector.check(now, conditions{
		running:    l.running.Len(),
		oldest:     l.oldestLocked(now),
		alone:      !l.config.Fleet.Connected(),
		atCeiling:  l.running.Len() >= l.config.Ceiling,
		shedding:   l.config.Limiter.Overloaded(),
		justHelped: l.cooldown.hasJustHelped(now),
		justFailed: l.cooldown.hasJustFailed(now),
	})
	if seen != "" {
		l.engageLocked(now, l.detector.budget(), seen)
	}
}
