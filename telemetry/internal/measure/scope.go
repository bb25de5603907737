package measure

import (
	"context"
	"sync"
)

// clientScope names the scope for data that belongs to no open cache. No cache has this name.
const clientScope = ""

// A scope is the lifetime of the series of one cache, or of the Client itself, together with its
// count of background errors. A later cache of the same name has a new scope.
type scope struct {
	open   context.Context // open ends when the cache or the Client closes.
	errors uint64
}

// scopes holds the scope of each open cache, and removes the cache's series when it closes.
type scopes struct {
	forget Forget // It may be nil, and is called with mu held.

	mu     sync.Mutex
	byName map[string]*scope
}

// within calls record with name's scope, unless open has ended. The scope cannot be removed
// meanwhile, so a hook that ends late does not bring back a series that has gone.
func (s *scopes) within(open context.Context, name string, record func(*scope)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeIfClosedLocked(name)
	if open.Err() != nil {
		return
	}
	if s.byName[name] == nil {
		s.byName[name] = &scope{open: open}
		context.AfterFunc(open, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.removeIfClosedLocked(name)
		})
	}
	record(s.byName[name])
}

// removeClosed removes the scopes of closed caches without waiting for their AfterFuncs, so that a
// collection that starts after Close has returned shows nothing of the closed cache.
func (s *scopes) removeClosed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.byName {
		s.removeIfClosedLocked(name)
	}
}

func (s *scopes) removeIfClosedLocked(name string) {
	if existing := s.byName[name]; existing != nil && existing.open.Err() != nil {
		delete(s.byName, name)
		if s.forget != nil {
			s.forgetHistograms(name)
		}
	}
}

func (s *scopes) forgetHistograms(name string) {
	all := []string{OK, otherError}
	for _, o := range outcomes {
		all = append(all, o.name)
	}
	for _, outcome := range all {
		if name == clientScope {
			s.forget(cacheRedisDuration, outcome)
		} else {
			s.forget(loadDuration, name, outcome)
		}
	}
}

// errorsOf returns how many background errors name's scope has counted.
func (s *scopes) errorsOf(name string) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if existing := s.byName[name]; existing != nil {
		return existing.errors
	}
	return 0
}
