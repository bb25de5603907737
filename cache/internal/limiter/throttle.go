package limiter

// This file is what package adaptive needs from a Limiter.

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

// A throttle says whether the database is known to be overloaded, and how long a request may then
// wait for a permit.
type throttle struct {
	on      bool
	maxWait time.Duration
}

// Throttle lowers the number of permits, which may be 0 for a while. Loads that are running keep
// theirs. Until Unthrottle, the Limiter serves and sheds as in an overload, and also sheds a
// request that has waited for maxWait, unless it continues a batch.
func (l *Limiter) Throttle(permits int, maxWait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.throttle.on {
		l.wakeAllLocked() // The waiters have set their timers for a longer wait.
	}
	l.throttle = throttle{on: true, maxWait: maxWait}
	l.limit = min(permits, l.ceiling)
	l.dispatchLocked()
}

// Unthrottle gives the Limiter all its permits again.
func (l *Limiter) Unthrottle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.throttle = throttle{}
	l.limit = l.ceiling
	l.overload.reset()
	l.dispatchLocked()
}

// HoldingUp reports whether any request is now waiting because of Throttle, rather than because of
// MaxLoads or MaxFleetLoads.
func (l *Limiter) HoldingUp() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.queuedLocked() > 0 && l.running >= l.limit && l.limit < l.ceiling
}

// Overloaded reports whether the Limiter takes its queue for an overload, and so sheds requests.
func (l *Limiter) Overloaded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.overloadedLocked(monotime.Now())
}
