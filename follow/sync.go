package follow

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/invalidation"
)

const (
	minSyncBackoff      = time.Millisecond
	maxSyncBackoff      = 50 * time.Millisecond
	passRequestInterval = 200 * time.Millisecond
)

// Sync returns once everything that was committed before the call has left L2 and this instance's
// L1. It waits through a change of leader or an outage, until ctx ends. If the database's set-up is
// wrong, the error names the cause and the SQL that fixes it.
func (f *Follower) Sync(ctx context.Context) error {
	began, requestedAt := monotime.Now(), monotime.Never
	firstChecks := make([]int64, len(f.caches))
	for backoff := minSyncBackoff; f.ctx.Err() == nil; backoff = min(backoff+backoff/2, maxSyncBackoff) {
		// An error only means another try. If it lasts, Status has the reason.
		err := f.eachCache(func(i int, c *followedCache) error { return c.trySync(&firstChecks[i]) })
		if err == nil {
			f.recordSync(began)
			return nil
		}
		if err := f.setupErrorSince(began); err != nil {
			return fmt.Errorf("corral/follow: %w", err)
		}

		if now := monotime.Now(); now.Sub(requestedAt) >= passRequestInterval {
			requestedAt = now
			f.requestPass()
		}
		select {
		case <-time.After(backoff):
		case <-f.ctx.Done():
		case <-ctx.Done():
			if err := f.Status().Err; err != nil {
				return fmt.Errorf("%w: %w", ctx.Err(), err)
			}
			return ctx.Err()
		}
	}
	return context.Cause(f.ctx)
}

// trySync fails unless each of c's rules has a checkpoint that is later than firstCheck, and then
// brings L1 up to date. The first call sets firstCheck, by the clock of the cache's Redis.
func (c *followedCache) trySync(firstCheck *int64) error {
	now, checkpoints, err := c.L2.Checkpoints(c.ruleIDs)
	if err != nil {
		return err
	}
	if *firstCheck == 0 || *firstCheck > now { // The time can go back after a failover of Redis.
		*firstCheck = now
	}
	if slices.ContainsFunc(checkpoints, func(cp invalidation.Checkpoint) bool { return cp.At <= *firstCheck }) {
		return errBehind
	}
	if c.Closed() {
		return nil
	}
	return c.L2.CatchUp(monotime.Now())
}

// requestPass asks the leader for a checkpoint pass now. If nobody leads, this instance tries to.
func (f *Follower) requestPass() {
	if inner := f.inner.Load(); inner != nil {
		inner.requestPass()
	}
	if f.leading.Load() {
		syncx.TrySend(f.passNow)
		return
	}
	f.urgent.Store(true)
	syncx.TrySend(f.heartbeatNow)
}

// setupErrorSince returns a fault in the set-up that was found at or after t, or nil. A fault that
// was found earlier may have been fixed since.
func (f *Follower) setupErrorSince(t monotime.Time) error {
	if inner := f.inner.Load(); inner != nil {
		if err := inner.setupErrorSince(t); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, found := range []timedError{f.takeoverErrLocked(), f.reportErr} {
		if found.at >= t && source.IsSetup(found.err) {
			return found.err
		}
	}
	return nil
}

// recordSync records that a Sync which began at t has succeeded. Status thus agrees with Sync at
// once, without waiting for the leader's report.
func (f *Follower) recordSync(t monotime.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if inner := f.inner.Load(); inner != nil {
		inner.recordSync(t)
	}
	f.followedAt = max(f.followedAt, t)
	if f.reportErr.at <= t {
		f.reportErr.err = nil
		f.takeoverErr = timedError{}
		f.heartbeatErr = nil
	}
}
