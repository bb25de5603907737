package l1

import "sync/atomic"

const (
	tracesPerItem = 8
	recentShare   = 4  // an exit is recent until a quarter as many items as fit have taken it since
	recentTicks   = 16 // in which a trace counts that time
)

// An exit is the way by which an item left.
type exit uint32

const (
	refused exit = iota // as it left the window
	evicted             // by ristretto, which had admitted it
	removed             // by a write or by its deadline, which says nothing of the room that it had
	exits
)

// traces remember the items that have left, until another takes the place. They are safe for
// concurrent use: a lost update costs no more than a wrong guess.
type traces struct {
	byID   []atomic.Uint32 // each 14 bits of an ID, 2 of its exit, and 16 of that exit's tick
	taken  [exits]atomic.Uint64
	recent uint64
}

func newTraces(items int64) *traces {
	return &traces{byID: make([]atomic.Uint32, tracesPerItem*items), recent: uint64(items / recentShare)}
}

func (t *traces) slot(id uint64) (_ *atomic.Uint32, mark uint32) {
	return &t.byID[id%uint64(len(t.byID))], uint32(id>>50) | 1
}

func (t *traces) tick(taken uint64) uint16 { return uint16(taken * recentTicks / t.recent) }

func (t *traces) leave(id uint64, by exit) {
	slot, mark := t.slot(id)
	slot.Store(mark<<18 | uint32(by)<<16 | uint32(t.tick(t.taken[by].Add(1))))
}

// find reports whether id has been here, how it left, and whether that was recent.
func (t *traces) find(id uint64) (found bool, by exit, recent bool) {
	slot, mark := t.slot(id)
	trace := slot.Load()
	if trace>>18 != mark {
		return false, removed, false
	}
	by = exit(trace >> 16 & 3)
	return true, by, t.tick(t.taken[by].Load())-uint16(trace) < recentTicks
}
