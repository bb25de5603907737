package follow_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// A trap blocks the calls that are given the key "hang", until it is released.
type trap struct {
	caught   atomic.Int32
	released context.Context
	release  context.CancelFunc
}

func newTrap(t *testing.T) *trap {
	tr := new(trap)
	tr.released, tr.release = context.WithCancel(t.Context())
	return tr
}

func (tr *trap) pass(key string) string {
	if key == "hang" {
		tr.caught.Add(1)
		<-tr.released.Done()
	}
	return key
}

func (tr *trap) rule(c *cache.Cache[string, string]) follow.Rule {
	return follow.KeysFunc(c, "t", func(row follow.Row) ([]string, error) {
		return []string{tr.pass(row.Text("a"))}, nil
	})
}

// rowOf returns a row whose columns are a, b and so on.
func rowOf(values ...string) *source.Row {
	row := &source.Row{Lacks: func(column string) error { return fmt.Errorf("no %s", column) }}
	for i, v := range values {
		row.Columns = append(row.Columns, string(rune('a'+i)))
		row.Values = append(row.Values, source.Value{Text: v, Known: true})
	}
	return row
}

func says(f *follow.Follower, text string) bool {
	return strings.Contains(fmt.Sprint(f.Status().Err), text)
}

func TestHungRuleClearsItsCacheAndRecovers(t *testing.T) {
	for _, hanging := range []string{"rule", "KeyFunc"} {
		synctest.Test(t, func(t *testing.T) {
			tr, s := newTrap(t), newScript()
			c := newCache(t, nil, cache.Options[string, string]{MaxLag: time.Hour, KeyFunc: tr.pass})
			rule := follow.Keys(c, "t", "a")
			if hanging == "rule" {
				rule = tr.rule(c)
			}
			f := start(t, s, shop, rule)
			Must(t, c.Set(t.Context(), "bystander", ""))
			began := time.Now()
			for range 100 {
				s.insert(t, "hang")
			}
			Equal(t, "the time for 100 transactions", time.Since(began), 3*time.Second)
			Equal(t, "left after the hang", has(t, c, "bystander"), false)
			s.round(t, source.TableState{})
			Equal(t, "Status says why", says(f, "has not returned within 3s"), true)

			time.Sleep(6 * time.Second) // The first call never returns.
			s.round(t, source.TableState{})
			Equal(t, "a lone instance leads", f.Status().Leader, true)
			Must(t, c.SetMany(t.Context(), map[string]string{"k": "", "bystander": ""}))
			s.insert(t, "k")
			Equal(t, "left after recovery", [2]bool{has(t, c, "k"), has(t, c, "bystander")}, [2]bool{false, true})
		})
	}
}

func TestAbandonedCallsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, s := newTrap(t), newScript()
		c := newCache(t, nil, cache.Options[string, string]{MaxLag: time.Hour})
		start(t, s, shop, tr.rule(c))
		for range 2 * follow.MaxAbandoned {
			s.insert(t, "hang")
			time.Sleep(follow.LongestBackoff)
		}
		Equal(t, "calls left running", tr.caught.Load(), follow.MaxAbandoned)

		tr.release()
		synctest.Wait()
		Must(t, c.Set(t.Context(), "bystander", ""))
		s.insert(t, "k")
		Equal(t, "left once they have returned", has(t, c, "bystander"), true)
	})
}

func TestCloseNeitherWaitsForAHungRuleNorClears(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, s := newTrap(t), newScript()
		c := newCache(t, nil, cache.Options[string, string]{MaxLag: time.Hour})
		f := start(t, s, shop, tr.rule(c))
		Must(t, c.Set(t.Context(), "bystander", ""))
		var delivery error
		s.deliver <- func(sink source.Sink) {
			changes := sink.Begin()
			changes.Row(0, nil, rowOf("hang"))
			delivery = sink.Deliver(changes)
		}
		synctest.Wait()
		began := time.Now()
		closed := Go(f.Close)
		Receive(t, s.finished)
		Must(t, Receive(t, closed))
		Equal(t, "the time to close", time.Since(began), 0)
		Equal(t, "what the source is told", delivery, follow.ErrClosed)
		Equal(t, "left", has(t, c, "bystander"), true)
	})
}

// A lateBarrier is a source whose barriers are reached just as their context ends.
type lateBarrier struct {
	*script
	source.Term
	confirmed atomic.Bool
}

func (l *lateBarrier) Open(source.Plan) (source.Database, error) { return l, nil }
func (l *lateBarrier) Confirm(string)                            { l.confirmed.Store(true) }

func (l *lateBarrier) Lead(ctx context.Context, sink source.Sink) (_ source.Term, err error) {
	l.Term, err = l.script.Lead(ctx, sink)
	return l, err
}

func (l *lateBarrier) Barrier(ctx context.Context) (source.Snapshot, error) {
	l.asked <- struct{}{}
	<-ctx.Done()
	return source.Snapshot{Position: "here", Tables: []source.TableState{{}}}, nil
}

// That barrier may be past a row whose call Close has cut short.
func TestBarrierThatIsReachedAfterCloseIsNotConfirmed(t *testing.T) {
	source := &lateBarrier{script: newScript()}
	f, err := follow.Start(source, shop, follow.All(newCache(t, nil, cache.Options[int, string]{}), "t"))
	Must(t, err)
	Receive(t, source.asked)
	Must(t, f.Close())
	Equal(t, "confirmed", source.confirmed.Load(), false)
}

// answer ends each round of s with a table that has not changed, until stop is called.
func (s *script) answer(t *testing.T) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	stopped := Go(func() error {
		for {
			select {
			case s.answers <- source.TableState{}:
			case <-ctx.Done():
				return nil
			}
		}
	})
	return func() {
		cancel()
		Must(t, Receive(t, stopped))
	}
}

