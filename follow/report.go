package follow

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/l2/election"
)

// A report's size is limited because every instance reads it at each heartbeat. One error can hold
// the SQL for every table, and a rule's own code can make an error of any length.
const (
	maxFullProblemBytes = 64 << 10 // After this many bytes of problems, the rest are abridged.
	maxAbridgedBytes    = 256
	maxFailureBytes     = 4096
)

// recordOwnReport records the outcome of a checkpoint pass or a failed term, which is true as of
// the given time, and requests a heartbeat to publish it.
func (f *Follower) recordOwnReport(at monotime.Time, problemOf func(*boundRule) error) {
	defer syncx.TrySend(f.heartbeatNow)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ownProblems = encodeProblems(f.rules, problemOf)
	f.ownReportAt = at
	f.takeoverErr = timedError{}
	f.applyReportLocked(at, problemOf)
}

// reportToSend returns this instance's report, or nil if it has none or has seen a later one.
func (e *elector) reportToSend() (*election.Report, monotime.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ownProblems == nil || e.ownReportAt < e.reportErr.at {
		return nil, 0
	}
	report := e.report
	report.Rules = e.ownProblems
	if err := e.recentFailureLocked(); err != nil {
		report.Failure = truncate(err.Error(), maxFailureBytes)
	}
	return &report, e.ownReportAt
}

// recordResponse records the outcome of a heartbeat. A standby takes its health from the report.
func (e *elector) recordResponse(resp election.Response, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	defer e.logHealthLocked()
	e.heartbeatErr = err
	if err == nil && e.report.Started == 0 {
		e.report.Started = resp.Now - monotime.Now().Sub(e.began).Microseconds()
	}
	e.report.Complete = cmp.Or(resp.CompleteAt, e.report.Complete)

	report := resp.Report
	if report == nil || report.By == e.election.ID || e.leading.Load() {
		return
	}
	// Ignore a report that has been superseded, or is left from before this Follower started.
	if resp.ReportAt < max(e.reportErr.at, e.began.Add(-e.lease())) {
		return
	}
	e.applyReportLocked(resp.ReportAt, func(r *boundRule) error {
		if !e.inner.Load().lacks(r) {
			return nil // The inner Follower tracks the health of this rule.
		}
		problem, has := report.Rules[r.id]
		if !has {
			return fmt.Errorf("the leader lacks %s", r.describe())
		}
		return source.DecodeError(cmp.Or(report.Rules[problem.SameAs], problem))
	})
}

// applyReportLocked updates f's health from a report that is true as of the given time. It keeps
// the first fault in the set-up or, if there is none, the first problem of any kind.
func (f *Follower) applyReportLocked(at monotime.Time, problemOf func(*boundRule) error) {
	var worst error
	for _, r := range f.rules {
		err := problemOf(r)
		if source.IsSetup(err) {
			worst = err
			break
		}
		worst = cmp.Or(worst, err)
	}
	f.reportErr = timedError{worst, at}

	if worst == nil {
		f.followedAt = max(f.followedAt, at)
	}
	if worst == nil && f.inner.Load() == nil {
		f.takeoverErr = timedError{}
	}
	f.logHealthLocked()
}

// missingFrom returns the rules that the author of a report does not have.
func (s *ruleSet) missingFrom(report *election.Report) []*boundRule {
	return slices.DeleteFunc(slices.Clone(s.rules), func(r *boundRule) bool {
		_, has := report.Rules[r.id]
		return has
	})
}

// encodeProblems returns the Rules of a report, in which an error's full text appears at most once.
func encodeProblems(rules []*boundRule, problemOf func(*boundRule) error) map[string]election.Problem {
	problems := make(map[string]election.Problem)
	firstRuleWithText := make(map[string]string)
	size := 0
	for _, r := range rules {
		err := problemOf(r)
		if err == nil {
			problems[r.id] = election.Problem{}
			continue
		}

		problem := source.EncodeError(err)
		fullText := problem.Text
		problem.SameAs = firstRuleWithText[fullText]
		if problem.SameAs != "" || size >= maxFullProblemBytes {
			// Drop all of the SQL, since it would be dangerous to run only a part.
			problem.Text = truncate(source.WithoutSQL(err).Error(), maxAbridgedBytes)
		}
		if problem.SameAs == "" {
			firstRuleWithText[fullText] = r.id
			size += len(fullText)
		}
		problems[r.id] = problem
	}
	return problems
}

// truncate cuts text after limit bytes, and marks the cut.
func truncate(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
