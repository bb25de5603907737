package follow_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/l2/election"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests check what election.Observe reads from real followers. The tests of cmd/corral check
// how "corral followers" prints the same states.

const publishSQL = "CREATE PUBLICATION shop;\nALTER PUBLICATION shop ADD TABLE t;"

var unpublished = source.TableState{Err: source.NewSetupError(publishSQL, "t is not published")}

// startWithTwoRules starts an instance that has two rules on one table.
func startWithTwoRules(t *testing.T, r *Redis, s *fakeSource) *follow.Follower {
	c := cacheOn(t, r, taggedByKey)
	return start(t, s, shop, follow.Keys(c, "t", "a"), follow.Tags(c, "t", tagsOfNoValue))
}

func observe(t *testing.T, r *Redis) []election.State {
	t.Helper()
	states, err := election.Observe(t.Context(), r.Servers[0].Admin, clientOptions(t).Prefix)
	Must(t, err)
	return states
}

// awaitElection returns the only election, once it has a report and meets a condition.
func awaitElection(t *testing.T, r *Redis, what string, condition func(election.State) bool) election.State {
	t.Helper()
	var states []election.State
	Eventually(t, what, func() bool {
		states = observe(t, r)
		return len(states) == 1 && states[0].Report != nil && condition(states[0])
	})
	return states[0]
}

func isHealthy(s election.State) bool {
	if s.Report == nil || s.Report.By != s.Holder {
		return false
	}
	return !s.Report.Complete.IsZero() && !hasProblems(s) && s.Report.Failure == ""
}

func hasProblems(s election.State) bool { return len(s.Report.Problems) > 0 }

// wantLagSince fails unless the time of the last complete report is known, and no later than since.
func wantLagSince(t *testing.T, r *Redis, since time.Time) {
	t.Helper()
	if complete := observe(t, r)[0].Report.Complete; complete.IsZero() || complete.After(since) {
		t.Fatalf("following was last complete at %v, want %v or earlier", complete, since)
	}
}

func TestObserveShowsLeaderStandbysAndARulesFailure(t *testing.T) {
	t.Parallel()
	r, s := Real(t), newFakeSource()
	s.finishPasses(t)
	for range 3 {
		startWithTwoRules(t, r, s)
	}
	state := awaitElection(t, r, "it has a leader and two standbys", func(state election.State) bool {
		return isHealthy(state) && state.Standbys == 2
	})
	host, err := os.Hostname()
	Must(t, err)
	Equal(t, "the leader's instance", state.Report.Instance, fmt.Sprint(host, ":", os.Getpid()))
	Equal(t, state.Name+" starts with the follower's name", strings.HasPrefix(state.Name, "shop:"), true)

	s.insert(t) // The row lacks column a.
	awaitElection(t, r, "the rule's failure shows", func(state election.State) bool {
		return strings.HasSuffix(state.Report.Failure, ": no a")
	})
}

func TestLagGrowsWhileLeadersOnlyReportErrors(t *testing.T) {
	t.Parallel()
	r, s := Real(t), newFakeSource()
	stop := s.finishPasses(t)
	first := startWithTwoRules(t, r, s)
	awaitElection(t, r, "it is healthy", isHealthy)

	stop()
	stop = s.finishPassesWith(t, unpublished)
	before := awaitElection(t, r, "the error shows", hasProblems).Report
	brokenAt := time.Now()
	Equal(t, "the problems of two rules", strings.Join(before.Problems, "|"), unpublished.Err.Error())
	wantLagSince(t, r, brokenAt)

	// A new instance has never seen following complete, and learns the time from the election.
	Must(t, first.Close())
	startWithTwoRules(t, r, s)
	awaitElection(t, r, "the new leader reports", func(state election.State) bool { return state.Report.By != before.By })
	wantLagSince(t, r, brokenAt)

	fixedAt := time.Now()
	stop()
	s.finishPasses(t)
	awaitElection(t, r, "the lag falls", func(state election.State) bool {
		return isHealthy(state) && state.Report.Complete.After(fixedAt)
	})
}

func TestLagGrowsWhileTheLeaderIsStuckAndOnceItIsGone(t *testing.T) {
	t.Parallel()
	r, s := Real(t), newFakeSource()
	stop := s.finishPasses(t)
	leader := startWithTwoRules(t, r, s)
	healthy := awaitElection(t, r, "it is healthy", isHealthy)

	stop()
	Receive(t, s.atBarrier)
	stuckAt := time.Now()
	key := clientOptions(t).Prefix + ":{" + election.Topic(healthy.Name) + "}"
	lease := func() string { return r.Servers[0].Admin.HGet(t.Context(), key, "holder").Val() }
	last := lease()
	Eventually(t, "the leader sends another heartbeat", func() bool { return lease() != last })
	wantLagSince(t, r, stuckAt)

	Must(t, leader.Close())
	state := observe(t, r)[0]
	Equal(t, "the holder", state.Holder, "")
	Equal(t, "the last reporter", state.Report.Instance, healthy.Report.Instance)
	wantLagSince(t, r, stuckAt)
}

func TestFollowerThatHasNeverWorkedReportsOnlyWhenItStarted(t *testing.T) {
	t.Parallel()
	r, s := Real(t), newFakeSource()
	s.finishPassesWith(t, unpublished)
	startWithTwoRules(t, r, s)
	report := awaitElection(t, r, "the error shows", hasProblems).Report
	Equal(t, "it has been complete", !report.Complete.IsZero(), false)
	Equal(t, "its start and its instance are known", !report.Started.IsZero() && report.Instance != "", true)
}

func TestRelayIsObservedWithItsRulesFailureOnlyWhileItIsInUse(t *testing.T) {
	t.Parallel()
	r := Real(t)
	startLeader := func(s *fakeSource, rule follow.Rule) *follow.Follower {
		s.finishPasses(t)
		f := start(t, s, shop, rule)
		Eventually(t, "it leads", func() bool { return f.Status().Leader })
		return f
	}
	opts := cache.Options[string, string]{}
	failing := func(follow.Row) ([]string, error) { return nil, errors.New("a bug in the rule") }
	old := startLeader(newFakeSource(), follow.KeysFunc(cacheOn(t, r, opts), "t", failing))
	s := newFakeSource()
	startLeader(s, follow.All(cacheOn(t, r, opts), "t"))
	Eventually(t, "the relay is healthy", func() bool {
		states := observe(t, r)
		return len(states) == 2 && !states[0].IsRelay && states[1].IsRelay && isHealthy(states[1])
	})

	s.insert(t)
	Eventually(t, "the relayed rule's failure shows", func() bool {
		return strings.Contains(observe(t, r)[1].Report.Failure, "a bug in the rule")
	})

	Must(t, old.Close())
	Equal(t, "elections that are listed afterwards", len(observe(t, r)), 1)
}
