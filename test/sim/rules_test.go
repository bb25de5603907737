package sim

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/testenv/history"
)

// checkAge holds a read to the TTL, and to the options that allow a stale answer.
func (j *judge) checkAge(read *call) {
	slack := prompt // a read can join a flight whose value is already on its way
	if j.disturbed(read.Span) {
		slack = 4 * timeout
	}
	var grace time.Duration
	if read.mayLoad() {
		grace = j.plan.StaleWhileRevalidate
	}
	if j.plan.StaleIfError > grace && j.mayFallBack(read) {
		grace = j.plan.StaleIfError
	}
	if read.wasStale && grace == 0 {
		j.fail(untoldStale, read, read.keys[0])
	}
	for key, r := range read.rows {
		switch overdue := read.Start - j.calls[r.Source].span().End - j.plan.TTL - slack; {
		case overdue > grace || overdue > 0 && r.Absent:
			j.fail(expiredValue, read, key)
		case overdue > 0 && !read.wasStale:
			j.fail(untoldStale, read, key)
		}
	}
}

// checkFailedWrite holds an instance to promise 5: after its own write has failed, it
// does not go back to the older value. The shared checker waits for the delivery.
func (j *judge) checkFailedWrite(write *call) {
	if write.err == nil {
		return
	}
	for _, read := range j.calls[write.id:] {
		if read.kind != history.KindRead || read.by != write.by || read.Start < write.End {
			continue
		}
		for key, r := range read.rows {
			source := j.calls[r.Source]
			racingSet := source.kind == history.KindWrite && source.span().End > write.Start
			if r.Version < write.rows[key].Version && !racingSet {
				j.Note(failedWriteIgnored, history.Unexcused, read.event(key), write.event(key))
			}
		}
	}
}

// checkRetries holds a load to promise 6: a caller that has waited through two failed loads starts
// no third.
func (j *judge) checkRetries(load *call) {
	read, key := load.cause, load.keys[0]
	if load.background || len(read.keys) > 1 || read.by.places() > 0 { // it may not have been waiting all along
		return
	}
	failures := 0
	whole := history.Span{Start: read.Start, End: load.Start}
	for _, other := range j.loads {
		if other.has(key) && other.err != nil && read.Start+prompt < other.End && other.End < load.Start {
			failures = failures + 1
			whole.Start = min(whole.Start, other.cause.Start)
		}
	}
	// The count of failures lives in the lock, and goes with it.
	revoked := slices.ContainsFunc(j.writes, func(w *call) bool { return w.has(key) && w.span().Overlaps(whole) })
	abandoned := slices.ContainsFunc(j.faults, func(f *fault) bool { return !f.breaksLoader() && f.lingers(whole) })
	if failures >= 2 && !revoked && !abandoned {
		j.fail(thirdTry, load, key)
	}
}
