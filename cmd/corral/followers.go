package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/l2/directory"
	"github.com/corral/corral/internal/l2/election"
)

type followerList []listedFollower

// A listedFollower is one election in the output of "corral followers". A nil field is unknown, or
// for Leader means that nobody leads.
type listedFollower struct {
	Name       string          `json:"name"`
	Election   string          `json:"board"`
	Relay      bool            `json:"relay,omitempty"`
	Leader     *followerMember `json:"leader"`
	Lag        *duration       `json:"lag_seconds"`
	LagAtLeast bool            `json:"lag_is_lower_bound,omitempty"`
	Standbys   int             `json:"standbys"`
	Reporter   *followerMember `json:"reported_by,omitempty"`
	ReportAge  *duration       `json:"report_age_seconds,omitempty"`
	Errors     []string        `json:"errors"`
}

// A followerMember is one of the instances that take part in an election.
type followerMember struct {
	ID       string `json:"id"`
	Instance string `json:"instance,omitempty"`
}

func (s *session) followers(ctx context.Context, _ []string) error {
	elections, err := election.Observe(ctx, s.rdb, s.prefix)
	switch {
	case err == nil:
	case redis.IsPermissionError(err):
		return fmt.Errorf("listing followers takes +scan +eval +hmget +time: %w", err)
	case ctx.Err() == nil && directory.IsRefusal(err):
		return fmt.Errorf("cannot list the followers, which takes SCAN; "+
			"behind a proxy that refuses it, give Redis's own address: %w", err)
	default:
		return fmt.Errorf("cannot list the followers: %w", err)
	}
	list := followerList{}
	for _, state := range elections {
		list = append(list, followerOf(state))
	}
	s.print(list)
	if len(list) == 0 {
		s.note("no follower was found under the prefix %s: check -prefix, and the URL's database", quote(s.prefix))
	}
	return nil
}

func followerOf(state election.State) listedFollower {
	name, _, _ := strings.Cut(state.Name, ":")
	f := listedFollower{Name: name, Election: state.Name, Relay: state.IsRelay, Standbys: state.Standbys, Errors: []string{}}
	if state.Holder != "" {
		f.Leader = &followerMember{ID: state.Holder}
	}
	r := state.Report
	if r == nil {
		return f
	}

	f.Reporter = &followerMember{ID: r.By, Instance: r.Instance}
	if f.Leader != nil && f.Leader.ID == r.By {
		f.Leader = f.Reporter
	}
	f.Errors = append(f.Errors, r.Problems...)
	if r.Failure != "" && !slices.Contains(f.Errors, r.Failure) {
		f.Errors = append(f.Errors, r.Failure)
	}

	since := func(t time.Time) *duration {
		if t.IsZero() {
			return nil
		}
		return new(duration(state.Now.Sub(t)))
	}
	f.ReportAge = since(r.At)
	f.Lag = since(r.Complete)
	// A release that reports its Instance also reports when following was last complete. If that
	// time is missing, following has not been complete since the reporter started.
	if f.Lag == nil && r.Instance != "" && len(r.Problems) > 0 {
		f.Lag = since(r.Started)
		f.LagAtLeast = f.Lag != nil
	}
	return f
}

func (list followerList) table() (t table) {
	for i, f := range list {
		if i > 0 {
			t.add()
		}
		name := quote(f.Name)
		if f.Relay {
			name += ", for rules that its leader lacks"
		}
		standbys := strconv.Itoa(f.Standbys)
		if f.Standbys >= election.MaxStandbys {
			standbys += " or more"
		}
		t.add("follower", name+" (election "+quote(f.Election)+")")
		t.add("leader", f.leaderText())
		t.add("lag", f.lagText())
		t.add("standbys", standbys)
		t.add("last report", f.reportText())
		for _, text := range f.Errors {
			t.addLines("error", text) // An error keeps its lines, so that its SQL can be copied.
		}
	}
	return t
}

func (f listedFollower) leaderText() string {
	switch {
	case f.Leader == nil:
		return "none"
	case f.Reporter == nil || f.Reporter.ID != f.Leader.ID:
		return f.Leader.String() + ", which has yet to report"
	}
	return f.Leader.String()
}

func (f listedFollower) lagText() string {
	switch {
	case f.Lag == nil:
		return "unknown: nothing shows when following was last complete"
	case f.LagAtLeast:
		return "at least " + f.Lag.String() + ": following is not known to have been complete"
	}
	return f.Lag.String()
}

func (f listedFollower) reportText() string {
	switch {
	case f.Reporter == nil:
		return "none"
	case f.ReportAge == nil:
		return "by " + f.Reporter.String()
	}
	return f.ReportAge.String() + " ago, by " + f.Reporter.String()
}

func (m followerMember) String() string {
	name := "unnamed"
	if m.Instance != "" {
		name = quote(m.Instance)
	}
	return name + " (" + quote(m.ID) + ")"
}
