package l1

import (
	"slices"
	"sync"
)

// A window is a FIFO queue of the newest items. An item that has been deleted from the index stays
// in the window, and counts toward its size, until it reaches the front.
type window struct {
	mu    sync.Mutex
	items []*header
	bytes int64
}

func (w *window) add(item *header) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.items = append(w.items, item)
	w.bytes += item.cost
}

// popOverflow removes and returns the oldest item, or returns nil if the window is within limit.
func (w *window) popOverflow(limit int64) (oldest *header, meanCost int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.items) == 0 || w.bytes <= limit {
		return nil, 0
	}
	meanCost = w.bytes / int64(len(w.items))
	oldest = w.items[0]
	w.items[0] = nil
	w.items = w.items[1:]
	w.bytes -= oldest.cost
	return oldest, meanCost
}

func (w *window) removeAllOf(o *owner) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.items = slices.DeleteFunc(w.items, func(item *header) bool {
		if item.owner == o {
			w.bytes -= item.cost
		}
		return item.owner == o
	})
}
