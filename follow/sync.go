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
	firstSyncPause   = time.Millisecond
	longestSyncPause = 50 * time.Millisecond
	urgeAgain        = 200 * time.Millisecond
)

// Sync returns once all that was committed before the call has left L2 and this instance's L1. It
// waits out a change of leader and an outage, for as long as ctx lets it. If the database's set-up
// is wrong, its error names the cause and the SQL that mends it.
func (f *Follower) Sync(ctx context.Context) error {
	began, urgedAt := monotime.Now(), monotime.Never
	waits := make([]syncWait, len(f.book.targets))
	for pause := firstSyncPause; f.life.Err() == nil; pause = min(pause+pause/2, longestSyncPause) {
		_ = f.book.eachTarget(func(i int, t *target) error { return waits[i].look(t) }) // Status has the reason, if it lasts
		if !slices.ContainsFunc(waits, func(w syncWait) bool { return !w.done }) {
			f.noteFollowed(began)
			return nil
		}
		if err := f.wrongSetup(began); err != nil {
			return fmt.Errorf("corral/follow: %w", err)
		}
		if now := monotime.Now(); now.Sub(urgedAt) >= urgeAgain {
			urgedAt = now
			f.urge()
		}
		select {
		case <-time.After(pause):
		case <-f.life.Done():
		case <-ctx.Done():
			if err := f.Status().Err; err != nil {
				return fmt.Errorf("%w: %w", ctx.Err(), err)
			}
			return ctx.Err()
		}
	}
	return context.Cause(f.life)
}

// A syncWait is for each of one cache's rules to be vouched for, as of a time after Sync began.
type syncWait struct {
	since int64
	done  bool
}

func (w *syncWait) look(t *target) error {
	if w.done {
		return nil
	}
	now, vouchers, err := t.L2.Checkpoints(t.ids)
	if err != nil {
		return err
	}
	if w.since == 0 || w.since > now { // or the ledger has moved to another clock
		w.since = now
	}
	if slices.ContainsFunc(vouchers, func(v invalidation.Checkpoint) bool { return v.At <= w.since }) {
		return nil
	}
	if !t.Closed() {
		err = t.L2.CatchUp(monotime.Now())
	}
	w.done = err == nil
	return err
}

// urge has the leader start a round now, or somebody try to lead.
func (f *Follower) urge() {
	if inner := f.relayed.Load(); inner != nil {
		inner.urge()
	}
	if f.leading.Load() {
		syncx.TrySend(f.wantsRound)
		return
	}
	f.urgent.Store(true)
	syncx.TrySend(f.wantsPost)
}

// wrongSetup returns a fault that was found since t. An earlier one may have been mended.
func (f *Follower) wrongSetup(t monotime.Time) error {
	if inner := f.relayed.Load(); inner != nil {
		if err := inner.wrongSetup(t); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, found := range []finding{f.inabilityLocked(), f.verdict} {
		if found.at >= t && source.IsSetup(found.err) {
			return found.err
		}
	}
	return nil
}

// noteFollowed spares Status the wait for the report that a Sync has seen the effect of.
func (f *Follower) noteFollowed(t monotime.Time) {
	if inner := f.relayed.Load(); inner != nil {
		inner.noteFollowed(t)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.followedAt = max(f.followedAt, t)
	if f.verdict.at <= t {
		f.verdict = finding{at: f.verdict.at}
		f.inability = finding{}
		f.boardErr = nil
	}
}
