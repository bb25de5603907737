package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/election"
	"github.com/corral/corral/internal/redisx"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests send heartbeats as followers do. follow/observe_test.go checks that real followers
// send the same reports in the same situations.

const fakeFollowerInstance = "web-1:7"

// A fakeFollower takes part in one election, and sends a heartbeat when a test says so.
type fakeFollower struct {
	*election.Election
	t *testing.T
}

func (s *site) joinElection(name string) fakeFollower {
	executor, err := redisx.New(s.rdb, redisx.Options{Timeout: 20 * time.Second})
	Must(s, err)
	s.Cleanup(executor.Close)
	return fakeFollower{election.New(executor, s.prefix, name), s.T}
}

func (f fakeFollower) send(req election.Request) {
	f.t.Helper()
	req.Lease = 9 * time.Second
	_, err := f.Heartbeat(req)
	Must(f.t, err)
}

// lead takes the lease, and sends a report of some age. The report has two rules, and both have
// the given problem, if it is not "".
func (f fakeFollower) lead(report election.Report, age time.Duration, problem string) {
	f.t.Helper()
	report.By = f.ID
	report.Instance = fakeFollowerInstance
	report.Rules = map[string]election.Problem{"a": {}, "b": {}}
	if problem != "" {
		report.Rules["a"] = election.Problem{Text: problem, Setup: true}
		report.Rules["b"] = election.Problem{Text: "abridged", Setup: true, SameAs: "a"}
	}
	f.send(election.Request{Action: election.Lead, Report: &report, ReportAt: monotime.Now().Add(-age)})
}

// A shownFollower is an element of the command's JSON, as a script reads it.
type shownFollower struct {
	Name, Board string
	Relay       bool
	Leader      *struct{ ID, Instance string }
	Reporter    *struct{ ID, Instance string } `json:"reported_by"`
	Lag         *float64                       `json:"lag_seconds"`
	LowerBound  bool                           `json:"lag_is_lower_bound"`
	Standbys    int
	Errors      []string
}

func (s *site) followers() []shownFollower {
	s.Helper()
	return decode[[]shownFollower](s.run("followers", "-json").expect(0))
}

// expectLag fails unless the only follower's lag is between lag and a minute more.
func (s *site) expectLag(lag time.Duration, isLowerBound bool) {
	s.Helper()
	f := s.followers()[0]
	inRange := f.Lag != nil && *f.Lag >= lag.Seconds() && *f.Lag < (lag+time.Minute).Seconds()
	if !inRange || f.LowerBound != isLowerBound {
		s.Fatalf("want a lag of %v (a lower bound: %v), got %s", lag, isLowerBound, s.run("followers").stdout)
	}
}

func (f shownFollower) isHealthy() bool { return f.Leader != nil && f.Lag != nil && len(f.Errors) == 0 }

func checkFollowers(s *site, proxy bool) {
	if proxy {
		s.run("followers").expect(1, "takes SCAN")
		return
	}
	Equal(s, "at first", s.run("followers", "-json").expect(0, "no follower was found").stdout, "[]\n")

	want := []string{"a", "b", "c", "d", "orders", "shop"}
	var leaders []fakeFollower
	for _, name := range want {
		leaders = append(leaders, s.joinElection(name+":1"))
	}
	Eventually(s, "every follower is listed with its leader", func() bool {
		for _, leader := range leaders {
			leader.lead(election.Report{}, 0, "")
		}
		return slices.EqualFunc(s.followers(), want, func(f shownFollower, name string) bool {
			return f.Name == name && f.isHealthy() && f.Leader.Instance == fakeFollowerInstance
		})
	})
}

func TestFollowersShowsLeaderStandbysAndARulesFailure(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	leader := s.joinElection("shop:1")
	leader.lead(election.Report{}, 0, "")
	for range 2 {
		s.joinElection("shop:1").send(election.Request{Action: election.Acquire})
	}
	f := s.followers()[0]
	Equal(t, "it is healthy", f.isHealthy(), true)
	Equal(t, "standbys", f.Standbys, 2)
	Equal(t, "the election", f.Board, "shop:1")
	s.run("followers").expect(0, "follower     shop (election shop:1)", fakeFollowerInstance).lacks("error")

	leader.lead(election.Report{Failure: "no column id"}, 0, "")
	Equal(t, "errors", fmt.Sprint(s.followers()[0].Errors), "[no column id]")
}

