package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/history"
)

// These anomalies are specific to the simulation. Package history defines the rest.
const (
	expiredValue       history.Anomaly = "value served past its time"
	wrongTrackStale    history.Anomaly = "TrackStale was wrong"
	failedWriteIgnored history.Anomaly = "older value after the instance's own failed write"
	thirdTry           history.Anomaly = "third load for one waiting caller"
	limitBroken        history.Anomaly = "MaxLoads or MaxBatch exceeded"
	idleWait           history.Anomaly = "call waited for nothing"
	slowCancel         history.Anomaly = "cancelled read went on waiting"
	slowRecovery       history.Anomaly = "unhealthy with no fault in the last 5 s"
)

// prompt is the longest wait that needs no explanation. It allows a dozen round trips or more, and
// is far shorter than any timer that backs up a lost wake-up.
const prompt = 150 * ms

// longestBackoff is how long StaleIfError may go on answering after a load has failed.
const longestBackoff = 8 * time.Second

// A checker checks a finished run against the promises.
type checker struct {
	*world
	*history.Verdict
	loads, writes []*call
	builds        []*pageCall
}

// check runs package history's checks on the finished run, and then the simulation's own.
func (w *world) check() *history.Verdict {
	w.mu.Lock()
	defer w.mu.Unlock()
	ch := &checker{world: w}
	for _, c := range w.calls {
		switch c.kind {
		case history.KindLoad:
			ch.loads = append(ch.loads, c)
		case history.KindWrite:
			ch.writes = append(ch.writes, c)
		}
	}
	events := slices.Clone(w.beats)
	for _, c := range w.calls {
		if c.inFlood() {
			continue
		}
		if c.kind == history.KindRead {
			ch.fillAbsence(c)
		}
		for _, key := range c.keys {
			events = append(events, *ch.eventOf(c, key))
		}
	}
	for _, c := range w.pageCalls {
		if c.isBuild() {
			ch.builds = append(ch.builds, c)
		}
	}
	events = append(events, ch.eventsOfPageReads()...)
	ch.Verdict = history.Check(events, w.plan.settings(), w.log())

	for _, c := range w.calls {
		switch c.kind {
		case history.KindRead:
			ch.checkAge(c)
			ch.checkRefusal(c)
			ch.checkWait(c)
		case history.KindWrite:
			ch.checkFailedWrite(c)
			ch.checkWait(c)
		case history.KindLoad:
			ch.checkRetries(c)
			ch.checkAdmission(c)
			if c.flags&history.FlagWrong != 0 {
				ch.fail(limitBroken, c, c.keys[0])
			}
		}
	}
	ch.checkPages()
	ch.checkRecovery()
	ch.checkFloods()
	ch.checkPool()
	return ch.Verdict
}

func (w *world) log() history.Log {
	log := history.Log{Deaths: w.deaths}
	for _, f := range w.faults {
		log.Injections = append(log.Injections, f.Injection)
		if f.kind == redisRestarted {
			log.PrimaryChanges = append(log.PrimaryChanges, history.PrimaryChange{Span: f.Span, Loss: w.lossAt(f)})
		}
	}
	return log
}

// lossAt returns the data loss that a restart of Redis excuses. A Strict read may lag only if an
// instance started so close to the restart that it may have seen no read lease.
func (w *world) lossAt(restart *fault) history.Loss {
	for _, f := range w.faults {
		replaced := f.kind == instanceKilled || f.kind == instanceClosed
		if replaced && f.Overlaps(restart.Widened(w.plan.MaxLag)) {
			return history.LossOfAll
		}
	}
	return history.LossOfAllKnown
}

func (ch *checker) fail(a history.Anomaly, c *call, key int) {
	ch.Note(a, history.Unexcused, c.event(key))
}

// fillAbsence gives a read a row for each key that it found absent. A cached absence carries no
// version, so the row gets the last absent version that a load saw. This guess favours the library.
func (ch *checker) fillAbsence(read *call) {
	if read.End == 0 || read.err != nil || !read.mayLoad() {
		return
	}
	if read.rows == nil {
		read.rows = make(map[int]row)
	}
	for _, key := range read.keys {
		if _, found := read.rows[key]; found {
			continue
		}
		var lastEnded *call
		for _, load := range ch.loads {
			if r := load.rows[key]; r.Absent && load.err == nil && load.span().End < read.End {
				if lastEnded == nil || load.span().End > lastEnded.span().End {
					lastEnded = load
				}
				r.Source = lastEnded.id
				read.rows[key] = r
			}
		}
	}
}

