package follow

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/corral/corral/follow/internal/relay"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/instance"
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

var processName = sync.OnceValue(func() string {
	name, _ := instance.Name("") // The default name cannot be invalid.
	return name
})

// recordOwnReport records the outcome of a checkpoint pass or a failed term, which is true as of
// the given time, and requests a heartbeat to publish it.
func (f *Follower) recordOwnReport(at monotime.Time, problems map[*boundRule]error) {
	defer syncx.TrySend(f.heartbeatNow)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ownProblems = encodeProblems(f.rules.all, problems)
	f.ownReportAt = at
	f.takeoverErr = timedError{}
	f.applyReportLocked(at, func(r *boundRule) error { return problems[r] })
}

// reportToSend returns this instance's report, or nil if it has none or has seen a later one.
func (f *Follower) reportToSend() (*election.Report, monotime.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ownProblems == nil || f.ownReportAt < f.reportErr.at {
		return nil, 0
	}

	report := &election.Report{
		By:       f.election.ID,
		Started:  f.beganByRedis,
		Rules:    f.ownProblems,
		Relay:    relay.Format,
		Instance: processName(),
		Complete: f.completeByRedis,
	}
	if err := f.recentFailureLocked(); err != nil {
		report.Failure = truncate(err.Error(), maxFailureBytes)
	}
	return report, f.ownReportAt
}

// recordResponse records the outcome of a heartbeat. A standby takes its health from the report.
func (f *Follower) recordResponse(resp election.Response, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.logHealthLocked()
	f.heartbeatErr = err
	if err == nil && f.beganByRedis == 0 {
		f.beganByRedis = resp.Now - monotime.Now().Sub(f.began).Microseconds()
	}
	f.completeByRedis = cmp.Or(resp.CompleteAt, f.completeByRedis)

	report := resp.Report
	if report == nil || report.By == f.election.ID || f.leading.Load() {
		return
	}
	// Ignore a report that has been superseded, or is left from before this Follower started.
	if resp.ReportAt < max(f.reportErr.at, f.began.Add(-f.lease())) {
		return
	}
	f.applyReportLocked(resp.ReportAt, func(r *boundRule) error {
		if !f.inner.Load().lacks(r) {
			return nil // The inner Follower tracks the health of this rule.
		}
		return reportedProblem(report, r)
	})
}

// applyReportLocked updates f's health from a report that is true as of the given time. It keeps
// the first fault in the set-up or, if there is none, the first problem of any kind.
func (f *Follower) applyReportLocked(at monotime.Time, problemOf func(*boundRule) error) {
	var worst error
	for _, r := range f.rules.all {
		err := problemOf(r)
		if source.IsSetup(err) {
			worst = err
			break
		}
		worst = cmp.Or(worst, err)
	}
	f.reportErr = timedError{worst, at}

	switch {
	case worst != nil:
	case f.inner.Load() != nil:
		f.unrelayedFollowedAt = max(f.unrelayedFollowedAt, at)
	default:
		f.followedAt = max(f.followedAt, at)
		f.takeoverErr = timedError{}
	}
	f.logHealthLocked()
}

// startedAt returns when f began, as its reports give it.
func (f *Follower) startedAt() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.beganByRedis
}

// missingFrom returns the rules that the author of a report does not have.
func (s *ruleSet) missingFrom(report *election.Report) []*boundRule {
	return slices.DeleteFunc(slices.Clone(s.all), func(r *boundRule) bool {
		_, has := report.Rules[r.id]
		return has
	})
}

// reportedProblem returns why the author of a report does not follow r, or nil if it does.
func reportedProblem(report *election.Report, r *boundRule) error {
	problem, has := report.Rules[r.id]
	if !has {
		return fmt.Errorf("the leader lacks %s", r.describe())
	}
	if full := report.Rules[problem.SameAs]; full.Text != "" {
		problem = full
	}
	if problem.Text == "" && !problem.Setup {
		return nil
	}
	return source.DecodeError(&problem)
}

// encodeProblems returns the Rules of a report, in which an error's full text appears at most once.
func encodeProblems(rules []*boundRule, errs map[*boundRule]error) map[string]election.Problem {
	problems := make(map[string]election.Problem)
	firstRuleWithText := make(map[string]string)
	size := 0
	for _, r := range rules {
		err := errs[r]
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
		problems[r.id] = *problem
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
