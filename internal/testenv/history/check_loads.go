package history

// checkLoads holds a key to promise 1. A load's lock was granted between the start
// of its read and its own, so a write must have been under way between the earlier
// of two loads' reads and the second load.
func (c *checker) checkLoads(key int) {
	loads := c.loads[key]
	c.Loaded += len(loads)
	if c.Followed { // a gap in following costs loads, and no event shows a gap
		return
	}
	for i := 1; i < len(loads); i++ {
		first, second := &loads[i-1], &loads[i]
		between := Span{Instant(min(first.Value, second.Value)), second.Start}
		if !c.written(key, between, 0) && !c.diedLoading(first, second) && !c.lapsed(first, second) {
			c.Note(ExtraLoad, c.excuseLoad(first, second, between), second, first)
		}
	}
}

// written reports whether a write of key, with all of the flags in with, was under way during s.
func (c *checker) written(key int, s Span, with Flags) bool {
	for i := range c.writes[key] {
		if w := &c.writes[key][i]; w.Flags&with == with && s.Meets(Span{w.Start, w.delivered}) {
			return true
		}
	}
	return false
}

// diedLoading reports whether second took over from an instance that died before it could store.
func (c *checker) diedLoading(first, second *Event) bool {
	return c.Deaths[first.Process] < min(first.End+c.Lease, second.End)
}

// lapsed reports whether first had failed, or its entry could be due, when second began.
func (c *checker) lapsed(first, second *Event) bool {
	if first.Is(FlagNoAnswer) {
		return second.Start >= first.End
	}
	return c.FreshFor != nil && second.Start >= first.End+c.FreshFor(first.End-first.Start)
}

func (c *checker) excuseLoad(first, second *Event, between Span) Excuse {
	// From the read that caused a load, until its value has reached Redis.
	whole := func(load *Event) Span { return Span{Instant(load.Value), load.End + c.Timeout} }
	switch {
	case c.cutOff(first.Process, whole(first)) || c.cutOff(second.Process, Span{Instant(second.Value), second.Start}):
		return redisUnreachable
	case c.lostData(between):
		return entryLost
	case c.writtenLate(int(first.Key), between):
		return writeRanLate
	case c.paused(first.Process, whole(first)) || c.paused(second.Process, Span{Instant(second.Value), second.Start}):
		return processPaused
	case c.Cluster && c.written(int(first.Key), Span{first.Start - c.MaxLag, first.Start}, FlagWide):
		return wideWriteUnheard
	}
	return Unexcused
}

// writtenLate reports whether a fault may have had a write of key run again during s.
func (c *checker) writtenLate(key int, s Span) bool {
	for _, in := range c.Injections {
		if !in.Late || !s.Meets(Span{in.Start, in.End + c.Timeout}) {
			continue
		}
		for _, w := range c.writes[key] {
			if (in.Process == w.Process || in.Process == EveryProcess) && in.Meets(Span{w.Start, w.delivered}) {
				return true
			}
		}
	}
	return false
}
