package faults

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

const (
	stuckAfter = 20 * time.Second // a call that takes this long counts as one that never returns
	pauseAfter = lease / 10       // a longer beat has used up the margin that a lease leaves its holder
)

// A loss is what a change of primary may cost.
type loss int

const (
	lossOfRecent       loss = iota // any write around then: Redis was rolled back, or a deposed primary lived on
	lossOfUnreplicated             // the primary died; lock grants had waited for its replica
	lossOfAll                      // Redis came back empty, so nothing stale can be in it
)

// log is what the parent did and saw in a round.
type log struct {
	cluster    bool
	injections []injection
	upheavals  []upheaval
	deaths     map[uint16]instant // of every process
}

type injection struct {
	span
	*fault
	process uint16 // whose links it broke, or everyProcess
}

// An upheaval is a time in which a primary restarted or was replaced.
type upheaval struct {
	span
	loss loss
}

// A checker judges a history. Each rule holds however the processes are scheduled:
// an event's start is read before its call, and its end after.
type checker struct {
	log
	*verdict
	writes [allKeys][]write // by version
	loads  [allKeys][]event // by start, as are the rest
	holds  [allLocks][]event
	beats  map[uint16][]event
}

func check(history []event, l log) *verdict {
	c := &checker{log: l, beats: make(map[uint16][]event)}
	c.verdict = &verdict{faults: len(l.injections), findings: make(map[finding]int), effects: make(map[string]*effect)}
	c.index(history)
	for _, in := range l.injections {
		c.effectOf(in.name).count++
	}
	for key := range allKeys {
		c.prepareWrites(c.writes[key])
		c.checkLoads(key)
	}
	for _, holds := range c.holds {
		c.checkExclusion(holds)
		c.checkTokens(holds)
	}
	for i := range history {
		e := &history[i]
		c.measure(e)
		if e.kind == kindRead || e.kind == kindWrite || e.kind == kindLock {
			c.checkCall(e)
		}
	}
	return c.verdict
}

func (c *checker) index(history []event) {
	for _, e := range history {
		returned := e.end != 0
		if !returned {
			e.end = c.deaths[e.process]
		}
		switch {
		case e.kind == kindWrite && e.value != 0:
			c.writes[e.key] = append(c.writes[e.key], write{event: e, died: !returned})
		case e.kind == kindLoad && e.value != 0:
			c.loads[e.key] = append(c.loads[e.key], e)
		case e.kind == kindHold:
			c.holds[e.key] = append(c.holds[e.key], e)
		case e.kind == kindBeat && returned:
			c.beats[e.process] = append(c.beats[e.process], e)
		case e.kind == kindBeat: // it had no time to report
			e.flags = flagPending
			c.beats[e.process] = append(c.beats[e.process], e)
		}
	}
	for _, events := range slices.Concat(c.loads[:], c.holds[:]) {
		slices.SortFunc(events, func(a, b event) int { return cmp.Compare(a.start, b.start) })
	}
}

func (c *checker) checkCall(e *event) {
	switch {
	case cmp.Or(e.end, c.deaths[e.process])-e.start > stuckAfter:
		c.note(stuckCall, unexcused, e)
	case e.is(flagWrong):
		c.note(wrongOutcome, unexcused, e)
	case e.kind == kindRead && e.end != 0 && !e.is(flagNoAnswer):
		c.checkRead(e)
	}
}

// beatsFrom returns the beats of a process that end at t or later.
func (c *checker) beatsFrom(process uint16, t instant) []event {
	beats := c.beats[process]
	return beats[sort.Search(len(beats), func(i int) bool { return beats[i].end >= t }):]
}

func (c *checker) anyBeat(process uint16, s span, match func(*event) bool) bool {
	for beats := c.beatsFrom(process, s.start); len(beats) > 0 && beats[0].start <= s.end; beats = beats[1:] {
		if match(&beats[0]) {
			return true
		}
	}
	return false
}

// paused reports whether a process stood still during s: frozen, or starved of CPU.
func (c *checker) paused(process uint16, s span) bool {
	return c.anyBeat(process, s, func(beat *event) bool { return beat.end-beat.start > pauseAfter })
}

// cutOff reports whether Redis failed a process's cache during s.
func (c *checker) cutOff(process uint16, s span) bool {
	return c.anyBeat(process, s.widened(timeout), func(beat *event) bool { return beat.is(flagTroubled) })
}

// upheaved reports whether s meets an upheaval with any of losses.
func (c *checker) upheaved(s span, losses ...loss) bool {
	return slices.ContainsFunc(c.upheavals, func(u upheaval) bool { return u.meets(s) && slices.Contains(losses, u.loss) })
}

// lostData reports whether s meets any upheaval, or the MaxLag that instances have to notice it.
func (c *checker) lostData(s span) bool {
	return c.upheaved(span{s.start - maxLag, s.end}, lossOfRecent, lossOfUnreplicated, lossOfAll)
}