// eventOf is call.event with the flags and values that depend on c's outcome.
func (ch *checker) eventOf(c *call, key int) *history.Event {
	e := c.event(key)
	if c.kind == history.KindRead {
		e.Flags = ch.readFlags(c, key)
		return e
	}
	if c.kind == history.KindLoad {
		e.Value = int64(c.cause.Start)
	}
	if c.err != nil {
		e.Flags |= history.FlagNoAnswer
	}
	if c.kind == history.KindWrite && c.err != nil && !ch.mayBeUnavailable(c) {
		e.Flags |= history.FlagWrong
	}
	if c.diedAfterCommit() && ch.linksBroken(c.by.process, c.span()) {
		// An early write may have failed, and the instance did not live to report that.
		e.Flags &^= history.FlagTransaction
	}
	return e
}

func (ch *checker) readFlags(read *call, key int) (f history.Flags) {
	if read.by.Strict {
		f |= history.FlagStrict
	}
	r, answered := read.rows[key]
	switch {
	case !answered && read.End != 0 && !ch.mayGoUnanswered(read):
		return f | history.FlagNoAnswer | history.FlagWrong
	case !answered:
		return f | history.FlagNoAnswer
	case r.Key != key || !r.Absent && ch.calls[r.Source].rows[key].Version != r.Version:
		return f | history.FlagWrong
	case ch.calls[r.Source].kind == history.KindWrite:
		f |= history.FlagSet
	}
	if read.wasStale {
		f |= history.FlagStale
	}
	if ch.mayFallBack(read) {
		f |= history.FlagFallback
	}
	return f
}

// mayGoUnanswered reports whether the history explains why read returned no result for a key.
func (ch *checker) mayGoUnanswered(read *call) bool {
	deadlinePassed := errors.Is(read.err, context.DeadlineExceeded) && read.cancelledAt != 0
	switch {
	case errors.Is(read.err, context.Canceled), deadlinePassed:
		return read.cancelledAt != 0
	case errors.Is(read.err, cache.ErrOverloaded):
		return read.mayLoad() // checkRefusal checks that the limiter was full.
	case errors.Is(read.err, cache.ErrLoadFailed) && ch.mayBeShed(read):
		// The read may have joined a flight that had been queued since an earlier failure.
		return ch.metFailedLoad(read, loadTimeout)
	case !read.mayLoad():
		return read.err == nil || ch.mayBeUnavailable(read)
	case read.err == nil, errors.Is(read.err, cache.ErrUnavailable), errors.Is(read.err, cache.ErrClosed):
		return false
	}
	return ch.metFailedLoad(read, 0)
}

func (ch *checker) mayBeUnavailable(c *call) bool {
	return errors.Is(c.err, cache.ErrUnavailable) && ch.inOutage(c.by.process, c.Span)
}

// mayFallBack reports whether StaleIfError may have answered read, because a load failed, was shed
// or took too long.
func (ch *checker) mayFallBack(read *call) bool {
	if ch.plan.StaleIfError == 0 || !read.mayLoad() {
		return false
	}
	waited := read.End - read.Start + time.Microsecond
	pastSoftTimeout := ch.plan.SoftTimeout > 0 && waited >= ch.plan.SoftTimeout
	limit := read.waitLimit
	nearDeadline := limit.isDeadline && limit.Duration > 0 && waited >= limit.Duration*9/10
	return pastSoftTimeout || nearDeadline || ch.metFailedLoad(read, longestBackoff) || ch.mayBeShed(read)
}

// metFailedLoad reports whether a load of one of read's keys failed during the read, or within
// lookBack of its start.
func (ch *checker) metFailedLoad(read *call, lookBack time.Duration) bool {
	since := ch.noticedSince(read.Span)
	return read.mayLoad() && slices.ContainsFunc(ch.loads, func(load *call) bool {
		return load.err != nil && load.sharesKeyWith(read) && since-lookBack <= load.End && load.End <= read.End
	})
}

// noticedSince returns the earliest time of a failed load that can have affected a read.
func (ch *checker) noticedSince(read history.Span) history.Instant {
	if ch.disturbed(read) {
		// If the notification was lost, the read learned of the failure only when a timer fired.
		return read.Start - time.Second - 4*timeout
	}
	return read.Start - prompt
}
