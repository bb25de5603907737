package l1

import (
	"slices"
	"sync"
)

// A window has the newest items, oldest first. Deleted ones stay, and count, until they leave.
type window struct {
	mu    sync.Mutex
	slots []*slot
	bytes int64
}

func (w *window) add(s *slot) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.slots = append(w.slots, s)
	w.bytes = w.bytes + s.cost
}

// overflow takes out the oldest item, or returns nil if all fit the room.
func (w *window) overflow(room int64) (_ *slot, typicalCost int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.slots) == 0 || w.bytes <= room {
		return nil, 0
	}
	s, typicalCost := w.slots[0], w.bytes/int64(len(w.slots))
	w.slots[0] = nil
	w.slots = w.slots[1:]
	w.bytes = w.bytes - s.cost
	return s, typicalCost
}

// sweep takes out the items of one home.
func (w *window) sweep(h *home) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.slots = slices.DeleteFunc(w.slots, func(s *slot) bool {
		if s.home == h {
			w.bytes -= s.cost
		}
		return s.home == h
	})
}
