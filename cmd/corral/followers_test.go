package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/internal/board"
	"github.com/corral/corral/internal/feed"
	. "github.com/corral/corral/internal/redistest"
)

// A fakeDatabase is a follow.Source of one table, whose condition a test sets.
type fakeDatabase struct {
	broken   atomic.Bool // its table cannot be followed
	stuck    atomic.Bool // barriers do not return
	blocked  chan struct{}
	inserted chan struct{}
}

func newFakeDatabase() *fakeDatabase {
	return &fakeDatabase{blocked: make(chan struct{}, 1), inserted: make(chan struct{})}
}

func (d *fakeDatabase) Open(feed.Plan) (feed.Database, error) { return d, nil }
func (*fakeDatabase) Place() (name, server string)            { return "", "" }
func (*fakeDatabase) Probe(context.Context) error             { return nil }

func (d *fakeDatabase) Lead(_ context.Context, sink feed.Sink) (feed.Term, error) {
	return fakeTerm{d, sink}, nil
}

type fakeTerm struct {
	*fakeDatabase
	sink feed.Sink
}

func (fakeTerm) Continues(string) bool                          { return false }
func (fakeTerm) Writers(context.Context, int) ([]string, error) { return nil, nil }
func (fakeTerm) Confirm(string)                                 {}
func (fakeTerm) Resign(context.Context)                         {}
func (fakeTerm) Close(context.Context)                          {}

func (t fakeTerm) Stream(ctx context.Context) error {
	for {
		select {
		case <-t.inserted:
			changes := t.sink.Begin()
			changes.Row(0, nil, &feed.Row{Lacks: func(column string) error { return errors.New("no column " + column) }})
			_ = t.sink.Deliver(changes)
		case <-ctx.Done():
			return nil
		}
	}
}

func (t fakeTerm) Barrier(ctx context.Context) (feed.Point, error) {
	if t.stuck.Load() {
		select {
		case t.blocked <- struct{}{}:
		default:
		}
		<-ctx.Done()
		return feed.Point{}, ctx.Err()
	}
	table := feed.TableState{KeyErrs: make([]error, 1)}
	if t.broken.Load() {
		table.Err = feed.Wrong("CREATE PUBLICATION shop;\nALTER PUBLICATION shop ADD TABLE users;", "users is not published")
	}
	return feed.Point{Position: "here", Tables: []feed.TableState{table}}, nil
}

