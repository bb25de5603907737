package hooks

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A List holds listeners that seldom change, and costs one atomic load to read. Its zero value is
// empty. It is safe for concurrent use.
type List[H any] struct {
	mu  sync.Mutex // Only changes take the mutex.
	all atomic.Pointer[[]*H]
}

// Add appends h, and returns the function that removes it.
func (l *List[H]) Add(h H) (remove func()) {
	l.change(func(all []*H) []*H { return append(all, &h) })
	return func() {
		l.change(func(all []*H) []*H { return slices.DeleteFunc(all, func(other *H) bool { return other == &h }) })
	}
}

func (l *List[H]) change(edit func([]*H) []*H) {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := edit(slices.Clone(l.All()))
	l.all.Store(&all)
}

// All returns the listeners, oldest first. The caller must not change the slice.
func (l *List[H]) All() []*H {
	if all := l.all.Load(); all != nil {
		return *all
	}
	return nil
}

// Each calls call for each listener, oldest first.
func (l *List[H]) Each(call func(*H)) {
	for _, h := range l.All() {
		call(h)
	}
}
