// Package adaptive finds how many loads of one cache the database can serve in time, and sets the
// cache's limiter to that number during an overload. docs/overload.md explains it for users.
//
// A load is "late" if its callers have all given up, or if it has timed out. The "budget" is how
// long the callers of late loads waited. A Limit is in one of two states:
//
//   - Normally it only watches the loads, for signs that they are queueing for the database and
//     ending late because of that (detector.go).
//   - Once it sees such signs it is "engaged". It cancels the running loads, which empties the
//     database's queue, and from then on steers the limit (controller.go) so that loads take
//     a certain time (target.go). It is lifted when reads no longer have to wait for a permit.
//     For a while after that, it still cancels loads that have lost their callers (cooldown.go).
//
// Each instance has a Limit of its own. One that engages tells the others (signal.go), because the
// queue only drains once they all limit their loads.
package adaptive

import (
	"container/list"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
)

const (
	tickInterval = 100 * time.Millisecond
	// liftAfter is how long an engaged Limit lasts once no read has had to wait for a permit.
	liftAfter = 5 * time.Second
)

// These are the lines of the log.
const (
	logEngaged = "corral: loads are queueing for the database and ending too late, so the cache now limits them"
	logLifted  = "corral: the overload has ended, so the limit on loads is lifted"
	logGaveUp  = "corral: loads are too slow for their callers even when few run, so the limit on loads is lifted"
)

// A Limiter hands out the permits for loads. Package limiter implements and documents the methods.
type Limiter interface {
	Throttle(permits int, maxWait time.Duration)
	Unthrottle()
	LastFull() monotime.Time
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

// An engagement is the state of a Limit from when it engages until it is lifted.
type engagement struct {
	*controller
	resting     int           // resting counts the permits that may not be used yet.
	lastNeeded  monotime.Time // lastNeeded is when the Limit engaged, or a signal last renewed it.
	lastSignal  monotime.Time // lastSignal is when this instance last sent a signal.
	signalFirst bool          // signalFirst means that the fleet may not know of the overload yet.
}

// New returns a Limit that is not engaged.
func New(config Config) *Limit { return &Limit{config: config, detector: new(detector)} }

// Current returns how many loads may run at once, on average, or 0 if the Limit is not engaged.
func (l *Limit) Current() float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.engagement == nil {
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

// engageLocked starts to limit loads, and cancels those that are running. Most of them are at the
// back of a queue that outlasts their callers, and each new load would have to wait behind them.
func (l *Limit) engageLocked(now monotime.Time, budget time.Duration, why reason) {
	e := &engagement{
		controller:  newController(budget, l.detector.throughput(now), l.config.Ceiling),
		lastNeeded:  now,
		lastSignal:  now,
		signalFirst: why != fleetSignal,
	}
	l.engagement = e
	l.throttleLocked()
	for load := range l.loadsLocked() {
		load.work.Cancel()
	}

	initial := e.limit
	l.config.Tasks.Go(func() {
		l.config.Logger.Warn(logEngaged, "limit", math.Round(initial*100)/100, "callers_wait", budget.Round(time.Millisecond), "sign", why)
		l.run(e)
	})
}

// throttleLocked passes the current limit to the Limiter.
func (l *Limit) throttleLocked() {
	e := l.engagement
	l.config.Limiter.Throttle(max(e.permits()-e.resting, 0), e.maxWait())
}

// restLocked takes one permit out of use for a while.
func (l *Limit) restLocked(rest time.Duration) {
	e := l.engagement
	e.resting++
	time.AfterFunc(rest, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		e.resting--
		if l.engagement == e {
			l.throttleLocked()
		}
	})
}

// run does the periodic work of an engagement, until it is lifted or the cache closes. It logs and
// sends signals outside the mutex, because both can block.
func (l *Limit) run(e *engagement) {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for {
		if signal, due := l.nextSignal(e); due {
			l.config.Fleet.Send(signal)
		}
		select {
		case <-l.config.Tasks.Ctx.Done():
			return
		case <-ticker.C:
		}

		l.cancelAbandoned(e.budget)
		switch lifted, helped := l.liftIfDone(e); {
		case lifted && helped:
			l.config.Logger.Info(logLifted)
			return
		case lifted:
			l.config.Logger.Warn(logGaveUp)
			return
		}
	}
}

// cancelAbandoned cancels the loads that have outlasted the budget and have no caller. A load that
// hangs could otherwise hold an instance's only permit until its LoadTimeout.
func (l *Limit) cancelAbandoned(budget time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := monotime.Now()
	for load := range l.loadsLocked() {
		if now.Sub(load.began) >= budget && !load.work.HasCallers() {
			load.work.Cancel()
		}
	}
}

// liftIfDone ends the engagement if the overload is over, or if limiting has not helped.
func (l *Limit) liftIfDone(e *engagement) (lifted, helped bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := monotime.Now()
	helped = !e.hasGivenUp(now)
	lastNeeded := max(e.lastNeeded, l.config.Limiter.LastFull())
	if helped && now.Sub(lastNeeded) < liftAfter {
		return false, helped
	}

	l.cooldown = newCooldown(now, helped)
	l.engagement = nil
	l.detector = new(detector)
	l.config.Limiter.Unthrottle()
	return true, helped
}
