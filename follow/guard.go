package follow

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/contain"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/remote"
)

const (
	// longestRest is the longest time between two tries of a rule that hangs.
	longestRest = time.Minute
	// maxAbandoned is how many calls of one rule may be left running. While that many are, the rule
	// is not called.
	maxAbandoned = 32
)

// callLimit is how long a rule may take over one row. It leaves time for a query. Tests shorten it.
var callLimit = 3 * time.Second

// errHung is the error of a call that ran past its limit, and of those that are skipped after it.
var errHung = errors.New("its function or its cache's KeyFunc has not returned")

// A guard calls one rule's function, and survives whatever that does. After a call has hung, the
// rule rests: its rows fail at once, so that a backlog does not wait out the limit for each row.
type guard struct {
	limit     time.Duration
	hungAt    atomic.Int64 // a mono.Time; 0 if no call has hung
	abandoned atomic.Int32 // how many calls have hung and are still running
}

// call runs fn on a goroutine of its own, which fn may end or block. It stops waiting for fn at the
// limit, or when ctx ends.
func (g *guard) call(ctx context.Context, fn func() (remote.Removal, error)) (remote.Removal, error) {
	if ctx.Err() != nil {
		return remote.Removal{}, context.Cause(ctx)
	}
	if g.resting() {
		return remote.Removal{}, g.hung()
	}
	// This is contain.Run with a timer, which costs each row less than a context would.
	var removal remote.Removal
	err := contain.ErrGoexit
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer contain.Recover(&err)
		removal, err = fn()
	}()
	timer := time.NewTimer(g.limit)
	defer timer.Stop()
	select {
	case <-done:
		return removal, err
	case <-ctx.Done():
		return remote.Removal{}, context.Cause(ctx)
	case <-timer.C:
	}
	g.hungAt.Store(int64(mono.Now()))
	g.abandoned.Add(1)
	go func() {
		<-done
		g.abandoned.Add(-1)
	}()
	return remote.Removal{}, g.hung()
}

func (g *guard) hung() error { return fmt.Errorf("%w within %v", errHung, g.limit) }

// resting reports whether the rule is not to be called now. The rest doubles with each call that
// is still running, since each may hold one of the database's connections.
func (g *guard) resting() bool {
	hungAt := mono.Time(g.hungAt.Load())
	if hungAt == 0 {
		return false
	}
	abandoned := g.abandoned.Load()
	if abandoned >= maxAbandoned {
		return true
	}
	rest := min(g.limit<<min(abandoned, 16), longestRest)
	return mono.Now().Sub(hungAt) < rest
}
