package limiter

// ShareWithFleet makes each load need a fleet permit too, which arrives through Offer. The Limiter
// calls notify, which must not block, when Demand may have risen. Call ShareWithFleet before any
// other method.
func (l *Limiter) ShareWithFleet(notify func()) {
	l.notifyFleet = notify
	l.fleetLimited = true
}

// SetFleetLimited turns the fleet limit off while Redis cannot be reached, and on again. The
// Limiter's own limit always applies.
func (l *Limiter) SetFleetLimited(limited bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fleetLimited != limited {
		l.fleetLimited = limited
		l.dispatchLocked()
	}
}

// Refused records that the fleet has no free permit.
func (l *Limiter) Refused() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.markFullLocked()
}

// Demand returns how many loads would start now if they had fleet permits.
func (l *Limiter) Demand() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return min(l.queuedLocked(), max(l.limit-l.running, 0))
}

// Offer hands the Limiter one fleet permit, and reports whether a request took it. If so, release
// is called when that request's load ends.
func (l *Limiter) Offer(release func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.grantLocked(func() {
		l.release()
		release()
	})
	if l.running >= l.limit {
		l.markFullLocked()
	}
	return taken
}
