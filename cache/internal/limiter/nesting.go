package limiter

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/syncx"
)

// nestedRecheckInterval is how often a queued nested request checks whether it has become exempt.
const nestedRecheckInterval = 100 * time.Millisecond

// nesting is a Limiter's node in the graph of which caches' loaders read which caches. On a cycle
// in that graph, each load could hold the permit that the next one waits for. Nested requests on a
// cycle are therefore exempt: they load without a permit.
type nesting struct {
	inner  sync.Map      // inner's keys are each *Limiter that this Limiter's loads have waited for.
	cycles atomic.Uint32 // cycles counts the cycles found that may include this Limiter.
}

// SetParent makes the request nested: a load that runs under outer waits for it.
func (r *Request) SetParent(outer *Limiter) {
	defer r.wakeIfQueued()
	l := r.Limiter
	r.cyclesSeen.CompareAndSwap(0, l.cycles.Load()+1)

	// The edge is added before the search, so that if two requests close a cycle at the same time,
	// at least one sees it.
	_, knownEdge := outer.inner.Load(l)
	if !knownEdge {
		outer.inner.Store(l, nil)
	}
	reachable := make(map[*Limiter]bool)
	l.addReachable(reachable)
	if !reachable[outer] {
		return
	}

	// Requests that queued before the cycle was known become exempt when they see the count change.
	if !knownEdge {
		for other := range reachable {
			if other.reaches(outer) { // A cache that is merely read from the cycle is not on it.
				other.cycles.Add(1)
			}
		}
	}
	r.exempt.Store(true)
}

func (l *Limiter) reaches(other *Limiter) bool {
	reachable := make(map[*Limiter]bool)
	l.addReachable(reachable)
	return reachable[other]
}

func (l *Limiter) addReachable(reachable map[*Limiter]bool) {
	reachable[l] = true
	for key := range l.inner.Range {
		if inner := key.(*Limiter); !reachable[inner] {
			inner.addReachable(reachable)
		}
	}
}

func (r *Request) isNested() bool { return r.cyclesSeen.Load() != 0 }

func (r *Request) isExempt() bool {
	if r.exempt.Load() {
		return true
	}
	return r.isNested() && r.cyclesSeen.Load() != r.Limiter.cycles.Load()+1
}

func (r *Request) wakeIfQueued() {
	r.Limiter.mu.Lock()
	defer r.Limiter.mu.Unlock()
	if r.waiter != nil {
		syncx.TrySend(r.waiter.wake)
	}
}
