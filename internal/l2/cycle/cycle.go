// Package cycle finds loaders that wait for each other: within a process at once, and across the
// fleet through Redis. It knows keys only by name.
package cycle

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A Cycle is keys whose loaders each wait for the next. The last is the first again.
type Cycle struct {
	Keys []string
	// Batched says that one of those loaders has several keys. It may wait on behalf of another,
	// so the keys need not depend on each other.
	Batched bool
}

// A Loader is one running call of a loader. It is safe for concurrent use.
type Loader struct {
	Batch bool

	mu    sync.Mutex
	waits []*[]Dependency
}

// A Node stands for a key on its way to a value. It points to the Loader while one runs.
type Node = atomic.Pointer[Loader]

// A Dependency is a key that a Loader waits for.
type Dependency struct {
	Name string
	Node *Node
}

// Wait notes that l waits for wants, until done is called, and returns the Cycle that this closes,
// or nil. Each Loader notes its wait before it looks, so of two that meet at least one sees the
// other.
func (l *Loader) Wait(wants []Dependency) (_ *Cycle, done func()) {
	l.mu.Lock()
	l.waits = append(l.waits, &wants)
	l.mu.Unlock()

	found := l.reachedBy(wants, make(map[*Loader]bool))
	if found != nil {
		found.Keys = append(found.Keys, found.Keys[0])
		slices.Reverse(found.Keys)
	}
	return found, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waits = slices.DeleteFunc(l.waits, func(w *[]Dependency) bool { return w == &wants })
	}
}

// reachedBy returns the way from one of wants to a key of l, from its end.
func (l *Loader) reachedBy(wants []Dependency, seen map[*Loader]bool) *Cycle {
	for _, want := range wants {
		next := want.Node.Load()
		if next == l {
			return &Cycle{Keys: []string{want.Name}, Batched: l.Batch}
		}
		if next == nil || seen[next] {
			continue
		}
		seen[next] = true
		next.mu.Lock()
		waits := slices.Clone(next.waits)
		next.mu.Unlock()
		for _, further := range waits {
			if found := l.reachedBy(*further, seen); found != nil {
				found.Keys = append(found.Keys, want.Name)
				found.Batched = found.Batched || next.Batch
				return found
			}
		}
	}
	return nil
}
