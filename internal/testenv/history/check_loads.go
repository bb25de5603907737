package history

// checkLoads checks the loads of a key against promise 1. A load acquires its lock between the
// start of its read and its own start. So two loads in a row need a write that was under way
// between the earlier of their reads and the start of the second load, unless the second is the
// one more load that an earlier write may cost.
func (c *checker) checkLoads(key int) {
	loads := c.loads[key]
	c.Loaded += len(loads)
	// A gap in following causes extra loads, and no event records such a gap.
	if c.Followed {
		return
	}
	for i := 1; i < len(loads); i++ {
		first, second := &loads[i-1], &loads[i]
		between := Span{Instant(min(first.Value, second.Value)), second.Start}
		expected := c.written(key, between, 0) || c.diedLoading(first, second) || c.failedOrDue(first, second)
		if !expected && !c.claimReload(first, second) {
			c.Note(ExtraLoad, c.excuseLoad(first, second, between), second, first)
		}
	}
}

// written reports whether a write of key, with all of the flags in with, was under way during s.
func (c *checker) written(key int, s Span, with Flags) bool {
	for i := range c.writes[key] {
		if w := &c.writes[key][i]; w.Flags&with == with && s.Overlaps(Span{w.Start, w.delivered}) {
			return true
		}
	}
	return false
}

// diedLoading reports whether second took over from an instance that died before it could store.
func (c *checker) diedLoading(first, second *Event) bool {
	return c.Deaths[first.Process] < min(first.End+c.Lease, second.End)
}

// failedOrDue reports whether, when second began, first had failed or its entry could be due to
// expire or be refreshed.
func (c *checker) failedOrDue(first, second *Event) bool {
	if first.Is(FlagNoAnswer) {
		return second.Start >= first.End
	}
	return c.FreshFor != nil && second.Start >= first.End+c.FreshFor(first.End-first.Start)
}

func (c *checker) excuseLoad(first, second *Event, between Span) Excuse {
	// untilStored runs from the read that caused the first load until its value has reached Redis.
	// beforeSecond runs from the read that caused the second load until that load began.
	untilStored := Span{Instant(first.Value), first.End + c.Timeout}
	beforeSecond := Span{Instant(second.Value), second.Start}
	switch {
	case c.cutOff(first.Process, untilStored) || c.cutOff(second.Process, beforeSecond):
		return redisUnreachable
	case c.lostData(between):
		return entryLost
	case c.writtenLate(int(first.Key), between):
		return writeRanLate
	case c.paused(first.Process, untilStored) || c.paused(second.Process, beforeSecond):
		return processPaused
	case c.Cluster && c.written(int(first.Key), Span{first.Start - c.MaxLag, first.Start}, FlagWide):
		return wideWriteInTransit
	}
	return c.excuseReload(first, second)
}

// writtenLate reports whether a fault may have made a write of key run again during s.
func (c *checker) writtenLate(key int, s Span) bool {
	for _, in := range c.Injections {
		if !in.Late || !s.Overlaps(Span{in.Start, in.End + c.Timeout}) {
			continue
		}
		for _, w := range c.writes[key] {
			if (in.Process == w.Process || in.Process == EveryProcess) && in.Overlaps(Span{w.Start, w.delivered}) {
				return true
			}
		}
	}
	return false
}
