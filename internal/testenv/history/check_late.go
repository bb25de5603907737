package history

// This file is promise 14. A value that is loaded within ReplicaLag of a write may be from before
// that write, so the cache loads it once more when that time has passed. That costs a load, and it
// mends a late source and a writer that died in a transaction.

import "time"

// longestJitter returns the most time that the cache adds to ReplicaLag, to spread the reloads.
func (s Settings) longestJitter() time.Duration { return s.ReplicaLag * 15 / 100 }

// longestWait returns how long after a write the cache may keep a value that it loaded too soon.
func (s Settings) longestWait() time.Duration { return s.ReplicaLag + s.longestJitter() }

// LongestDerivedWait is longestWait for a derived value. Each level may add the jitter again, so
// that it is built only once for several inputs that end at about the same time.
func (s Settings) LongestDerivedWait() time.Duration {
	return s.longestWait() + time.Duration(s.Levels)*s.longestJitter()
}

// mustSeeReloaded reports whether read must return the version of w, which relies on a reload.
func (c *checker) mustSeeReloaded(w *write, read *Event) bool {
	if read.Is(FlagDerived) {
		return read.Start > w.dueAt+c.LongestDerivedWait()-c.longestWait()
	}
	return read.Start > w.dueAt
}

// reliesOnReload reports whether w may leave an older value in the cache until it is reloaded.
func (w *write) reliesOnReload() bool {
	return w.Is(FlagLate) || w.died && w.Is(FlagTransaction)
}

// maybeUnseen returns the span in which a load may miss w.
func (c *checker) maybeUnseen(w *write) Span { return Span{w.Start, w.delivered + c.ReplicaLag} }

// reloadedBy returns the time from which reads must see w, which relies on a reload.
func (c *checker) reloadedBy(w *write) Instant {
	unseen := c.maybeUnseen(w)
	if c.anyCutOff(unseen) || c.lostData(unseen) {
		// An instance that cannot tell when the key was written may count from its own load. If it
		// is cut off, it keeps that value for MaxLag, and its round trips are slow.
		return unseen.End + max(c.longestWait(), c.MaxLag) + 4*c.Timeout
	}

	// The wait starts again if the key is written once more before the load, or a write runs late.
	lastWrite := w.delivered
	for _, other := range c.writes[w.Key] {
		if other.Start <= unseen.End {
			lastWrite = max(lastWrite, other.delivered)
		}
	}
	for _, in := range c.Injections {
		if in.Late && in.Start <= unseen.End {
			lastWrite = max(lastWrite, in.End+c.Timeout)
		}
	}
	return max(min(lastWrite, unseen.End)+c.longestWait()+c.Timeout, w.delivered+c.MaxLag)
}

// excuseMissedReload returns the excuses that apply only to a write that relies on a reload.
func (c *checker) excuseMissedReload(read *Event, w *write) Excuse {
	switch {
	case read.Is(FlagStale) && read.Is(FlagFallback):
		return markedStale
	case w.died && (!w.Is(FlagTransaction) || c.cutOff(w.Process, w.Span)):
		return writerDied
	case c.paused(w.Process, w.Span):
		// The commit may have come more than ReplicaLag after the cache last heard of the write.
		return processPaused
	case c.lostLeases(c.maybeUnseen(w)):
		return writeForgotten
	}
	return Unexcused
}

// reloadWindow returns the span in which a write makes second the reload of first: first began
// within ReplicaLag of that write, and second did not. An instance's time for a write can be late
// by a round trip.
func (c *checker) reloadWindow(first, second *Event) Span {
	return Span{Instant(first.Value) - c.ReplicaLag - c.Timeout, min(first.Start, second.Start-c.ReplicaLag)}
}

// claimReload reports whether second is the one more load that some write may cost. If so, that
// write explains no other reload.
func (c *checker) claimReload(first, second *Event) bool {
	if c.ReplicaLag == 0 {
		return false
	}
	window, writes := c.reloadWindow(first, second), c.writes[first.Key]
	var earliest *write
	for i := range writes {
		w := &writes[i]
		if !w.reloaded && window.Overlaps(Span{w.Start, w.delivered}) && (earliest == nil || w.delivered < earliest.delivered) {
			earliest = w
		}
	}
	if earliest != nil {
		earliest.reloaded = true
	}
	return earliest != nil
}

// excuseReload returns the fault that made the cache take first for a load just after a write.
func (c *checker) excuseReload(first, second *Event) Excuse {
	window := c.reloadWindow(first, second)
	switch {
	case c.ReplicaLag == 0:
		return Unexcused
	case c.lostData(window):
		return entryLost
	case c.writtenLate(int(first.Key), window):
		return writeRanLate
	case c.cutOff(first.Process, window):
		return redisUnreachable
	case c.paused(first.Process, window):
		return processPaused
	}
	return Unexcused
}
