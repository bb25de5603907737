package follow

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/safecall"
	"github.com/corral/corral/internal/l2"
)

const (
	// longestBackoff is the longest time between two tries of a rule that hangs.
	longestBackoff = time.Minute
	// maxAbandoned is how many calls of one rule may be left running. While that many are, the rule
	// is not called.
	maxAbandoned = 32
)

// callLimit is how long a rule may take over one row. It leaves time for a query. Tests shorten it.
var callLimit = 3 * time.Second

// errHung is the error of a call that ran past its limit, and of those that are skipped after it.
var errHung = errors.New("its function or its cache's KeyFunc has not returned")

// A guard calls one rule's function, and survives whatever that does. After a call has hung, the
// guard backs off: the rule's rows fail at once, so that a backlog does not wait out the limit for
// each row.
type guard struct {
	limit   time.Duration
	hungAt  atomic.Int64 // It is the mono.Time when a call last hung, or 0.
	running atomic.Int32 // Between calls, it counts those that were abandoned and have not ended.
}

// call runs fn on a goroutine of its own, which fn may end or block. It stops waiting for fn at the
// limit, or when ctx ends.
func (g *guard) call(ctx context.Context, fn func() (l2.Removal, error)) (l2.Removal, error) {
	if ctx.Err() != nil {
		return l2.Removal{}, context.Cause(ctx)
	}
	if g.backingOff() {
		return l2.Removal{}, g.hung()
	}
	ctx, cancel := context.WithTimeoutCause(ctx, g.limit, errHung)
	defer cancel()
	g.running.Add(1)
	removal, err := safecall.Run(ctx, func(context.Context) (l2.Removal, error) {
		defer g.running.Add(-1)
		return fn()
	})
	if errors.Is(err, errHung) {
		g.hungAt.Store(int64(monotime.Now()))
		return l2.Removal{}, g.hung()
	}
	return removal, err
}

func (g *guard) hung() error { return fmt.Errorf("%w within %v", errHung, g.limit) }

// backingOff reports whether the rule is not to be called now. The backoff doubles with each call
// that is still running, since each may hold one of the database's connections.
func (g *guard) backingOff() bool {
	hungAt := monotime.Time(g.hungAt.Load())
	if hungAt == 0 {
		return false
	}
	abandoned := g.running.Load()
	if abandoned >= maxAbandoned {
		return true
	}
	backoff := min(g.limit<<min(abandoned, 16), longestBackoff)
	return monotime.Now().Sub(hungAt) < backoff
}
