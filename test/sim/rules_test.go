package sim

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/testenv/history"
)

// checkAge checks the age of a read's values against the TTL and the options that allow stale
// values.
func (ch *checker) checkAge(read *call) {
	slack := ch.deliveryTime(read.Span)
	var grace time.Duration
	if read.mayLoad() {
		grace = ch.plan.StaleWhileRevalidate
	}
	if ch.plan.StaleIfError > grace && ch.mayFallBack(read) {
		grace = ch.plan.StaleIfError
	}
	if read.wasStale && grace == 0 {
		ch.fail(wrongTrackStale, read, read.keys[0])
	}
	for key, r := range read.rows {
		switch overdue := read.Start - ch.calls[r.Source].span().End - ch.plan.TTL - slack; {
		case overdue > grace || overdue > 0 && r.Absent:
			ch.fail(expiredValue, read, key)
		case overdue > 0 && !read.wasStale:
			ch.fail(wrongTrackStale, read, key)
		}
	}
}

// deliveryTime returns how long after the end of a load a read can still join its flight.
func (ch *checker) deliveryTime(read history.Span) time.Duration {
	if ch.disturbed(read) {
		return 4 * timeout
	}
	return prompt
}

// checkFailedWrite checks promise 5: after an instance's own write has failed, that instance does
// not serve the older value. Package history checks a write only from the time it is delivered.
func (ch *checker) checkFailedWrite(write *call) {
	if write.err == nil {
		return
	}
	for _, read := range ch.calls[write.id:] {
		if read.kind != history.KindRead || read.by != write.by || read.Start < write.End {
			continue
		}
		for key, r := range read.rows {
			source := ch.calls[r.Source]
			racingSet := source.kind == history.KindWrite && source.span().End > write.Start
			loadedSince := write.flags&history.FlagLate != 0 && source.Start > write.Start
			if r.Version < write.rows[key].Version && !racingSet && !loadedSince {
				ch.Note(failedWriteIgnored, history.Unexcused, read.event(key), write.event(key))
			}
		}
	}
}

// checkRetries checks promise 6: a caller that has waited through two failed loads does not start a
// third.
func (ch *checker) checkRetries(load *call) {
	read, key := load.cause, load.keys[0]
	// In these cases, the read may not have been waiting for this key the whole time.
	if load.background || len(read.keys) > 1 || read.by.permits() > 0 {
		return
	}
	failures := 0
	waiting := history.Span{Start: read.Start, End: load.Start}
	for _, other := range ch.loads {
		if other.has(key) && other.err != nil && read.Start+prompt < other.End && other.End < load.Start {
			failures++
			waiting.Start = min(waiting.Start, other.cause.Start)
		}
	}
	// The failure count is stored in the load lock, so it is lost when the lock is revoked or
	// expires.
	revoked := slices.ContainsFunc(ch.writes, func(w *call) bool { return w.has(key) && w.span().Overlaps(waiting) })
	abandoned := slices.ContainsFunc(ch.faults, func(f *fault) bool { return !f.breaksLoader() && f.lingers(waiting) })
	if failures >= 2 && !revoked && !abandoned {
		ch.fail(thirdTry, load, key)
	}
}
