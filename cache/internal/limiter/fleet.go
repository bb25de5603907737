package limiter

// ShareWithFleet makes each place need the fleet's leave too, which comes through Offer. ask is
// called when Demand may have risen, and must not block. It comes before any other use of the Gate.
func (g *Limiter) ShareWithFleet(ask func()) {
	g.askFleet = ask
	g.rationed = true
}

// SetFleetLimited says whether the fleet can be asked. While it cannot, the Gate's own limit alone
// applies.
func (g *Limiter) SetFleetLimited(rationed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.rationed != rationed {
		g.rationed = rationed
		g.dispatchLocked()
	}
}

// Refused says that the fleet has no more places for now.
func (g *Limiter) Refused() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.noteFullLocked()
}

// Demand returns how many loads would start now if the fleet had room.
func (g *Limiter) Demand() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return min(g.queuedLocked(), g.places-g.running)
}

// Offer gives the Gate leave for one load, and reports whether it was taken. If so, giveBack is
// called when that load ends.
func (g *Limiter) Offer(giveBack func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	taken := g.admitLocked(func() {
		g.release()
		giveBack()
	})
	if g.running >= g.places {
		g.noteFullLocked()
	}
	return taken
}
