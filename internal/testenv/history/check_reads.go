package history

import (
	"cmp"
	"slices"
	"sort"
)

// A write is a write event, with what the checker has worked out about it.
type write struct {
	Event
	died      bool    // its process died before Redis surely had it
	delivered Instant // its end; if it failed, when its process had nothing pending any more
	soonest   Instant // the earliest delivered, of this version and all later ones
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
}

// drained returns when a process first had no failed write pending after t, or else its death.
func (c *checker) drained(process uint16, t Instant) (_ Instant, died bool) {
	for _, beat := range c.beatsFrom(process, t) {
		if beat.Start > t && !beat.Is(FlagPending) {
			return beat.End, false
		}
	}
	return c.Deaths[process], true
}

// checkRead holds a read to promises 2 to 4 or 11, and a failed write to promise 5. A read
// is stale if any newer write binds it, and excused only if each such write is.
func (c *checker) checkRead(read *Event) {
	writes := c.writes[read.Key]
	newer := sort.Search(len(writes), func(i int) bool { return writes[i].Value > read.Value })
	var set *write // where its value came from
	if read.Is(FlagSet) && newer > 0 {
		set = &writes[newer-1]
	}
	var why Excuse
	for i := newer; i < len(writes) && writes[i].soonest < read.Start; i++ {
		w := &writes[i]
		if !c.binds(w, read, read.Is(FlagStrict)) {
			continue
		}
		if why = c.excuseRead(read, w, set); why == Unexcused {
			c.Note(StaleRead, Unexcused, read, &w.Event)
			return
		}
	}
	if why != Unexcused {
		c.Note(StaleRead, why, read)
	}
}

// binds reports whether read must see w's version, or a later one.
func (c *checker) binds(w *write, read *Event, strict bool) bool {
	if !c.Followed && !w.died && !w.Is(FlagNoAnswer) && (strict || read.Process == w.Process) {
		return read.Start > w.delivered
	}
	return read.Start > w.delivered+c.MaxLag
}

func (c *checker) excuseRead(read *Event, w, set *write) Excuse {
	switch writing := (Span{w.Start, w.delivered}); {
	case c.Followed && read.Is(FlagStale):
		return markedStale
	case c.Followed:
		return Unexcused
	case w.died:
		return writerDied
	case set != nil && w.Start < set.End:
		return racingSet
	case !c.binds(w, read, false) && c.lostLeases(writing):
		return strictAfterLoss
	case c.upheaved(writing, LossOfRecent, LossOfUnreplicated):
		return writeLost
	case read.Is(FlagFallback) && !read.Is(FlagStrict) && read.Process != w.Process && c.cutOff(read.Process, read.Span):
		return bothFailed
	}
	return Unexcused
}