// follow starts an instance with two rules on one table.
func (s *site) follow(name string, db *fakeDatabase) *follow.Follower {
	c := s.open("users")
	f, err := follow.Start(db, follow.Options{Name: name},
		follow.Keys(c, "users", "id"),
		follow.Tags(c, "users", func(follow.Row) []string { return nil }))
	Must(s, err)
	s.Cleanup(func() { _ = f.Close() })
	return f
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

// awaitFollower returns the only follower once it meets a condition.
func (s *site) awaitFollower(what string, condition func(shownFollower) bool) (f shownFollower) {
	s.Helper()
	Eventually(s, what, func() bool {
		all := s.followers()
		if len(all) != 1 {
			return false
		}
		f = all[0]
		return condition(f)
	})
	return f
}

// expectLagSince fails unless the lag covers all the time since t, and is more than a lower bound.
func (s *site) expectLagSince(t time.Time) {
	s.Helper()
	least := time.Since(t).Seconds()
	f := s.followers()[0]
	if f.Lag == nil || f.LowerBound || *f.Lag < least {
		s.Fatalf("want a lag of %v s or more, got %s", least, s.run("followers").stdout)
	}
}

func inStep(f shownFollower) bool { return f.Leader != nil && f.Lag != nil && len(f.Errors) == 0 }

func hasErrors(f shownFollower) bool { return len(f.Errors) > 0 }

func thisProcess(t testing.TB) string {
	host, err := os.Hostname()
	Must(t, err)
	return fmt.Sprint(host, ":", os.Getpid())
}

func checkFollowers(s *site, proxy bool) {
	if proxy {
		s.run("followers").expect(1, "takes SCAN")
		return
	}
	Equal(s, "at first", s.run("followers", "-json").expect(0, "no follower was found").stdout, "[]\n")
	want := []string{"a", "b", "c", "d", "orders", "shop"}
	for _, name := range want {
		s.follow(name, newFakeDatabase())
	}
	Eventually(s, "every follower is listed with its leader", func() bool {
		return slices.EqualFunc(s.followers(), want, func(f shownFollower, name string) bool {
			return f.Name == name && inStep(f) && f.Leader.Instance == thisProcess(s)
		})
	})
}

func TestFollowersShowsLeaderStandbysAndARulesFailure(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	db := newFakeDatabase()
	for range 3 {
		s.follow("shop", db)
	}
	s.awaitFollower("it has a leader and two standbys", func(f shownFollower) bool { return inStep(f) && f.Standbys == 2 })
	s.run("followers").expect(0, "follower     shop (board shop:", thisProcess(t)).lacks("error")

	db.inserted <- struct{}{}
	f := s.awaitFollower("the rule's failure shows", hasErrors)
	Equal(t, "the error "+f.Errors[0]+" names the cause", strings.Contains(f.Errors[0], "no column id"), true)
}

func TestLagGrowsWhileLeadersOnlyReportErrors(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	db := newFakeDatabase()
	first := s.follow("shop", db)
	s.awaitFollower("it is in step", inStep)

	db.broken.Store(true)
	before := s.awaitFollower("the error shows", hasErrors)
	brokenAt := time.Now()
	Equal(t, "errors of two rules", len(before.Errors), 1)
	s.run("followers").expect(0, "run: CREATE PUBLICATION shop;\n", "  ALTER PUBLICATION shop ADD TABLE users;\n")
	s.expectLagSince(brokenAt)

	// A new process has never seen following complete, and learns the time from the board.
	Must(t, first.Close())
	s.follow("shop", db)
	s.awaitFollower("the new leader reports", func(f shownFollower) bool { return f.Reporter.ID != before.Reporter.ID })
	s.expectLagSince(brokenAt)

	mendedAt := time.Now()
	db.broken.Store(false)
	s.awaitFollower("the lag falls", func(f shownFollower) bool { return inStep(f) && *f.Lag < time.Since(mendedAt).Seconds() })
}

func TestLagGrowsWhileTheLeaderIsStuckAndOnceItIsGone(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	db := newFakeDatabase()
	leader := s.follow("shop", db)
	s.awaitFollower("it is in step", inStep)

	db.stuck.Store(true)
	Receive(t, db.blocked)
	stuckAt := time.Now()
	key := s.boardKey(s.followers()[0].Board)
	lease := s.rdb.HGet(ctx, key, "holder").Val()
	Eventually(t, "the leader posts again", func() bool { return s.rdb.HGet(ctx, key, "holder").Val() != lease })
	s.expectLagSince(stuckAt)

	Must(t, leader.Close())
	s.run("followers").expect(0, "leader       none", "ago, by "+thisProcess(t))
	s.expectLagSince(stuckAt)
}

func TestLagOfAFollowerThatHasNeverWorked(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	db := newFakeDatabase()
	db.broken.Store(true)
	s.follow("shop", db)
	f := s.awaitFollower("the error shows", hasErrors)
	Equal(t, "the lag is a lower bound", f.Lag != nil && f.LowerBound, true)
	s.run("followers").expect(0, "at least ")
}

func TestRelayIsListedWithItsRulesFailureOnlyWhileItIsInUse(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	start := func(db *fakeDatabase, rule follow.Rule) *follow.Follower {
		f, err := follow.Start(db, follow.Options{Name: "shop"}, rule)
		Must(t, err)
		t.Cleanup(func() { _ = f.Close() })
		Eventually(t, "it leads", func() bool { return f.Status().Leader })
		return f
	}
	failing := func(follow.Row) ([]string, error) { return nil, errors.New("a bug in the rule") }
	old := start(newFakeDatabase(), follow.KeysFunc(s.open("users"), "users", failing))
	db := newFakeDatabase()
	start(db, follow.All(s.open("users"), "users"))
	Eventually(t, "the relay is in step", func() bool {
		all := s.followers()
		return len(all) == 2 && !all[0].Relay && all[1].Relay && inStep(all[1])
	})
	s.run("followers").expect(0, "shop, for rules that its leader lacks (board shop:")

	db.inserted <- struct{}{}
	Eventually(t, "the relayed rule's failure shows", func() bool {
		return strings.Contains(fmt.Sprint(s.followers()), "a bug in the rule")
	})

	Must(t, old.Close())
	Equal(t, "boards that are listed afterwards", len(s.followers()), 1)
}

func (s *site) boardKey(name string) string { return s.prefix + ":{" + board.Topic(name) + "}" }

func TestFollowersReadsOldAndOddBoardsAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, Real(t))
	now := time.Now()
	micros := func(d time.Duration) int64 { return now.Add(d).UnixMicro() }
	const clean = `{"By":"OLD","Started":1,"Rules":{"a":{}}}`
	const failing = `{"By":"OLD","Started":1,"Rules":{"a":{"Text":"red \u001b[31m\nleader\tme","Setup":true}}}`
	for name, fields := range map[string][]any{
		"a_old:1":     {"holder", fmt.Sprint("OLD:", micros(-time.Second)), "standbys", "GONE:5", "report", clean, "at", micros(-time.Hour)},
		"b_failing:1": {"holder", "", "report", failing, "at", micros(0)},
		"c_future:1":  {"holder", fmt.Sprint("OLD:", micros(time.Hour)), "report", clean, "at", micros(time.Hour)},
		"d_\x1b:1+x":  {"holder", "junk", "report", "{}", "at", "junk"},
		"e_data:1":    {"other", "field"},
	} {
		Must(t, s.rdb.HSet(ctx, s.boardKey(name), fields...).Err())
	}
	Must(t, s.rdb.Set(ctx, s.boardKey("f_string:1"), "text", 0).Err())

	// This user can write nothing.
	Must(t, s.rdb.Do(ctx, "ACL", "SETUSER", "reader", "on", ">hunter2", "~*", "+scan", "+eval", "+hmget", "+time").Err())
	s.url = strings.Replace(s.url, "://", "://reader:hunter2@", 1)

	all := s.followers()
	Equal(t, "boards", len(all), 4)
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
	report := &board.Summary{By: "OLD", Instance: "web-1:7", At: now, Complete: now}
	text := followerList{followerOf(board.State{Name: "shop:1", Now: now, Holder: "NEW", Standbys: board.MaxStandbys, Report: report})}.table().String()
	outcome{t: t, stdout: text}.expect(0, "unnamed (NEW), which has yet to report", "by web-1:7 (OLD)", "8 or more")
}
