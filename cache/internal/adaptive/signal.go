package adaptive

// This file is what the Limits of a fleet tell each other. Signals only make the fleet react sooner
// and more evenly. A Limit that gets none still engages, steers and lifts by itself.

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/overload"
)

// signalInterval is how often a Limit repeats its signal, for as long as reads wait for permits.
const signalInterval = 2 * time.Second

// A Fleet carries signals to the Limits of all caches, in this instance and in the others.
type Fleet interface {
	// Connected reports whether signals are likely to reach other instances. It must not block.
	Connected() bool
	Send(overload.Signal)
}

// nextSignal returns the signal of an engaged Limit, if one is due.
func (l *Limit) nextSignal(e *engagement) (_ overload.Signal, due bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := monotime.Now()
	stillNeeded := e.neededHere > e.lastSignal
	if !e.mustSignal && (!stillNeeded || now.Sub(e.lastSignal) < signalInterval) {
		return overload.Signal{}, false
	}
	e.mustSignal = false
	e.lastSignal = now
	return overload.Signal{Budget: e.budget, Starved: e.isStarved(now)}, true
}

// ReceiveOwn handles a signal from this cache, on any instance. The Limit engages unless its own
// loads are fine, as they are if this instance reads from another database.
func (l *Limit) ReceiveOwn(signal overload.Signal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := monotime.Now()
	switch {
	case l.engagement != nil:
		// An instance that lifted its limit before the others would take their share.
		l.engagement.neededAnywhere = now
	case l.mayFollowLocked(now) && (l.detector.someLate() || l.oldestLocked(now) >= signal.Budget/2):
		l.engageLocked(now, signal.Budget, fleetSignal)
	}
}

// ReceiveOther handles a signal from another cache, which may or may not use the same database.
//
// A cache whose callers are patient can keep a queue so long that a cache with a shorter budget
// gets no load through. If this cache may be the one to blame, it aims for the shorter budget too.
func (l *Limit) ReceiveOther(signal overload.Signal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := monotime.Now()
	if !signal.Starved {
		if l.engagement != nil {
			l.engagement.otherCopedAt = now
		}
		return
	}

	if l.engagement == nil && l.mayFollowLocked(now) && l.detector.queuesFor(signal.Budget) {
		budget := 2 * l.detector.climb.peak // No caller has given up yet, so the real budget is unknown.
		if l.detector.someLate() {
			budget = l.detector.budget()
		}
		l.engageLocked(now, budget, starvedCache)
	}
	if e := l.engagement; e != nil {
		// Aiming a little lower than the starved cache does lets that cache win back its share.
		e.sharedBudget = min(e.sharedBudget, signal.Budget*3/4)
	}
}

func (l *Limit) mayFollowLocked(now monotime.Time) bool {
	return l.config.Ceiling > 0 && !l.cooldown.hasJustFailed(now)
}