func TestFollowersShowsErrorsAndTheLagSinceTheLastCompleteReport(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	leader := s.joinElection("shop:1")
	const problem = "run: CREATE PUBLICATION shop;\nALTER PUBLICATION shop ADD TABLE users;"
	leader.lead(election.Report{Complete: time.Now().Add(-time.Hour).UnixMicro()}, 0, problem)
	Equal(t, "errors of two rules", len(s.followers()[0].Errors), 1)
	s.run("followers").expect(0, "run: CREATE PUBLICATION shop;\n", "  ALTER PUBLICATION shop ADD TABLE users;\n")
	s.expectLag(time.Hour, false)

	leader.lead(election.Report{Complete: time.Now().Add(-time.Hour).UnixMicro()}, 0, "")
	s.expectLag(0, false)
}

func TestFollowersShowsTheLagOfALeaderThatIsStuckOrGone(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	leader := s.joinElection("shop:1")
	leader.lead(election.Report{}, time.Hour, "")
	s.expectLag(time.Hour, false)

	leader.send(election.Request{Action: election.Release})
	s.run("followers").expect(0, "leader       none", "ago, by "+fakeFollowerInstance)
	s.expectLag(time.Hour, false)
}

func TestLagOfAFollowerThatHasNeverWorked(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	s.joinElection("shop:1").lead(election.Report{Started: time.Now().Add(-time.Hour).UnixMicro()}, 0, "not published")
	s.expectLag(time.Hour, true)
	s.run("followers").expect(0, "at least ")
}

func TestRelayIsListedWithItsRulesFailureOnlyWhileItIsInUse(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	s.joinElection("shop:1").lead(election.Report{}, 0, "")
	reader := s.joinElection(election.RelayName("shop:1", "q"))
	reader.lead(election.Report{Failure: "a bug in the rule"}, 0, "")
	all := s.followers()
	Equal(t, "the second of two is a relay", len(all) == 2 && !all[0].Relay && all[1].Relay, true)
	s.run("followers").expect(0, "shop, for rules that its leader lacks (election shop:", "a bug in the rule")

	reader.send(election.Request{Action: election.Release})
	Equal(t, "elections that are listed afterwards", len(s.followers()), 1)
}

func (s *site) electionKey(name string) string { return s.prefix + ":{" + election.Topic(name) + "}" }

func TestFollowersReadsOldAndOddElectionsAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	now := time.Now()
	micros := func(d time.Duration) int64 { return now.Add(d).UnixMicro() }
	const clean = `{"By":"OLD","Started":1,"Rules":{"a":{}}}`
	const failing = `{"By":"OLD","Started":1,"Rules":{"a":{"Text":"red \u001b[31m\nleader\tme","Setup":true}}}`
	for name, fields := range map[string][]any{
		"a_old:1": {"holder", fmt.Sprint("OLD:", micros(-time.Second)), "standbys", "GONE:5",
			"report", clean, "at", micros(-time.Hour)},
		"b_failing:1": {"holder", "", "report", failing, "at", micros(0)},
		"c_future:1":  {"holder", fmt.Sprint("OLD:", micros(time.Hour)), "report", clean, "at", micros(time.Hour)},
		"d_\x1b:1+x":  {"holder", "junk", "report", "{}", "at", "junk"},
		"e_data:1":    {"other", "field"},
	} {
		Must(t, s.rdb.HSet(ctx, s.electionKey(name), fields...).Err())
	}
	Must(t, s.rdb.Set(ctx, s.electionKey("f_string:1"), "text", 0).Err())

	// This user can write nothing.
	Must(t, s.rdb.Do(ctx, "ACL", "SETUSER", "reader", "on", ">hunter2", "~*", "+scan", "+eval", "+hmget", "+time").Err())
	s.url = strings.Replace(s.url, "://", "://reader:hunter2@", 1)

	all := s.followers()
	Equal(t, "elections", len(all), 4)
	for i, f := range all {
		Equal(t, f.Name+" has a leader or a standby", f.Leader != nil || f.Standbys > 0, false)
		Equal(t, f.Name+" has a known lag", f.Lag != nil, i == 0)
	}
	Equal(t, "the old report's lag is an hour or more", *all[0].Lag >= time.Hour.Seconds(), true)
	s.run("followers").expect(0, "ago, by unnamed (OLD)", "unknown", `red \u001b[31m`).lacks("\nleader\\u0009me")

	Must(t, s.rdb.Do(ctx, "ACL", "SETUSER", "reader", "-scan").Err())
	s.run("followers").expect(1, "takes +scan")
	s.run("followers", "shop").expect(2, "takes no arguments")
}

func TestFollowersTellsALeaderFromTheLastReporter(t *testing.T) {
	now := time.Now()
	report := &election.Summary{By: "OLD", Instance: "web-1:7", At: now, Complete: now}
	state := election.State{Name: "shop:1", Now: now, Holder: "NEW", Standbys: election.MaxStandbys, Report: report}
	text := followerList{followerOf(state)}.table().String()
	outcome{t: t, stdout: text}.expect(0, "unnamed (NEW), which has yet to report", "by web-1:7 (OLD)", "8 or more")
}
