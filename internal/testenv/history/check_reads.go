package history

import (
	"cmp"
	"slices"
	"sort"
)

// A write is a write event, with what the checker has worked out about it.
type write struct {
	Event
	died      bool    // The process died before Redis surely had the write.
	delivered Instant // The write ended or, if it failed, stopped being pending.
	soonest   Instant // This version or a later one was first delivered.
	dueAt     Instant // If the write relies on a reload, reads must see it from this time on.
	reloaded  bool    // The write has cost its one more load.
}

func (c *checker) prepareWrites(writes []write) {
	slices.SortFunc(writes, func(a, b write) int { return cmp.Compare(a.Value, b.Value) })
	for i := len(writes) - 1; i >= 0; i-- {
		w := &writes[i]
		w.delivered = w.End
		if w.Is(FlagNoAnswer) && !w.died {
			w.delivered, w.died = c.drained(w.Process, w.End)
		}
		w.soonest = w.delivered
		if i+1 < len(writes) {
			w.soonest = min(w.soonest, writes[i+1].soonest)
		}
	}
	for i := range writes {
		if w := &writes[i]; w.reliesOnReload() {
			w.dueAt = c.reloadedBy(w)
		}
	}
}

// drained returns the first time after t at which a process had no failed write pending. If there
// is no such time, it returns when the process died.
func (c *checker) drained(process uint16, t Instant) (_ Instant, died bool) {
	for _, beat := range c.beatsFrom(process, t) {
		if beat.Start > t && !beat.Is(FlagPending) {
			return beat.End, false
		}
	}
	return c.Deaths[process], true
}

// checkRead checks a read against promises 2 to 5, 11, 13 and 14. The read is stale if it had to
// see a newer write, and is excused only if there is an excuse for each such write.
func (c *checker) checkRead(read *Event) {
	anomaly := StaleRead
	if read.Is(FlagDerived) {
		anomaly = StaleDerived
	}
	writes := c.writes[read.Key]
	newer := sort.Search(len(writes), func(i int) bool { return writes[i].Value > read.Value })
	// set is the Set that the read's value came from, if any.
	var set *write
	if read.Is(FlagSet) && newer > 0 {
		set = &writes[newer-1]
	}
	var why Excuse
	for i := newer; i < len(writes) && writes[i].soonest < read.Start; i++ {
		w := &writes[i]
		if !c.mustSee(w, read, read.Is(FlagStrict)) {
			continue
		}
		if why = c.excuseRead(read, w, set); why == Unexcused {
			c.Note(anomaly, Unexcused, read, &w.Event)
			return
		}
	}
	if why != Unexcused {
		c.Note(anomaly, why, read)
	}
}

// mustSee reports whether read must return w's version, or a later one.
func (c *checker) mustSee(w *write, read *Event, strict bool) bool {
	if w.reliesOnReload() {
		return c.mustSeeReloaded(w, read)
	}
	succeeded := !w.died && !w.Is(FlagNoAnswer)
	if !c.Followed && succeeded && (strict || read.Process == w.Process) {
		return read.Start > w.delivered
	}
	return read.Start > w.delivered+c.MaxLag
}

func (c *checker) excuseRead(read *Event, w, set *write) Excuse {
	writing := Span{w.Start, w.delivered}
	mayLag := !read.Is(FlagStrict) && read.Process != w.Process
	switch {
	case c.Followed && read.Is(FlagStale):
		return markedStale
	case c.Followed:
		return Unexcused
	case w.died && !w.reliesOnReload():
		return writerDied
	case set != nil && w.Start < set.End:
		return racingSet
	case !c.mustSee(w, read, false) && c.lostLeases(writing):
		return strictAfterLoss
	case c.primaryChanged(writing, LossOfRecent, LossOfUnreplicated):
		return writeLost
	case read.Is(FlagFallback) && mayLag && c.cutOff(read.Process, read.Span):
		return bothFailed
	case w.reliesOnReload():
		return c.excuseMissedReload(read, w)
	}
	return Unexcused
}
