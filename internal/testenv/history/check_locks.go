package history

import "slices"

// checkExclusion checks a lock against promise 8: two holders never see their leases alive at the
// same time, unless both are readers.
func (c *checker) checkExclusion(holds []Event) {
	c.Held += len(holds)
	var open []*Event
	for i := range holds {
		h := &holds[i]
		open = slices.DeleteFunc(open, func(earlier *Event) bool { return earlier.End <= h.Start })
		for _, earlier := range open {
			if !h.Is(FlagShared) || !earlier.Is(FlagShared) {
				c.Note(TwoHolders, c.excuseHolds(earlier, h), h, earlier)
			}
		}
		open = append(open, h)
	}
}

// checkTokens finds fencing tokens that fail to rise.
func (c *checker) checkTokens(holds []Event) {
	var earlier *Event
	for i := range holds {
		h := &holds[i]
		if h.Value == 0 {
			continue
		}
		if earlier != nil && h.Value <= earlier.Value {
			c.Note(TokenNotRising, c.excuseToken(earlier, h), h, earlier)
		}
		earlier = h
	}
}

func (c *checker) excuseToken(earlier, later *Event) Excuse {
	why := c.excuseHolds(earlier, later)
	if why == processPaused && later.Value == earlier.Value {
		// A pause can put two acquisitions out of order, but cannot give them the same token.
		return Unexcused
	}
	return why
}

func (c *checker) excuseHolds(earlier, later *Event) Excuse {
	handover := Span{later.Start - 2*c.pauseAfter(), later.Start}
	switch {
	case c.primaryChanged(Span{earlier.Start - c.Timeout, later.Start}, LossOfRecent, LossOfAll, LossOfAllKnown):
		return lockLost
	case c.paused(earlier.Process, handover) || c.paused(later.Process, handover):
		return processPaused
	}
	return Unexcused
}
