// Package cycle detects deadlocks among loaders that read the cache, where each waits for a key
// that the next is loading. Package cache records every such wait here. This file searches the
// waits within one process, and fleet.go those of all instances, through Redis. Keys are known only
// by name.
package cycle

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A Cycle is a list of keys, each of whose loaders waits for the next key.
type Cycle struct {
	// Keys starts and ends with the same key.
	Keys []string
	// Batched means that one of the loaders loads several keys. It may be waiting on behalf of a
	// key that is not on the cycle, so the keys need not really depend on each other.
	Batched bool
}

// A Loader represents one running call of a loader function. It is safe for concurrent use.
type Loader struct {
	// Batch means that the call loads several keys.
	Batch bool

	mu    sync.Mutex
	waits []*[]Dependency // Each Wait in progress has one element.
}

// A Node represents a key that is being fetched or loaded. It points to the key's Loader while one
// is running.
type Node = atomic.Pointer[Loader]

// A Dependency is a key that a Loader waits for.
type Dependency struct {
	Name string
	Node *Node
}

// Wait records that l waits for wants, until done is called. It returns the Cycle that this wait
// closes, or nil. The wait is recorded before the search, so if two Loaders close a cycle at the
// same time, at least one sees it.
func (l *Loader) Wait(wants []Dependency) (_ *Cycle, done func()) {
	l.mu.Lock()
	l.waits = append(l.waits, &wants)
	l.mu.Unlock()

	found := l.pathFrom(wants, make(map[*Loader]bool))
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

// pathFrom searches depth first for a chain of waits from one of wants to a key that l is loading.
// It returns the chain's keys in reverse order, or nil.
func (l *Loader) pathFrom(wants []Dependency, visited map[*Loader]bool) *Cycle {
	for _, want := range wants {
		next := want.Node.Load()
		if next == l {
			return &Cycle{Keys: []string{want.Name}, Batched: l.Batch}
		}
		if next == nil || visited[next] {
			continue
		}
		visited[next] = true

		next.mu.Lock()
		waits := slices.Clone(next.waits)
		next.mu.Unlock()
		for _, nextWants := range waits {
			if found := l.pathFrom(*nextWants, visited); found != nil {
				found.Keys = append(found.Keys, want.Name)
				found.Batched = found.Batched || next.Batch
				return found
			}
		}
	}
	return nil
}
