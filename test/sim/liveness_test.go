package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/corral/corral/internal/testenv/history"
)

// lingers reports whether s meets f, or the time that promise 5 gives to recover from it.
func (f *fault) lingers(s history.Span) bool {
	return s.Overlaps(history.Span{Start: f.Start, End: f.End + recovery})
}

// inOutage reports whether a process's own links were broken in s, or still recovering.
func (j *judge) inOutage(process uint16, s history.Span) bool {
	return slices.ContainsFunc(j.faults, func(f *fault) bool { return f.breaksLinks() && f.hits(process) && f.lingers(s) })
}

// disturbed is inOutage for any process: each can hold a lock or a lease that others wait for.
func (j *judge) disturbed(s history.Span) bool {
	return slices.ContainsFunc(j.faults, func(f *fault) bool { return f.breaksLinks() && f.lingers(s) })
}

// checkRecovery holds instances to promise 5. It also bounds the shared checker's
// excuse that Redis was unreachable, which rests on these same reports.
func (j *judge) checkRecovery() {
	for i := range j.beats {
		if beat := &j.beats[i]; beat.End != 0 && beat.Is(history.FlagRedisErrors) && !j.inOutage(beat.Process, beat.Span) {
			j.Note(slowRecovery, history.Unexcused, beat)
		}
	}
}

// checkWait finds a call that stood still with nothing to wait for, as one does
// that misses its wake-up and is left to a timer.
func (j *judge) checkWait(c *call) {
	s := c.span()
	if c.hungUp != 0 && s.End-c.hungUp > ms {
		j.fail(slowHangUp, c, c.keys[0])
	}
	if s.End-s.Start <= prompt || j.disturbed(s) {
		return
	}
	reasons := j.reasonsToWait(c)
	slices.SortFunc(reasons, func(a, b history.Span) int { return cmp.Compare(a.Start, b.Start) })
	explained := s.Start
	for _, reason := range reasons {
		if reason.Start-explained > prompt {
			break
		}
		explained = max(explained, reason.End)
	}
	if s.End-explained > prompt {
		idle := c.event(c.keys[0])
		idle.Start = explained
		j.Note(idleWait, history.Unexcused, idle)
	}
}

// reasonsToWait returns the times in which the promises let c wait.
func (j *judge) reasonsToWait(c *call) (reasons []history.Span) {
	for _, f := range j.faults {
		if f.kind == instanceKilled {
			reasons = append(reasons, history.Span{Start: f.Start, End: f.Start + j.leaseOfTheDead(c)})
		}
	}
	if !c.mayLoad() {
		return reasons
	}
	for _, load := range j.loads {
		switch {
		case load.by == c.by && load.sharesKeyWith(c) || c.competesWith(load): // its flight, or its place in the queue
			reasons = append(reasons, load.span())
		case load.sharesKeyWith(c):
			for _, key := range c.keys {
				if load.has(key) {
					reasons = append(reasons, j.lockHeld(load, key))
				}
			}
		}
	}
	return reasons
}

// leaseOfTheDead is how long a killed instance can hold c up: a write by its Strict lease, a read
// by its load lock.
func (j *judge) leaseOfTheDead(c *call) time.Duration {
	if c.kind == history.KindWrite {
		return j.plan.MaxLag
	}
	return j.plan.Lease
}

// lockHeld returns the time in which load may have held key's lock: until it ended, or a write
// surely revoked it.
func (j *judge) lockHeld(load *call, key int) history.Span {
	s := load.span()
	for _, w := range j.writes {
		if w.has(key) && w.flags&history.FlagWide == 0 && w.Start > s.Start && w.End != 0 && w.err == nil {
			s.End = min(s.End, w.End)
		}
	}
	return s
}
