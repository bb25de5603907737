package l2_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestMain(m *testing.M) { Main(m) }

var (
	key  = store.NamespaceOf("p", "c").Key("k")
	tags = []keyid.ID{keyid.Of("t")}
)

// An instance is an L2, and a Local that records what happens to key.
type instance struct {
	l2.L2
	t      *testing.T
	view   l2.View
	net    *faultnet.Net
	events LogBuffer
}

func (in *instance) note(event string, ids []keyid.ID) {
	if slices.Contains(ids, key.ID) {
		fmt.Fprintln(&in.events, event)
	}
}

func (in *instance) Drop(ids []keyid.ID, _ int64) { in.note("dropped", ids) }
func (in *instance) Wake(ids []keyid.ID)          { in.note("woken", ids) }
func (in *instance) DropAll()                     { fmt.Fprintln(&in.events, "emptied") }
func (in *instance) WakeAll()                     { fmt.Fprintln(&in.events, "subscribed") }

func (in *instance) await(event string) {
	in.t.Helper()
	Eventually(in.t, event, func() bool { return in.events.Count(event) > 0 })
}

func open(t *testing.T, conn l2.Conn) *instance {
	in := &instance{t: t, view: l2.View{MaxLag: time.Hour}}
	ignore := func(error) {}
	in.L2 = conn.Open(l2.Config{
		Name: "c", View: &in.view, Local: in, Tagging: l2.Tagging{Tagged: true},
		LockLease: time.Hour, LoadTimeout: time.Hour, TTL: time.Hour, OnError: ignore, OnBadEntry: ignore,
	})
	return in
}

// connect returns an instance without waiting for its subscription.
func connect(t *testing.T, rdb redis.UniversalClient) *instance {
	group := syncx.NewGroup()
	conn, err := l2.Connect(rdb, l2.Options{Prefix: "p", Timeout: 20 * time.Second, Logger: new(LogBuffer).Logger(), Tasks: group})
	Must(t, err)
	in := open(t, conn)
	t.Cleanup(func() {
		group.Stop(nil)
		group.Wait()
		in.Close()
		conn.Close()
	})
	return in
}

func start(t *testing.T, r *Redis) *instance {
	rdb, net := r.FaultyClient(t)
	subscribe := net.HoldRequest(func(args []string) bool { return args[0] == "subscribe" })
	in := connect(t, rdb)
	in.net = net
	subscribe.Release()
	in.await("subscribed")
	Must(t, in.CatchUp(monotime.Now()))
	return in
}

func two(t *testing.T) (a, b *instance) {
	t.Parallel()
	r := Start(t)
	return start(t, r), start(t, r)
}

func attempt() *l2.Attempt { return &l2.Attempt{Key: key} }

func (in *instance) fetch(a *l2.Attempt, mode store.Mode, want l2.FetchResult) (*l2.Fetch, l2.Entry) {
	in.t.Helper()
	f := new(l2.Fetch)
	f.Reset(mode, 0, monotime.Now())
	f.Add(a)
	in.Send(f, false)
	in.Receive(f, true)
	result, e := in.Classify(f, a, false)
	Equal(in.t, "result", result, want)
	return f, e
}

func (in *instance) acquire() *l2.Attempt {
	in.t.Helper()
	a := attempt()
	in.fetch(a, store.AcquireLock, l2.Acquired)
	return a
}

// resultOf returns a result with the bytes "value" and the tag "t".
func resultOf(a *l2.Attempt, outcome store.Outcome) l2.Result {
	encoded := append(store.NewEntryBuffer(1, store.Flags{}, 0), "value"...)
	return l2.Result{Attempt: a, Outcome: outcome, Encoded: encoded, Tags: tags, TTL: time.Hour}
}

// finish ends a's load, and reports whether it still held the lock.
func (in *instance) finish(a *l2.Attempt, outcome store.Outcome) bool {
	in.t.Helper()
	results := []l2.Result{resultOf(a, outcome)}
	Must(in.t, in.Finish(l2.Load{After: in.Position(), Began: monotime.Now(), Ended: monotime.Now(), Results: results}))
	return !results[0].Refused
}

func (in *instance) write(do func(*l2.Write)) error {
	w := new(l2.Write)
	do(w)
	return in.EndWrite(in.t.Context(), w)
}

func (in *instance) remove(r l2.Removal) error {
	return in.write(func(w *l2.Write) { r.ApplyTo(in.L2, w) })
}

func (in *instance) delete() error { return in.remove(l2.Removal{Keys: []store.Key{key}}) }

func TestOneLoadsAndTheOtherIsWoken(t *testing.T) {
	a, b := two(t)
	b.fetch(attempt(), store.ReadOnly, l2.Missing)
	loading, waiting := a.acquire(), attempt()
	b.fetch(waiting, store.AcquireLock, l2.Held)
	Equal(t, "stored", a.finish(loading, store.Stored), true)
	b.await("woken")
	f, e := b.fetch(waiting, store.AcquireLock, l2.Found)
	Equal(t, "the entry", fmt.Sprintf("%s %v %t %t", e.Value, e.Tags, e.Stale, waiting.Waited()), fmt.Sprintf("value %v false true", tags))

	result, _ := b.Classify(f, waiting, true)
	Equal(t, "invalidated by a write", result, l2.Refetch)
	Equal(t, "unusable", waiting.Reject(f), l2.Refetch)
	b.fetch(waiting, store.AcquireLock, l2.Acquired)
}

