package follow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/follow/internal/relay"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/election"
)

// failureShown is how long a rule's failure stays in Status.
const failureShown = time.Minute

var (
	errBehind   = errors.New("no leader has caught up with the database lately")
	errStarting = errors.New("this instance is about to lead, and waits for the database: for a connection, or for transactions that are open")
)

// Status is a Follower's health.
type Status struct {
	Leader bool          // this instance reads the database's changes
	Lag    time.Duration // since all that was committed is known to have left the caches; under MaxLag while all is well
	Err    error         // why this instance's rules are not being followed, or one that has failed here in the last minute
}

// state is what a Follower knows of how it is followed, from its own rounds or from the board.
type state struct {
	began             monotime.Time
	starting, leading atomic.Bool

	// relayed is the inner Follower, or nil unless the leader lacks some rules. Its mutex may be
	// taken while mu is held, and never the other way round.
	relayed atomic.Pointer[relayed]

	mu          sync.Mutex
	started     int64 // began, by the board's clock
	complete    int64 // It is the last time, by that clock, when a report had no problem.
	own         map[string]problem
	ownAt       monotime.Time
	followedAt  monotime.Time
	unrelayedAt monotime.Time // While some rules are relayed, it is followedAt for the others.
	verdict     finding       // of the latest report
	inability   finding       // why this instance could not take over
	failure     finding
	failed      *rule // whose that is
	boardErr    error
	logged      error
}

type finding struct {
	err error
	at  monotime.Time // it was found no earlier
}

// Status asks neither the database nor Redis.
func (f *Follower) Status() Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := Status{Leader: f.leading.Load(), Lag: f.lagLocked()}
	if f.life.Err() != nil {
		s.Err = context.Cause(f.life)
	} else if err := f.troubleLocked(); err != nil {
		s.Err = fmt.Errorf("corral/follow: %w", err)
	} else if f.failure.err != nil && monotime.Now().Sub(f.failure.at) < failureShown {
		s.Err = fmt.Errorf("corral/follow: %w", f.failure.err)
	}
	return s
}

func (f *Follower) lagLocked() time.Duration {
	return monotime.Now().Sub(max(f.followedAtLocked(), f.began))
}

// inabilityLocked returns why this instance cannot take over, unless the relay makes up for that.
func (f *Follower) inabilityLocked() finding {
	if inner := f.relayed.Load(); inner != nil && inner.trouble() == nil {
		return finding{}
	}
	return f.inability
}

// troubleLocked returns why the rules are not being followed.
func (f *Follower) troubleLocked() error {
	inability := f.inabilityLocked().err
	relayErr := f.relayed.Load().trouble()
	if inability != nil && relayErr != nil { // Mending either would do.
		inability = fmt.Errorf("%w; %w", relayErr, inability)
	}
	err := cmp.Or(f.boardErr, inability, f.verdict.err, relayErr)
	switch {
	case err != nil || f.lagLocked() < ticksPerMaxLag*f.plan.BarrierInterval:
		return err
	case f.starting.Load():
		return errStarting
	}
	return errBehind
}

// logLocked says when following stops and resumes, and each fault of the set-up.
func (f *Follower) logLocked() {
	switch err, last := f.troubleLocked(), f.logged; {
	case f.life.Err() != nil:
	case f.book.isRelayed: // The outer Follower logs its trouble.
	case err == nil && last != nil:
		f.logged = nil
		f.plan.Logger.Info("corral: the database is being followed again")
	case err != nil && (last == nil || source.IsSetup(err) && err.Error() != last.Error()):
		f.logged = err
		f.plan.Logger.Warn("corral: the database is not being followed, so until it is, or the follower closes, entries go stale after MaxLag", "error", err)
	}
}

func (f *Follower) noteRuleFailure(r *rule, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	isNew := f.failure.err == nil || monotime.Now().Sub(f.failure.at) >= failureShown
	if isNew && !f.book.isRelayed {
		f.plan.Logger.Warn("corral: a rule has failed", "error", err)
	}
	f.failure = finding{err, monotime.Now()}
	f.failed = r
}

func (f *Follower) forgetFailure(r *rule) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failed == r && !errors.Is(f.failure.err, errHung) { // No change of a table mends a hang.
		f.failure = finding{}
	}
}

func (f *Follower) noteInability(at monotime.Time, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.inability = finding{fmt.Errorf("the leader lacks one of this instance's rules, and it cannot take over: %w", err), at}
	f.logLocked()
}

// file takes this instance's own report, of a time, and has it posted.
func (f *Follower) file(at monotime.Time, problems map[*rule]error) {
	defer syncx.TrySend(f.wantsPost)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.own = packProblems(f.book.rules, problems)
	f.ownAt = at
	f.inability = finding{}
	f.judgeLocked(at, func(r *rule) error { return problems[r] })
}

// judgeLocked takes a report's word on each rule. A fault of the set-up comes first.
func (f *Follower) judgeLocked(at monotime.Time, problemOf func(*rule) error) {
	var worst error
	for _, r := range f.book.rules {
		if err := problemOf(r); err != nil && (worst == nil || source.IsSetup(err) && !source.IsSetup(worst)) {
			worst = err
		}
	}
	f.verdict = finding{worst, at}
	switch {
	case worst != nil:
	case f.relayed.Load() != nil:
		f.unrelayedAt = max(f.unrelayedAt, at)
	default:
		f.followedAt = max(f.followedAt, at)
		f.inability = finding{}
	}
	f.logLocked()
}

// outgoing returns this instance's report for the board, unless a later one is known.
func (f *Follower) outgoing(by string) (string, monotime.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.own == nil || f.ownAt < f.verdict.at {
		return "", 0
	}
	var failure error
	if monotime.Now().Sub(f.failure.at) < failureShown {
		failure = f.failure.err
	}
	details := election.NewDetails(f.complete, failure)
	text, _ := json.Marshal(report{by, f.started, f.own, relay.Format, details}) // of strings and numbers, so it cannot fail
	return string(text), f.ownAt
}

func (f *Follower) startedAt() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.started
}

// incoming takes the outcome of a post.
func (f *Follower) incoming(seat election.Seat, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.logLocked()
	f.boardErr = err
	if err == nil && f.started == 0 {
		f.started = seat.Now - monotime.Now().Sub(f.began).Microseconds()
	}
	f.complete = cmp.Or(seat.CompleteAt(), f.complete)
	theirs, ok := parseReport(seat.Report)
	if !ok || theirs.By == f.board.ID || f.leading.Load() || seat.ReportAt < max(f.verdict.at, f.began.Add(-ticksPerLease*f.plan.BarrierInterval)) {
		return
	}
	f.judgeLocked(seat.ReportAt, func(r *rule) error {
		switch {
		case !f.relayed.Load().lacks(r): // The inner Follower speaks for it.
			return nil
		case !theirs.has(r):
			return fmt.Errorf("the leader lacks %s", r.describe())
		}
		return theirs.problemOf(r)
	})
}
