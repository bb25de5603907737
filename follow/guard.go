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
	// maxRuleBackoff is the longest time between two tries of a rule that hangs.
	maxRuleBackoff = time.Minute
	// maxAbandoned is how many calls of one rule may still be running after their timeout. At that
	// number, the rule is not called.
	maxAbandoned = 32
)

// ruleTimeout is how long a rule may take for one row, with time for a query. Tests shorten it.
var ruleTimeout = 3 * time.Second

// errHung is the error of a call that timed out, and of calls that are skipped during the backoff.
var errHung = errors.New("its function or its cache's KeyFunc has not returned")

// A guard calls one rule's function, and survives a panic, a Goexit or a hang in it. After a call
// has timed out, the guard backs off: the rule fails at once, so that a backlog of rows does not
// wait for the timeout once per row.
type guard struct {
	hungAt  atomic.Int64 // hungAt is the monotime.Time at which a call last timed out, or 0.
	running atomic.Int32 // Between calls, running counts the abandoned calls that have not ended.
}

// call runs fn on a goroutine of its own, and abandons it after the timeout or when ctx ends.
func (g *guard) call(ctx context.Context, fn func() (l2.Removal, error)) (l2.Removal, error) {
	if ctx.Err() != nil {
		return l2.Removal{}, context.Cause(ctx)
	}
	if g.backingOff() {
		return l2.Removal{}, g.hungError()
	}

	ctx, cancel := context.WithTimeoutCause(ctx, ruleTimeout, errHung)
	defer cancel()
	g.running.Add(1)
	removal, err := safecall.Run(ctx, func(context.Context) (l2.Removal, error) {
		defer g.running.Add(-1)
		return fn()
	})
	if errors.Is(err, errHung) {
		g.hungAt.Store(int64(monotime.Now()))
		return l2.Removal{}, g.hungError()
	}
	return removal, err
}

func (g *guard) hungError() error { return fmt.Errorf("%w within %v", errHung, ruleTimeout) }

// backingOff reports whether the rule must not be called now. The backoff doubles with each call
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
	backoff := min(ruleTimeout<<min(abandoned, 16), maxRuleBackoff)
	return monotime.Now().Sub(hungAt) < backoff
}
