package faults

import "slices"

// checkExclusion holds a lock to promise 8: two holders never both see their leases alive.
func (c *checker) checkExclusion(holds []event) {
	c.held += len(holds)
	var open []*event
	for i := range holds {
		h := &holds[i]
		open = slices.DeleteFunc(open, func(earlier *event) bool { return earlier.end <= h.start })
		for _, earlier := range open {
			if !h.is(flagShared) || !earlier.is(flagShared) {
				c.note(twoHolders, c.excuseHolds(earlier, h), h, earlier)
			}
		}
		open = append(open, h)
	}
}

// checkTokens finds fencing tokens that fail to rise.
func (c *checker) checkTokens(holds []event) {
	var earlier *event
	for i := range holds {
		h := &holds[i]
		if h.value == 0 {
			continue
		}
		if earlier != nil && h.value <= earlier.value {
			c.note(tokenNotRising, c.excuseToken(earlier, h), h, earlier)
		}
		earlier = h
	}
}

func (c *checker) excuseToken(earlier, later *event) excuse {
	why := c.excuseHolds(earlier, later)
	if why == processPaused && later.value == earlier.value {
		return unexcused // a pause can put grants out of order, but cannot make two alike
	}
	return why
}

func (c *checker) excuseHolds(earlier, later *event) excuse {
	handover := span{later.start - 2*pauseAfter, later.start}
	switch {
	case c.upheaved(span{earlier.start - timeout, later.start}, lossOfRecent, lossOfAll):
		return lockLost
	case c.paused(earlier.process, handover) || c.paused(later.process, handover):
		return processPaused
	}
	return unexcused
}
