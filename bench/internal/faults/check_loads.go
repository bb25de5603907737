package faults

// checkLoads holds a key to promise 1. A load's lock was granted between the start
// of its read and its own, so a write must have been under way between the earlier
// of two loads' reads and the second load.
func (c *checker) checkLoads(key int) {
	loads := c.loads[key]
	c.loaded += len(loads)
	for i := 1; i < len(loads); i++ {
		first, second := &loads[i-1], &loads[i]
		between := span{instant(min(first.value, second.value)), second.start}
		if !c.written(key, between, 0) && !c.diedLoading(first, second) {
			c.note(extraLoad, c.excuseLoad(first, second, between), second, first)
		}
	}
}

// written reports whether a write of key, with all of the flags in with, was under way during s.
func (c *checker) written(key int, s span, with flags) bool {
	for i := range c.writes[key] {
		if w := &c.writes[key][i]; w.flags&with == with && s.meets(span{w.start, w.delivered}) {
			return true
		}
	}
	return false
}

// diedLoading reports whether second took over from an instance that died before it could store.
func (c *checker) diedLoading(first, second *event) bool {
	return c.deaths[first.process] < min(first.end+lease, second.end)
}

func (c *checker) excuseLoad(first, second *event, between span) excuse {
	// From the read that caused a load, until its value has reached Redis.
	whole := func(load *event) span { return span{instant(load.value), load.end + timeout} }
	switch {
	case c.cutOff(first.process, whole(first)) || c.cutOff(second.process, span{instant(second.value), second.start}):
		return redisUnreachable
	case c.lostData(between):
		return entryLost
	case c.writtenLate(int(first.key), between):
		return writeRanLate
	case c.paused(first.process, whole(first)) || c.paused(second.process, span{instant(second.value), second.start}):
		return processPaused
	case c.cluster && c.written(int(first.key), span{first.start - maxLag, first.start}, flagWide):
		return wideWriteUnheard
	}
	return unexcused
}

// writtenLate reports whether a fault may have had a write of key run again during s.
func (c *checker) writtenLate(key int, s span) bool {
	for _, in := range c.injections {
		if !in.late || !s.meets(span{in.start, in.end + timeout}) {
			continue
		}
		for _, w := range c.writes[key] {
			if (in.process == w.process || in.process == everyProcess) && in.meets(span{w.start, w.delivered}) {
				return true
			}
		}
	}
	return false
}