func syncs(t *testing.T, f *follow.Follower) {
	t.Helper()
	Must(t, Receive(t, Go(func() error { return f.Sync(t.Context()) })))
}

// A team is instances on one Redis, whose database lets one of them lead at a time.
type team struct {
	t      *testing.T
	redis  *Redis
	trap   *trap
	maxLag time.Duration
	taken  atomic.Bool
}

func newTeam(t *testing.T, maxLag time.Duration) *team {
	return &team{t: t, redis: Real(t), trap: newTrap(t), maxLag: maxLag}
}

// A member is one instance of a team.
type member struct {
	*follow.Follower
	*script
	team *team
	log  *LogBuffer
}

func (tm *team) join() *member {
	m := &member{script: newScript(), team: tm, log: new(LogBuffer)}
	client, err := cache.NewClient(tm.redis.Client(tm.t), cache.ClientOptions{Timeout: 20 * time.Second, Logger: m.log.Logger()})
	Must(tm.t, err)
	c := newCache(tm.t, client, cache.Options[string, string]{MaxLag: tm.maxLag})
	m.Follower, err = follow.Start(m, shop, tm.trap.rule(c))
	Must(tm.t, err)
	tm.t.Cleanup(func() { _ = m.Close() })
	return m
}

func (m *member) Open(source.Plan) (source.Database, error) { return m, nil }

func (m *member) Lead(_ context.Context, sink source.Sink) (source.Term, error) {
	if m.team.taken.Swap(true) {
		return nil, source.ErrTaken
	}
	return exclusiveTerm{scriptedTerm{m.script, sink}, m.team}, nil
}

type exclusiveTerm struct {
	scriptedTerm
	team *team
}

func (t exclusiveTerm) Resign(context.Context) { t.team.taken.Store(false) }

const gaveWay = "lets another lead"

// awaitVisits returns once the board has had some more posts from each of two instances.
func awaitVisits(t *testing.T, r *Redis) {
	admin, board := r.Servers[0].Admin, boardOf(t, r)
	for range 3 {
		for _, field := range []string{"holder", "standbys"} {
			last := admin.HGet(t.Context(), board, field).Val()
			Eventually(t, "another post", func() bool { return admin.HGet(t.Context(), board, field).Val() != last })
		}
	}
}

func TestLeaderWhoseRuleHangsGivesWayOncePastTheRow(t *testing.T) {
	follow.SetLimits(t, 100*time.Millisecond, time.Hour)
	tm := newTeam(t, time.Second)
	a := tm.join()
	a.round(t, source.TableState{})
	b := tm.join()
	b.answer(t)
	a.insert(t, "hang")
	a.round(t, source.TableState{}) // It began before the row.
	awaitVisits(t, tm.redis)
	Equal(t, "it has given way before a round has covered the row", a.log.Count(gaveWay), 0)

	a.answer(t)
	Eventually(t, "the other leads", func() bool { return b.Status().Leader && !a.Status().Leader })
	syncs(t, a.Follower)
	Equal(t, "Status says why", says(a.Follower, "has not returned"), true)
}

func TestLeaderWhoseRoundsStopGivesWayUnlessItHasABacklog(t *testing.T) {
	const stallLimit = time.Second
	follow.SetLimits(t, time.Hour, stallLimit)
	tm := newTeam(t, time.Second)
	a := tm.join()
	a.round(t, source.TableState{})
	a.deliver <- func(sink source.Sink) { // No barrier is reached meanwhile.
		changes := sink.Begin()
		for began := time.Now(); time.Since(began) < 2*stallLimit; time.Sleep(time.Millisecond) {
			changes.Row(0, nil, rowOf("k"))
		}
	}
	b := tm.join()
	b.answer(t)
	Receive(t, a.finished)
	Equal(t, "it has given way during the backlog", a.log.Count(gaveWay), 0)
	syncs(t, b.Follower)
	Equal(t, "it has given way after it", a.log.Count("its rounds have stopped") > 0, true)
}

// The database may be decoding one large transaction, which each leader must begin again.
func TestSuccessorOfAStalledLeaderGetsLonger(t *testing.T) {
	follow.SetLimits(t, time.Hour, time.Millisecond)
	tm := newTeam(t, time.Hour)
	r, a := tm.redis, tm.join()
	a.round(t, source.TableState{})
	anHourAgo := time.Now().Add(-time.Hour).UnixMicro()
	Must(t, a.Close())
	Must(t, r.Client(t).HSet(t.Context(), boardOf(t, r), "at", anHourAgo).Err())

	b := tm.join()
	Receive(t, b.asked)
	tm.join()
	awaitVisits(t, r)
	Equal(t, "it has given way", b.log.Count(gaveWay), 0)
}

func boardOf(t *testing.T, r *Redis) string {
	return r.Servers[0].Admin.Keys(t.Context(), "corral:{:follow:*}").Val()[0]
}

type blockedWriter struct{ until context.Context }

func (w blockedWriter) Write(p []byte) (int, error) {
	<-w.until.Done()
	return len(p), nil
}

func TestBlockedLoggerStopsNoRound(t *testing.T) {
	t.Parallel()
	logger := slog.New(slog.NewTextHandler(blockedWriter{t.Context()}, nil))
	client, err := cache.NewClient(Real(t).Client(t), cache.ClientOptions{Timeout: 20 * time.Second, Logger: logger})
	Must(t, err)
	s := newScript()
	f := start(t, s, shop, follow.All(newCache(t, client, cache.Options[int, string]{}), "t"))
	s.answer(t)
	syncs(t, f)
}
