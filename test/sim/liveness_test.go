package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/corral/corral/internal/testenv/history"
)

// lingers reports whether s overlaps f, or the recovery time that promise 5 allows after f.
func (f *fault) lingers(s history.Span) bool {
	return s.Overlaps(history.Span{Start: f.Start, End: f.End + recovery})
}

// inOutage reports whether process's own links were broken or still recovering during s.
func (ch *checker) inOutage(process uint16, s history.Span) bool {
	return slices.ContainsFunc(ch.faults, func(f *fault) bool { return f.breaksLinks() && f.hits(process) && f.lingers(s) })
}

// linksBroken is inOutage without the time to recover.
func (ch *checker) linksBroken(process uint16, s history.Span) bool {
	return slices.ContainsFunc(ch.faults, func(f *fault) bool { return f.breaksLinks() && f.hits(process) && f.Overlaps(s) })
}

// disturbed is inOutage for any process, since each one can hold a lock or a lease that the others
// wait for.
func (ch *checker) disturbed(s history.Span) bool {
	return slices.ContainsFunc(ch.faults, func(f *fault) bool { return f.breaksLinks() && f.lingers(s) })
}

// checkRecovery checks that instances recover in the time that promise 5 allows. Package history
// excuses some anomalies when an instance reports that Redis is unreachable, so this check also
// limits that excuse.
func (ch *checker) checkRecovery() {
	for i := range ch.beats {
		beat := &ch.beats[i]
		unhealthy := beat.End != 0 && beat.Is(history.FlagRedisErrors)
		if unhealthy && !ch.inOutage(beat.Process, beat.Span) {
			ch.Note(slowRecovery, history.Unexcused, beat)
		}
	}
}

// checkWait reports a call that made no progress although it had nothing to wait for. That happens
// when a call misses its wake-up and waits for a timer instead.
func (ch *checker) checkWait(c *call) {
	s := c.span()
	if c.cancelledAt != 0 && s.End-c.cancelledAt > ms {
		ch.fail(slowCancel, c, c.keys[0])
	}
	if s.End-s.Start <= prompt || ch.disturbed(s) {
		return
	}
	reasons := ch.reasonsToWait(c)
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
		ch.Note(idleWait, history.Unexcused, idle)
	}
}

// reasonsToWait returns the spans during which the promises allow c to wait.
func (ch *checker) reasonsToWait(c *call) (reasons []history.Span) {
	for _, f := range ch.faults {
		if f.kind == instanceKilled {
			reasons = append(reasons, history.Span{Start: f.Start, End: f.Start + ch.leaseOfKilled(c)})
		}
	}
	if c.kind == history.KindWrite {
		reasons = append(reasons, c.uncommitted)
	}
	if !c.mayLoad() {
		return reasons
	}
	reasons = append(reasons, c.by.limited...) // The permits may all have been resting.
	for _, load := range ch.loads {
		switch {
		case load.by == c.by && load.sharesKeyWith(c), c.competesWith(load):
			// The call joined this load's flight, or is queued for the permit that the load holds.
			reasons = append(reasons, load.span())
		case load.sharesKeyWith(c):
			for _, key := range c.keys {
				if load.has(key) {
					reasons = append(reasons, ch.lockHeld(load, key))
				}
			}
		}
	}
	return reasons
}

// leaseOfKilled returns how long a killed instance can delay c. Its read lease delays a write, and
// its load lock delays a read.
func (ch *checker) leaseOfKilled(c *call) time.Duration {
	if c.kind == history.KindWrite {
		return ch.plan.MaxLag
	}
	return ch.plan.Lease
}

// lockHeld returns the span during which load may have held key's load lock: until the load ended,
// or until a write had certainly revoked the lock.
func (ch *checker) lockHeld(load *call, key int) history.Span {
	s := load.span()
	for _, w := range ch.writes {
		succeeded := w.End != 0 && w.err == nil
		namesKey := w.has(key) && w.flags&history.FlagWide == 0
		if succeeded && namesKey && w.Start > s.Start {
			s.End = min(s.End, w.End)
		}
	}
	return s
}
