package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/election"
)

// failureShownFor is how long a rule's failure stays in Status.
const failureShownFor = time.Minute

var (
	errBehind   = errors.New("no leader has caught up with the database lately")
	errStarting = errors.New("this instance is about to lead, and waits for the database: " +
		"for a connection, or for transactions that are open")
)

// Status is a Follower's health.
type Status struct {
	// Leader reports whether this instance is the one that reads the database's changes.
	Leader bool
	// Lag is the age of the last moment whose commits are all known to have left the caches. It
	// stays under MaxLag while all is well.
	Lag time.Duration
	// Err says why this instance's rules are not being followed. Otherwise it is the error of a
	// rule that has failed on this instance in the last minute, or nil.
	Err error
}

// health is what a Follower knows of whether its rules are followed. It learns that from its own
// checkpoint passes, or from the leader's reports.
type health struct {
	began    monotime.Time
	starting atomic.Bool // This instance is waiting for the database to let it lead.
	leading  atomic.Bool

	mu sync.Mutex
	// Everything that was committed before followedAt has left the caches, except under the rules
	// that an inner Follower runs.
	followedAt monotime.Time

	// ownProblems goes into this instance's reports, so the map is replaced and never modified.
	ownProblems map[string]election.Problem
	ownReportAt monotime.Time

	reportErr    timedError // reportErr is the latest report's worst problem, or nil, and its time.
	takeoverErr  timedError // takeoverErr says why this instance could not preempt the leader.
	ruleErr      timedError // ruleErr is the last failure of a rule, which was failedRule.
	failedRule   *boundRule
	heartbeatErr error
	loggedErr    error
}

// A timedError is an error, with the earliest time at which it can have been found.
type timedError struct {
	err error
	at  monotime.Time
}

// Status returns the Follower's health. It contacts neither the database nor Redis.
func (f *Follower) Status() Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := Status{Leader: f.leading.Load(), Lag: f.lagLocked()}
	if f.ctx.Err() != nil {
		s.Err = context.Cause(f.ctx)
	} else if err := cmp.Or(f.problemLocked(), f.recentFailureLocked()); err != nil {
		s.Err = fmt.Errorf("corral/follow: %w", err)
	}
	return s
}

func (f *Follower) lagLocked() time.Duration {
	return monotime.Now().Sub(max(f.followedAtLocked(), f.began))
}

// followedAtLocked returns the time up to which all rules, relayed or not, have been followed.
func (f *Follower) followedAtLocked() monotime.Time {
	inner := f.inner.Load()
	if inner == nil {
		return f.followedAt
	}
	inner.mu.Lock()
	defer inner.mu.Unlock()
	return min(f.followedAt, inner.followedAt)
}

// takeoverErrLocked returns f.takeoverErr, unless a working relay makes a takeover unnecessary.
func (f *Follower) takeoverErrLocked() timedError {
	if inner := f.inner.Load(); inner != nil && inner.problem() == nil {
		return timedError{}
	}
	return f.takeoverErr
}

// problemLocked returns why the rules are not being followed, or nil.
func (f *Follower) problemLocked() error {
	takeoverErr := f.takeoverErrLocked().err
	relayErr := f.inner.Load().problem()
	if takeoverErr != nil && relayErr != nil { // Show both errors, since fixing either is enough.
		takeoverErr = fmt.Errorf("%w; %w", relayErr, takeoverErr)
	}

	switch err := cmp.Or(f.heartbeatErr, takeoverErr, f.reportErr.err, relayErr); {
	case err != nil:
		return err
	case f.lagLocked() < intervalsPerMaxLag*f.plan.BarrierInterval:
		return nil
	case f.starting.Load():
		return errStarting
	}
	return errBehind
}

// logHealthLocked logs when following stops and resumes, and each new fault in the set-up.
func (f *Follower) logHealthLocked() {
	if f.ctx.Err() != nil || f.outer != nil { // The outer Follower logs for an inner one.
		return
	}
	err, last := f.problemLocked(), f.loggedErr
	switch {
	case err == nil && last != nil:
		f.loggedErr = nil
		f.plan.Logger.Info("corral: the database is being followed again")
	case err == nil:
	case last == nil, source.IsSetup(err) && err.Error() != last.Error():
		f.loggedErr = err
		f.plan.Logger.Warn("corral: the database is not being followed, "+
			"so until it is, or the follower closes, entries go stale after MaxLag", "error", err)
	}
}

// recentFailureLocked returns the last failure of a rule, or nil once it is no longer shown.
func (f *Follower) recentFailureLocked() error {
	if monotime.Now().Sub(f.ruleErr.at) >= failureShownFor {
		return nil
	}
	return f.ruleErr.err
}

// recordRuleFailure shows a rule's failure in Status, and logs it unless one is already shown.
func (f *Follower) recordRuleFailure(r *boundRule, err error) {
	if f.outer != nil {
		f.outer.recordRuleFailure(r, err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.recentFailureLocked() == nil && f.outer == nil {
		f.plan.Logger.Warn("corral: a rule has failed", "error", err)
	}
	f.ruleErr = timedError{err, monotime.Now()}
	f.failedRule = r
}

// forgetRuleFailure removes r's failure from Status, after a change to r's table. A hang stays,
// since no change to a table fixes one.
func (f *Follower) forgetRuleFailure(r *boundRule) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failedRule == r && !errors.Is(f.ruleErr.err, errHung) {
		f.ruleErr = timedError{}
	}
}

func (f *Follower) recordTakeoverError(at monotime.Time, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	err = fmt.Errorf("the leader lacks one of this instance's rules, and it cannot take over: %w", err)
	f.takeoverErr = timedError{err, at}
	f.logHealthLocked()
}
