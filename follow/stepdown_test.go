package follow_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/internal/source"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// A fleet is a set of instances on one Redis, whose database lets one of them lead at a time.
type fleet struct {
	t       *testing.T
	redis   *Redis
	blocker *blocker
	maxLag  time.Duration
	taken   atomic.Bool
}

func newFleet(t *testing.T, maxLag time.Duration) *fleet {
	return &fleet{t: t, redis: Real(t), blocker: newBlocker(t), maxLag: maxLag}
}

// A member is one instance of a fleet.
type member struct {
	*follow.Follower
	*fakeSource
	fleet *fleet
	log   *LogBuffer
}

func (fl *fleet) join() *member {
	m := &member{fakeSource: newFakeSource(), fleet: fl, log: new(LogBuffer)}
	client, err := cache.NewClient(fl.redis.Client(fl.t), cache.ClientOptions{Timeout: 20 * time.Second, Logger: m.log.Logger()})
	Must(fl.t, err)
	c := newCache(fl.t, client, cache.Options[string, string]{MaxLag: fl.maxLag})
	m.Follower, err = follow.Start(m, shop, fl.blocker.rule(c))
	Must(fl.t, err)
	fl.t.Cleanup(func() { _ = m.Close() })
	return m
}

func (m *member) Open(source.Plan) (source.Database, error) { return m, nil }

func (m *member) Lead(_ context.Context, sink source.Sink) (source.Term, error) {
	if m.fleet.taken.Swap(true) {
		return nil, source.ErrTaken
	}
	return exclusiveTerm{fakeTerm{m.fakeSource, sink}, m.fleet}, nil
}

type exclusiveTerm struct {
	fakeTerm
	fleet *fleet
}

func (t exclusiveTerm) Resign(context.Context) { t.fleet.taken.Store(false) }

const steppedDown = "steps down as the leader"

func TestLeaderWhoseRuleHangsStepsDownOncePastTheRow(t *testing.T) {
	follow.SetTimeouts(t, 100*time.Millisecond, time.Hour)
	fl := newFleet(t, time.Second)
	a := fl.join()
	a.finishPass(t, source.TableState{})
	b := fl.join()
	b.finishPasses(t)
	a.insert(t, "hang")
	a.finishPass(t, source.TableState{}) // This pass began before the row.
	awaitHeartbeats(t, fl.redis)
	Equal(t, "it has stepped down before a pass has covered the row", a.log.Count(steppedDown), 0)

	a.finishPasses(t)
	Eventually(t, "the other leads", func() bool { return b.Status().Leader && !a.Status().Leader })
	mustSync(t, a.Follower)
	Equal(t, "Status statusContains why", statusContains(a.Follower, "has not returned"), true)
}

func TestLeaderWhosePassesStopStepsDownUnlessItHasABacklog(t *testing.T) {
	const stallTimeout = time.Second
	follow.SetTimeouts(t, time.Hour, stallTimeout)
	fl := newFleet(t, time.Second)
	a := fl.join()
	a.finishPass(t, source.TableState{})
	a.deliver <- func(sink source.Sink) { // No barrier is reached meanwhile.
		changes := sink.Begin()
		for began := time.Now(); time.Since(began) < 2*stallTimeout; time.Sleep(time.Millisecond) {
			changes.Row(0, nil, exactRow("k"))
		}
	}
	b := fl.join()
	b.finishPasses(t)
	Receive(t, a.delivered)
	Equal(t, "it has stepped down during the backlog", a.log.Count(steppedDown), 0)
	mustSync(t, b.Follower)
	Equal(t, "it has stepped down after it", a.log.Count("its checkpoints have stopped") > 0, true)
}

// The database may be decoding one large transaction, which each leader must begin again.
func TestSuccessorOfAStalledLeaderGetsLonger(t *testing.T) {
	follow.SetTimeouts(t, time.Hour, time.Millisecond)
	fl := newFleet(t, time.Hour)
	r, a := fl.redis, fl.join()
	a.finishPass(t, source.TableState{})
	anHourAgo := time.Now().Add(-time.Hour).UnixMicro()
	Must(t, a.Close())
	Must(t, r.Client(t).HSet(t.Context(), electionKey(t, r), "at", anHourAgo).Err())

	b := fl.join()
	Receive(t, b.atBarrier)
	fl.join()
	awaitHeartbeats(t, r)
	Equal(t, "it has stepped down", b.log.Count(steppedDown), 0)
}
