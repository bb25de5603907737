package limiter

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/syncx"
)

// nestedReview is how often a Ticket that a loader waits for looks whether it has become exempt.
const nestedReview = 100 * time.Millisecond

// nesting is which Gates' places the loads of a Gate have needed. Where those needs form a circle,
// each load could hold the place that the next waits for, so the inner ones need none.
type nesting struct {
	needs   sync.Map      // of *Gate
	circles atomic.Uint32 // that the Gate may have come to be on
}

// SetParent says that a load at outer waits for the holder. Like Join, others may call it.
func (t *Request) SetParent(outer *Limiter) {
	defer t.review()
	g := t.Limiter
	t.circles.CompareAndSwap(0, g.circles.Load()+1)
	_, known := outer.needs.Load(g)
	if !known { // noted before the search, so that of two that meet, one sees the other
		outer.needs.Store(g, nil)
	}
	reached := make(map[*Limiter]bool)
	g.reach(reached)
	if !reached[outer] {
		return
	}
	for other := range reached {
		if !known {
			other.circles.Add(1) // for those that queued before the circle was known
		}
	}
	t.exempt.Store(true)
}

func (g *Limiter) reach(reached map[*Limiter]bool) {
	reached[g] = true
	g.needs.Range(func(inner, _ any) bool {
		if !reached[inner.(*Limiter)] {
			inner.(*Limiter).reach(reached)
		}
		return true
	})
}

func (t *Request) nested() bool { return t.circles.Load() != 0 }

func (t *Request) isExempt() bool {
	return t.exempt.Load() || t.nested() && t.circles.Load() != t.Limiter.circles.Load()+1
}

// review has a Ticket that is in the queue look at its standing again.
func (t *Request) review() {
	if t.queued.Load() {
		t.Limiter.mu.Lock()
		defer t.Limiter.mu.Unlock()
		if t.waiter != nil {
			syncx.TrySend(t.waiter.changed)
		}
	}
}
