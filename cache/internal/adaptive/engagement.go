package adaptive

// This file is the life of a Limit from when it engages until it is lifted.

import (
	"math"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	tickInterval = 100 * time.Millisecond

	// A limit is needed while reads wait for it for more than minPressure of the time, on average
	// over pressureMemory. The waits of an occasional burst are too short for that.
	minPressure    = 0.2
	pressureMemory = 2 * time.Second
	// Under a limit below smallLimit, a lone instance has so few reads that they wait only now and
	// then, even in an overload. Any wait then shows that the limit is needed.
	smallLimit = 5
	// liftAfter is how long an engaged Limit lasts once no instance needs it.
	liftAfter = 5 * time.Second

	// A load that has run for this many budgets is taken to hang, and no longer uses up the limit.
	hangsAfter = 3
)

// These are the lines of the log.
const (
	logEngaged = "corral: loads are queueing for the database and ending too late, so the cache now limits them"
	logLifted  = "corral: the overload has ended, so the limit on loads is lifted"
	logGaveUp  = "corral: loads are too slow for their callers even when few run, so the limit on loads is lifted"
)

// An engagement is the state of an engaged Limit.
type engagement struct {
	*controller
	resting  int     // resting counts the permits that may not be used yet.
	pressure float64 // pressure is the share of the recent time in which reads were waiting.

	neededHere     monotime.Time // neededHere is when this instance last needed the limit, or 0.
	neededAnywhere monotime.Time // neededAnywhere also goes by the signals of other instances.
	lastSignal     monotime.Time // lastSignal is when this instance last sent a signal.
	mustSignal     bool          // mustSignal means that the fleet may not know of the overload yet.
}

// engageLocked starts to limit loads, and cancels those that are running. Most of them are at the
// back of a queue that outlasts their callers, and each new load would have to wait behind them.
func (l *Limit) engageLocked(now monotime.Time, budget time.Duration, why reason) {
	e := &engagement{
		controller:     newController(budget, l.detector.throughput(now), l.config.Ceiling),
		neededAnywhere: now,
		lastSignal:     now,
		mustSignal:     why != fleetSignal,
	}
	l.engagement = e
	l.throttleLocked(now)
	for load := range l.loadsLocked() {
		load.work.Cancel()
	}

	initial := math.Round(e.limit*100) / 100
	l.config.Tasks.Go(func() {
		l.config.Logger.Warn(logEngaged, "limit", initial, "callers_wait", budget.Round(time.Millisecond), "sign", why)
		l.run(e)
	})
}

// throttleLocked passes the current limit to the Limiter. It adds a permit for each load that
// hangs, since one such load could otherwise stop all of an instance's others until its
// LoadTimeout.
func (l *Limit) throttleLocked(now monotime.Time) {
	e := l.engagement
	permits := max(e.permits()-e.resting, 0)
	for load := range l.loadsLocked() {
		if now.Sub(load.began)/hangsAfter < e.budget {
			break
		}
		permits++
	}
	l.config.Limiter.Throttle(permits, e.maxWait())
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
			l.throttleLocked(monotime.Now())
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

		l.tick(e)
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

// tick notes whether the limit is needed, and cancels the loads that have outlasted the budget and
// have no caller.
func (l *Limit) tick(e *engagement) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := monotime.Now()
	kept := fade(tickInterval, pressureMemory)
	e.pressure *= kept
	if l.config.Limiter.HoldingUp() {
		e.pressure += 1 - kept
		if e.pressure > minPressure || e.limit < smallLimit && !l.config.Fleet.Connected() {
			e.neededHere = now
			e.neededAnywhere = now
		}
	}

	for load := range l.loadsLocked() {
		if now.Sub(load.began) >= e.budget && !load.work.HasCallers() {
			load.work.Cancel()
		}
	}
	l.throttleLocked(now)
}

// liftIfDone ends the engagement if the overload is over, limiting has not helped, or the budget is
// wrong.
func (l *Limit) liftIfDone(e *engagement) (lifted, helped bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := monotime.Now()
	helped = !e.hasGivenUp(now)
	if helped && now.Sub(e.neededAnywhere) < liftAfter && !e.budgetIsWrong() {
		return false, helped
	}

	l.cooldown = newCooldown(now, helped)
	l.engagement = nil
	l.detector = new(detector)
	l.config.Limiter.Unthrottle()
	return true, helped
}
