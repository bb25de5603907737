package faults

import (
	"cmp"
	"slices"
	"sort"
)

// A write is a write event, with what the checker has worked out about it.
type write struct {
	event
	died      bool    // its process died before Redis surely had it
	delivered instant // its end; if it failed, when its process had nothing pending any more
	soonest   instant // the earliest delivered, of this version and all later ones
}

func (c *checker) prepareWrites(writes []write) {
	slices.SortFunc(writes, func(a, b write) int { return cmp.Compare(a.value, b.value) })
	for i := len(writes) - 1; i >= 0; i-- {
		w := &writes[i]
		if w.delivered = w.end; w.is(flagNoAnswer) && !w.died {
			w.delivered, w.died = c.drained(w.process, w.end)
		}
		if w.soonest = w.delivered; i+1 < len(writes) {
			w.soonest = min(w.soonest, writes[i+1].soonest)
		}
	}
}

// drained returns when a process first had no failed write pending after t, or else its death.
func (c *checker) drained(process uint16, t instant) (_ instant, died bool) {
	for _, beat := range c.beatsFrom(process, t) {
		if beat.start > t && !beat.is(flagPending) {
			return beat.end, false
		}
	}
	return c.deaths[process], true
}

// checkRead holds a read to promises 2 to 4, and a failed write to promise 5. A read
// is stale if any newer write binds it, and excused only if each such write is.
func (c *checker) checkRead(read *event) {
	writes := c.writes[read.key]
	newer := sort.Search(len(writes), func(i int) bool { return writes[i].value > read.value })
	var set *write // where its value came from
	if read.is(flagSet) && newer > 0 {
		set = &writes[newer-1]
	}
	var why excuse
	for i := newer; i < len(writes) && writes[i].soonest < read.start; i++ {
		w := &writes[i]
		if !w.binds(read, read.is(flagStrict)) {
			continue
		}
		if why = c.excuseRead(read, w, set); why == unexcused {
			c.note(staleRead, unexcused, read, &w.event)
			return
		}
	}
	if why != unexcused {
		c.note(staleRead, why, read)
	}
}

// binds reports whether read must see w's version, or a later one.
func (w *write) binds(read *event, strict bool) bool {
	if !w.died && !w.is(flagNoAnswer) && (strict || read.process == w.process) {
		return read.start > w.delivered
	}
	return read.start > w.delivered+maxLag
}

func (c *checker) excuseRead(read *event, w, set *write) excuse {
	switch writing := (span{w.start, w.delivered}); {
	case w.died:
		return writerDied
	case set != nil && w.start < set.end:
		return racingSet
	case !w.binds(read, false) && c.lostData(writing):
		return strictAfterLoss
	case c.upheaved(writing, lossOfRecent, lossOfUnreplicated):
		return writeLost
	}
	return unexcused
}
