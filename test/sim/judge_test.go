package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/history"
)

// The anomalies that only the simulation can see.
const (
	expiredValue       history.Anomaly = "value served past its time"
	untoldStale        history.Anomaly = "TrackStale was wrong"
	failedWriteIgnored history.Anomaly = "older value after the instance's own failed write"
	thirdTry           history.Anomaly = "third load for one waiting caller"
	limitBroken        history.Anomaly = "MaxLoads or MaxBatch exceeded"
	idleWait           history.Anomaly = "call waited for nothing"
	slowHangUp         history.Anomaly = "cancelled read went on waiting"
	slowRecovery       history.Anomaly = "trouble with no fault in the last 5 s"
)

// prompt is time for a dozen round trips or more, and far less than any timer that stands in for a
// wake-up.
const prompt = 150 * ms

// A judge holds a finished run to the promises.
type judge struct {
	*world
	*history.Verdict
	loads, writes []*call
}

func (w *world) judge() *history.Verdict {
	w.mu.Lock()
	defer w.mu.Unlock()
	j := &judge{world: w}
	for _, c := range w.calls {
		switch c.kind {
		case history.KindLoad:
			j.loads = append(j.loads, c)
		case history.KindWrite:
			j.writes = append(j.writes, c)
		}
	}
	events := slices.Clone(w.beats)
	for _, c := range w.calls {
		if c.inFlood() {
			continue
		}
		if c.kind == history.KindRead {
			j.fillAbsence(c)
		}
		for _, key := range c.keys {
			events = append(events, *j.eventOf(c, key))
		}
	}
	j.Verdict = history.Check(events, w.plan.settings(), w.log())

	for _, c := range w.calls {
		switch c.kind {
		case history.KindRead:
			j.checkAge(c)
			j.checkRefusal(c)
			j.checkWait(c)
		case history.KindWrite:
			j.checkFailedWrite(c)
			j.checkWait(c)
		case history.KindLoad:
			j.checkRetries(c)
			j.checkAdmission(c)
			if c.flags&history.FlagWrong != 0 {
				j.fail(limitBroken, c, c.keys[0])
			}
		}
	}
	j.checkRecovery()
	j.checkFloods()
	return j.Verdict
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

// lossAt says what a restart of Redis excuses. A Strict read may lag only if an instance started so
// close to it that it may have seen no read lease.
func (w *world) lossAt(restart *fault) history.Loss {
	for _, f := range w.faults {
		replaced := f.kind == instanceKilled || f.kind == instanceClosed
		if replaced && f.Overlaps(restart.Widened(w.plan.MaxLag)) {
			return history.LossOfAll
		}
	}
	return history.LossOfAllKnown
}

func (j *judge) fail(a history.Anomaly, c *call, key int) { j.Note(a, history.Unexcused, c.event(key)) }

// fillAbsence gives a read a row for each key that it found absent. Absence carries
// no version, so it gets the last one that a load saw, which is the kindest guess.
func (j *judge) fillAbsence(read *call) {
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
		for _, load := range j.loads {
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

func (j *judge) eventOf(c *call, key int) *history.Event {
	e := c.event(key)
	if c.kind == history.KindRead {
		e.Flags = j.readFlags(c, key)
		return e
	}
	if c.kind == history.KindLoad {
		e.Value = int64(c.cause.Start)
	}
	if c.err != nil {
		e.Flags |= history.FlagNoAnswer
	}
	if c.kind == history.KindWrite && c.err != nil && !j.mayBeUnavailable(c) {
		e.Flags |= history.FlagWrong
	}
	return e
}

func (j *judge) readFlags(read *call, key int) (f history.Flags) {
	if read.by.Strict {
		f |= history.FlagStrict
	}
	r, answered := read.rows[key]
	switch {
	case !answered && read.End != 0 && !j.mayGoUnanswered(read):
		return f | history.FlagNoAnswer | history.FlagWrong
	case !answered:
		return f | history.FlagNoAnswer
	case r.Key != key || !r.Absent && j.calls[r.Source].rows[key].Version != r.Version:
		return f | history.FlagWrong
	case j.calls[r.Source].kind == history.KindWrite:
		f |= history.FlagSet
	}
	if j.mayFallBack(read) {
		f |= history.FlagFallback
	}
	return f
}

// mayGoUnanswered reports whether the history shows why a read left a key without an answer.
func (j *judge) mayGoUnanswered(read *call) bool {
	switch {
	case errors.Is(read.err, context.Canceled), errors.Is(read.err, context.DeadlineExceeded) && read.hungUp != 0:
		return read.hungUp != 0
	case errors.Is(read.err, cache.ErrOverloaded):
		return read.mayLoad() // checkRefusal asks why
	case errors.Is(read.err, cache.ErrLoadFailed) && j.mayBeShed(read):
		return j.metFailedLoad(read, loadTimeout) // the flight that it joined may have been in the queue since then
	case !read.mayLoad():
		return read.err == nil || j.mayBeUnavailable(read)
	}
	return read.err != nil && !errors.Is(read.err, cache.ErrUnavailable) && !errors.Is(read.err, cache.ErrClosed) && j.metFailedLoad(read, 0)
}

func (j *judge) mayBeUnavailable(c *call) bool {
	return errors.Is(c.err, cache.ErrUnavailable) && j.inOutage(c.by.process, c.Span)
}

// mayFallBack reports whether StaleIfError may have answered read: a load had failed, or was shed,
// or took too long.
func (j *judge) mayFallBack(read *call) bool {
	const longestBackoff = 8 * time.Second
	if j.plan.StaleIfError == 0 || !read.mayLoad() {
		return false
	}
	waited := read.End - read.Start + time.Microsecond
	tooSlow := j.plan.SoftTimeout > 0 && waited >= j.plan.SoftTimeout || read.patience.declared && read.patience.Duration > 0 && waited >= read.patience.Duration*9/10
	return tooSlow || j.metFailedLoad(read, longestBackoff) || j.mayBeShed(read)
}

// metFailedLoad reports whether a load of one of read's keys failed during it, or up to before
// earlier.
func (j *judge) metFailedLoad(read *call, before time.Duration) bool {
	since := read.Start - prompt
	if j.disturbed(read.Span) {
		since = read.Start - time.Second - 4*timeout // news of the failure may have waited for a timer
	}
	return read.mayLoad() && slices.ContainsFunc(j.loads, func(load *call) bool {
		return load.err != nil && load.sharesKeyWith(read) && since-before <= load.End && load.End <= read.End
	})
}
