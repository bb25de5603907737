package history

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// Settings are those of the caches and locks that made a history.
type Settings struct {
	Keys, Locks int           // events number each from 0
	MaxLag      time.Duration // of every instance
	Lease       time.Duration // of load locks and of locks
	Timeout     time.Duration // of a Redis call
	StuckAfter  time.Duration // a call that takes this long counts as one that never returns
	Cluster     bool

	// Followed says that writes are commits alone, which a follower of the database takes to the
	// caches.
	Followed bool

	// FreshFor says how long after a load, which took a given time, its entry is
	// sure neither to expire nor to be refreshed. If it is nil, entries last.
	FreshFor func(took time.Duration) time.Duration
}

// pauseAfter is the longest beat that leaves a lease's holder some of its margin.
func (s Settings) pauseAfter() time.Duration { return s.Lease / 10 }

// A checker judges a history. Each rule holds however the processes are scheduled:
// an event's start is read before its call, and its end after.
type checker struct {
	Settings
	Log
	*Verdict
	writes [][]write // for each key, by version
	loads  [][]Event // by start, as are the rest
	holds  [][]Event
	beats  map[uint16][]Event
}

// Check holds a history to the promises.
func Check(history []Event, s Settings, l Log) *Verdict {
	c := &checker{
		Settings: s, Log: l, Verdict: &Verdict{Findings: make(map[Finding]int)},
		writes: make([][]write, s.Keys), loads: make([][]Event, s.Keys), holds: make([][]Event, s.Locks), beats: make(map[uint16][]Event),
	}
	c.index(history)
	for key := range s.Keys {
		c.prepareWrites(c.writes[key])
		c.checkLoads(key)
	}
	for _, holds := range c.holds {
		c.checkExclusion(holds)
		c.checkTokens(holds)
	}
	for i := range history {
		if e := &history[i]; e.Kind == KindRead || e.Kind == KindWrite || e.Kind == KindLock {
			c.checkCall(e)
		}
	}
	return c.Verdict
}

func (c *checker) index(history []Event) {
	for _, e := range history {
		returned := e.End != 0
		if !returned {
			e.End = c.Deaths[e.Process]
		}
		switch {
		case e.Kind == KindWrite && e.Value != 0:
			c.writes[e.Key] = append(c.writes[e.Key], write{Event: e, died: !returned})
		case e.Kind == KindLoad && e.Value != 0:
			c.loads[e.Key] = append(c.loads[e.Key], e)
		case e.Kind == KindHold:
			c.holds[e.Key] = append(c.holds[e.Key], e)
		case e.Kind == KindBeat && returned:
			c.beats[e.Process] = append(c.beats[e.Process], e)
		case e.Kind == KindBeat: // it had no time to report
			e.Flags = FlagPending
			c.beats[e.Process] = append(c.beats[e.Process], e)
		}
	}
	for _, events := range slices.Concat(c.loads, c.holds) {
		slices.SortFunc(events, func(a, b Event) int { return cmp.Compare(a.Start, b.Start) })
	}
}

func (c *checker) checkCall(e *Event) {
	switch {
	case cmp.Or(e.End, c.Deaths[e.Process])-e.Start > c.StuckAfter:
		c.Note(StuckCall, Unexcused, e)
	case e.Is(FlagWrong):
		c.Note(WrongOutcome, Unexcused, e)
	case e.Kind == KindRead && e.End != 0 && !e.Is(FlagNoAnswer):
		c.checkRead(e)
	}
}

// beatsFrom returns the beats of a process that end at t or later.
func (c *checker) beatsFrom(process uint16, t Instant) []Event {
	beats := c.beats[process]
	return beats[sort.Search(len(beats), func(i int) bool { return beats[i].End >= t }):]
}

func (c *checker) anyBeat(process uint16, s Span, match func(*Event) bool) bool {
	for beats := c.beatsFrom(process, s.Start); len(beats) > 0 && beats[0].Start <= s.End; beats = beats[1:] {
		if match(&beats[0]) {
			return true
		}
	}
	return false
}

// paused reports whether a process stood still during s: frozen, or starved of CPU.
func (c *checker) paused(process uint16, s Span) bool {
	return c.anyBeat(process, s, func(beat *Event) bool { return beat.End-beat.Start > c.pauseAfter() })
}

// cutOff reports whether Redis failed a process's cache during s.
func (c *checker) cutOff(process uint16, s Span) bool {
	return c.anyBeat(process, s.Widened(c.Timeout), func(beat *Event) bool { return beat.Is(FlagTroubled) })
}

// upheaved reports whether s meets an upheaval with any of losses.
func (c *checker) upheaved(s Span, losses ...Loss) bool {
	return slices.ContainsFunc(c.Upheavals, func(u Upheaval) bool { return u.Meets(s) && slices.Contains(losses, u.Loss) })
}

// lostData reports whether s meets any upheaval, or the MaxLag that instances have to notice it.
func (c *checker) lostData(s Span) bool {
	return c.upheaved(Span{s.Start - c.MaxLag, s.End}, LossOfRecent, LossOfUnreplicated, LossOfAll, LossOfAllKnown)
}

// lostLeases is lostData for the upheavals after which a writer may not know of a Strict reader.
func (c *checker) lostLeases(s Span) bool {
	return c.upheaved(Span{s.Start - c.MaxLag, s.End}, LossOfRecent, LossOfUnreplicated, LossOfAll)
}