func TestEachWriteRemovesTheEntry(t *testing.T) {
	a, b := two(t)
	for _, removal := range []l2.Removal{{Keys: []store.Key{key}}, {Tags: []string{"t"}}, {All: true}} {
		set := resultOf(attempt(), store.Stored)
		Must(t, a.write(func(w *l2.Write) {
			after := a.BeginSet(w, []*l2.Attempt{set.Attempt})
			a.CommitSet(w, l2.Load{After: after, Began: monotime.Now(), Ended: monotime.Now(), Results: []l2.Result{set}})
		}))
		a.fetch(attempt(), store.ReadOnly, l2.Found)
		Must(t, b.remove(removal))
		a.fetch(attempt(), store.ReadOnly, l2.Missing)
	}
}

func TestARevokedLoadIsHandedToItsWaiter(t *testing.T) {
	a, b := two(t)
	revoked, waiting := a.acquire(), attempt()
	began := monotime.Now()
	b.fetch(waiting, store.AcquireLock, l2.Held)
	written := monotime.Now()
	Must(t, a.delete())
	a.acquire()
	b.fetch(waiting, store.AcquireLock, l2.Held)
	Equal(t, "stored", a.finish(revoked, store.Stored), false)
	b.await("woken")
	b.fetch(attempt(), store.AcquireLock, l2.Held)
	_, e := b.fetch(waiting, store.AcquireLock, l2.Found)
	Equal(t, "the value", string(e.Value), "value")
	Equal(t, "right for reads from before the write alone", began <= e.OnlyForReadsBefore && e.OnlyForReadsBefore <= written, true)
}

func TestAWaiterOfLoadsThatLeaveNothingIsContested(t *testing.T) {
	a, b := two(t)
	waiting := attempt()
	for _, want := range []l2.FetchResult{l2.Held, l2.Held, l2.Contested} {
		loading := a.acquire()
		b.fetch(waiting, store.AcquireLock, want)
		a.finish(loading, store.Uncacheable)
	}
}

func TestFailuresAreCountedAcrossTheFleet(t *testing.T) {
	t.Parallel()
	r := Start(t)
	a := start(t, r)
	b := start(t, r)
	admin := r.Client(t)
	waiting := attempt()
	for _, backoff := range []int64{250, 500} {
		loading := a.acquire()
		b.fetch(waiting, store.AcquireLock, l2.Held)
		before := admin.Time(t.Context()).Val().UnixMilli()
		a.finish(loading, store.Failed)
		var notBefore int64
		_, err := fmt.Sscan(strings.Fields(admin.Get(t.Context(), "p:{c:k}:lock").Val())[2], &notBefore)
		Must(t, err)
		failed := notBefore - backoff
		Equal(t, "refreshes pause for the backoff", before <= failed && failed <= admin.Time(t.Context()).Val().UnixMilli(), true)
	}
	b.fetch(waiting, store.AcquireLock, l2.Failing)
	Equal(t, "the longest backoff", l2.Backoff(1000), 8*time.Second)
}

func TestL2IsSkippedUntilAFailedWriteIsDelivered(t *testing.T) {
	a, b := two(t)
	a.finish(a.acquire(), store.Stored)
	a.net.Reset(faultnet.All)
	Equal(t, "the write fails", a.delete() != nil, true)
	Equal(t, "dropped here, and pending", [2]int{a.events.Count("dropped"), a.Stats().Pending}, [2]int{1, 1})
	skipped := attempt()
	a.fetch(skipped, store.AcquireLock, l2.Skipped)
	Equal(t, "why", fmt.Sprint(skipped.Err), "an earlier write has yet to reach Redis")

	a.net.Heal()
	b.await("dropped")
	b.fetch(attempt(), store.ReadOnly, l2.Missing)
	Eventually(t, "nothing is pending", func() bool { return a.Stats().Pending == 0 })
}

func TestAFollowedCacheNoticesARollbackWithoutItsSubscription(t *testing.T) {
	t.Parallel()
	r := Real(t)
	rdb, net := r.FaultyClient(t)
	subscribe := net.HoldRequest(func(args []string) bool { return args[0] == "subscribe" })
	in := connect(t, rdb)
	Receive(t, subscribe.Reached())
	defer subscribe.Release()
	in.view.Follower.Add(&invalidation.FollowerRules{Rules: []string{"rule"}, MaxLag: monotime.Longest})

	in.finish(in.acquire(), store.Stored)
	Must(t, r.Servers[0].Admin.Save(t.Context()).Err())
	Must(t, in.delete())
	Must(t, in.CatchUp(monotime.Now()))
	Must(t, r.Servers[0].Restart())
	in.fetch(attempt(), store.ReadOnly, l2.Missing)
}

func TestNoRedisHoldsNothingAndStillWrites(t *testing.T) {
	in, a := open(t, l2.NoRedis()), attempt()
	in.fetch(a, store.AcquireLock, l2.Skipped)
	Equal(t, "no error, and kept", a.Err == nil && in.finish(a, store.Stored), true)
	Must(t, in.delete())
	Must(t, in.remove(l2.Removal{All: true}))
	Must(t, in.remove(l2.Removal{Tags: []string{"t"}}))
	Equal(t, "events", in.events.String(), "dropped\nemptied\n")
	Equal(t, "the tag has a tombstone", in.view.Tombstones.DeletedSince(0, tags), true)
	Equal(t, "always current", in.view.Current(in.view.Watermark(), monotime.Now().Add(monotime.Longest)), true)
}

func TestTheFreshnessRule(t *testing.T) {
	const now = 100
	for _, c := range []struct {
		strict               bool
		loadBegan, watermark monotime.Time
		want                 bool
	}{{false, 0, 91, true}, {false, 0, 90, false}, {false, 91, 0, true}, {true, 91, 0, false}, {true, 0, 91, true}} {
		view := l2.View{MaxLag: 10, Strict: c.strict}
		Equal(t, fmt.Sprint(c), view.Fresh(c.loadBegan, c.watermark, now), c.want)
	}
}
