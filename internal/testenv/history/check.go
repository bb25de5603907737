package history

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// Settings are those of the caches and locks that made a history.
type Settings struct {
	Keys, Locks int           // Events number their keys and locks from 0.
	MaxLag      time.Duration // MaxLag is the same on every instance.
	Lease       time.Duration // Lease applies to load locks and to locks.
	Timeout     time.Duration // Timeout limits a Redis call.
	StuckAfter  time.Duration // A call that takes this long counts as never returning.
	ReplicaLag  time.Duration // ReplicaLag is 0 if the caches have turned it off.
	Cluster     bool

	// Followed means that a write is only a commit, and that a database follower invalidates the
	// caches.
	Followed bool

	// Levels is the length of the longest chain of derived values, each built from the one before.
	Levels int

	// FreshFor returns how long an entry is sure neither to expire nor to be refreshed, given how
	// long its load took. If FreshFor is nil, entries never expire.
	FreshFor func(took time.Duration) time.Duration
}

// pauseAfter is the length above which a heartbeat counts as a pause. A shorter one leaves the
// holder of a lease some of its safety margin.
func (s Settings) pauseAfter() time.Duration { return s.Lease / 10 }

// A checker checks one history. Its rules hold however the processes are scheduled, because an
// event's start is read before the call, and its end after the call.
type checker struct {
	Settings
	Log
	*Verdict
	writes [][]write // Each key's writes are sorted by version.
	loads  [][]Event // Loads, holds and heartbeats are sorted by start.
	holds  [][]Event
	beats  map[uint16][]Event
}

// Check returns the anomalies in history. The Log lists the faults that may excuse them.
func Check(history []Event, s Settings, l Log) *Verdict {
	c := &checker{
		Settings: s,
		Log:      l,
		Verdict:  &Verdict{Findings: make(map[Finding]int)},
		writes:   make([][]write, s.Keys),
		loads:    make([][]Event, s.Keys),
		holds:    make([][]Event, s.Locks),
		beats:    make(map[uint16][]Event),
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
		case e.Kind == KindWrite:
			c.writes[e.Key] = append(c.writes[e.Key], write{Event: e, died: !returned})
		case e.Kind == KindLoad && e.Value != 0:
			c.loads[e.Key] = append(c.loads[e.Key], e)
		case e.Kind == KindHold:
			c.holds[e.Key] = append(c.holds[e.Key], e)
		case e.Kind == KindHeartbeat && returned:
			c.beats[e.Process] = append(c.beats[e.Process], e)
		case e.Kind == KindHeartbeat:
			// The process died before it could report, so writes may have been pending.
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

// beatsFrom returns the heartbeats of a process that end at t or later.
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

// paused reports whether a process was frozen or starved of CPU during s.
func (c *checker) paused(process uint16, s Span) bool {
	return c.anyBeat(process, s, func(beat *Event) bool { return beat.End-beat.Start > c.pauseAfter() })
}

// cutOff reports whether a process's cache had trouble reaching Redis during s.
func (c *checker) cutOff(process uint16, s Span) bool {
	return c.anyBeat(process, s.Widened(c.Timeout), func(beat *Event) bool { return beat.Is(FlagRedisErrors) })
}

// anyCutOff is cutOff for any process.
func (c *checker) anyCutOff(s Span) bool {
	for process := range c.beats {
		if c.cutOff(process, s) {
			return true
		}
	}
	return false
}

// primaryChanged reports whether a primary restarted or was replaced during s, with one of losses.
func (c *checker) primaryChanged(s Span, losses ...Loss) bool {
	return slices.ContainsFunc(c.PrimaryChanges, func(u PrimaryChange) bool { return u.Overlaps(s) && slices.Contains(losses, u.Loss) })
}

// lostData reports whether Redis may have lost data during s, or in the MaxLag before s, which is
// how long instances may take to notice.
func (c *checker) lostData(s Span) bool {
	return c.primaryChanged(Span{s.Start - c.MaxLag, s.End}, LossOfRecent, LossOfUnreplicated, LossOfAll, LossOfAllKnown)
}

// lostLeases is like lostData, but counts only the losses after which a writer may not know of a
// Strict reader.
func (c *checker) lostLeases(s Span) bool {
	return c.primaryChanged(Span{s.Start - c.MaxLag, s.End}, LossOfRecent, LossOfUnreplicated, LossOfAll)
}
