package follow

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/safecall"
)

const (
	// maxRuleBackoff is the longest time between two tries of a rule that hangs.
	maxRuleBackoff = time.Minute
	// maxAbandoned is how many calls of one rule may still be running after their timeout. At that
	// number, the rule is not called.
	maxAbandoned = 32
)

// ruleTimeout limits a rule's work on one row, which may include a query. Tests shorten it.
var ruleTimeout = 3 * time.Second

// errHung is the error of a call that timed out, and of calls that are skipped during the backoff.
var errHung = errors.New("its function or its cache's KeyFunc has not returned")

// A guard calls one rule's function, and survives a panic, a Goexit or a hang in it. After a call
// has timed out, the guard backs off: the rule fails at once, so that a backlog of rows does not
// wait for the timeout once per row.
type guard struct {
	hungAt  monotime.Atomic // hungAt is the time at which a call last timed out, or 0.
	running atomic.Int32    // Between calls, running counts the abandoned calls that have not ended.
}

// run calls fn on a goroutine of its own, and abandons it after the timeout or when ctx ends.
func (g *guard) run(ctx context.Context, fn func() (ruleResult, error)) (ruleResult, error) {
	if ctx.Err() != nil {
		return ruleResult{}, context.Cause(ctx)
	}
	hung := fmt.Errorf("%w within %v", errHung, ruleTimeout)
	if g.backingOff() {
		return ruleResult{}, hung
	}

	ctx, cancel := context.WithTimeoutCause(ctx, ruleTimeout, hung)
	defer cancel()
	g.running.Add(1)
	result, err := safecall.Run(ctx, func(context.Context) (ruleResult, error) {
		defer g.running.Add(-1)
		return fn()
	})
	if errors.Is(err, errHung) {
		g.hungAt.Store(monotime.Now())
	}
	return result, err
}

// backingOff reports whether the rule must not be called now. The backoff doubles with each call
// that is still running, since each may hold one of the database's connections.
func (g *guard) backingOff() bool {
	hungAt, abandoned := g.hungAt.Load(), g.running.Load()
	if hungAt == 0 {
		return false
	}
	backoff := min(ruleTimeout<<min(abandoned, 16), maxRuleBackoff)
	return abandoned >= maxAbandoned || monotime.Now().Sub(hungAt) < backoff
}
