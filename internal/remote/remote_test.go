package remote_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/faultnet"
	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/mono"
	. "github.com/corral/corral/internal/redistest"
	"github.com/corral/corral/internal/remote"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

func TestMain(m *testing.M) { Main(m) }

var key = store.NamespaceOf("p", "c").Key("k")

// An instance is an L2, and a Local that notes what befalls key.
type instance struct {
	remote.L2
	t      *testing.T
	view   remote.View
	net    *faultnet.Net
	events Log
}

func (in *instance) note(event string, ids []hint.ID) {
	if slices.Contains(ids, key.ID) {
		fmt.Fprintln(&in.events, event)
	}
}

func (in *instance) Drop(ids []hint.ID, _ int64) { in.note("dropped", ids) }
func (in *instance) Wake(ids []hint.ID)          { in.note("woken", ids) }
func (in *instance) DropAll()                    { fmt.Fprintln(&in.events, "emptied") }
func (in *instance) WakeAll()                    { fmt.Fprintln(&in.events, "subscribed") }

func (in *instance) await(event string) {
	in.t.Helper()
	Eventually(in.t, event, func() bool { return in.events.Count(event) > 0 })
}

func open(t *testing.T, conn remote.Conn) *instance {
	in := &instance{t: t, view: remote.View{MaxLag: time.Hour}}
	ignore := func(error) {}
	in.L2 = conn.Open(remote.Config{Name: "c", View: &in.view, Local: in, LockLease: time.Hour, LoadTimeout: time.Hour, TTL: time.Hour, Tagging: remote.Tagging{Tagged: true}, OnError: ignore, OnBadEntry: ignore})
	return in
}

func start(t *testing.T, r *Redis) *instance {
	rdb, net := r.FaultyClient(t)
	subscribe := net.HoldRequest(func(args []string) bool { return args[0] == "subscribe" })
	group := tasks.New()
	conn, err := remote.Connect(rdb, remote.Options{Prefix: "p", Timeout: 20 * time.Second, Logger: new(Log).Logger(), Tasks: group})
	Must(t, err)
	in := open(t, conn)
	in.net = net
	t.Cleanup(func() {
		group.Stop(nil)
		group.Wait()
		in.Close()
		conn.Close()
	})
	subscribe.Release()
	in.await("subscribed")
	Must(t, in.CatchUp(mono.Now()))
	return in
}

func two(t *testing.T) (a, b *instance) {
	t.Parallel()
	r := Start(t)
	return start(t, r), start(t, r)
}

func attempt() *remote.Attempt { return &remote.Attempt{Key: key} }

func (in *instance) fetch(a *remote.Attempt, mode store.Mode, want remote.Verdict) (*remote.Fetch, remote.Entry) {
	in.t.Helper()
	f := new(remote.Fetch)
	f.Reset(mode, 0, mono.Now())
	f.Add(a)
	in.Send(f, false)
	in.Receive(f, true)
	verdict, e := in.Judge(f, a, false)
	Equal(in.t, "verdict", verdict, want)
	return f, e
}

func (in *instance) claim() *remote.Attempt {
	in.t.Helper()
	a := attempt()
	in.fetch(a, store.Load, remote.Granted)
	return a
}

// finish ends a's load, and reports whether its grant still stood.
func (in *instance) finish(a *remote.Attempt, outcome store.Outcome) bool {
	in.t.Helper()
	results := []remote.Result{{Attempt: a, Outcome: outcome, Draft: append(store.Draft(1, store.Notes{}, 0), "value"...), Tags: []hint.ID{7}, TTL: time.Hour}}
	Must(in.t, in.Finish(remote.Load{After: in.Position(), Began: mono.Now(), Ended: mono.Now(), Results: results}))
	return !results[0].Refused
}

func (in *instance) write(do func(*remote.Write)) error {
	w := new(remote.Write)
	do(w)
	return in.EndWrite(in.t.Context(), w)
}

func (in *instance) delete() error {
	return in.write(func(w *remote.Write) { in.Delete(w, []store.Key{key}) })
}

func TestOneLoadsAndTheOtherIsWoken(t *testing.T) {
	a, b := two(t)
	b.fetch(attempt(), store.Peek, remote.Missing)
	loading, waiting := a.claim(), attempt()
	b.fetch(waiting, store.Load, remote.Held)
	Equal(t, "stored", a.finish(loading, store.Stored), true)
	b.await("woken")
	f, e := b.fetch(waiting, store.Load, remote.Found)
	Equal(t, "the entry", fmt.Sprintf("%s %v %t %t", e.Value, e.Tags, e.Stale, waiting.Waited()), "value [7] false true")

	verdict, _ := b.Judge(f, waiting, true)
	Equal(t, "overtaken by a write", verdict, remote.Again)
	Equal(t, "of no use", waiting.Reject(f), remote.Again)
	b.fetch(waiting, store.Load, remote.Granted)
}

func TestEachWriteRemovesTheEntry(t *testing.T) {
	a, b := two(t)
	for _, write := range []func(*remote.Write){
		func(w *remote.Write) { b.Delete(w, []store.Key{key}) },
		func(w *remote.Write) { b.DeleteTags(w, []hint.ID{7}) },
		b.Clear,
	} {
		set := remote.Result{Attempt: attempt(), Outcome: store.Stored, Draft: store.Draft(1, store.Notes{}, 0), Tags: []hint.ID{7}, TTL: time.Hour}
		Must(t, a.write(func(w *remote.Write) {
			after := a.Seize(w, []*remote.Attempt{set.Attempt})
			a.Replace(w, remote.Load{After: after, Began: mono.Now(), Ended: mono.Now(), Results: []remote.Result{set}})
		}))
		a.fetch(attempt(), store.Peek, remote.Found)
		Must(t, b.write(write))
		a.fetch(attempt(), store.Peek, remote.Missing)
	}
}

func TestARevokedLoadIsHandedToItsWaiter(t *testing.T) {
	a, b := two(t)
	revoked, waiting := a.claim(), attempt()
	began := mono.Now()
	b.fetch(waiting, store.Load, remote.Held)
	written := mono.Now()
	Must(t, a.delete())
	a.claim()
	b.fetch(waiting, store.Load, remote.Held)
	Equal(t, "stored", a.finish(revoked, store.Stored), false)
	b.await("woken")
	b.fetch(attempt(), store.Load, remote.Held)
	_, e := b.fetch(waiting, store.Load, remote.Found)
	Equal(t, "the value", string(e.Value), "value")
	Equal(t, "right for reads from before the write alone", began <= e.Before && e.Before <= written, true)
}

func TestAWaiterOfLoadsThatLeaveNothingIsContested(t *testing.T) {
	a, b := two(t)
	waiting := attempt()
	for _, want := range []remote.Verdict{remote.Held, remote.Held, remote.Contested} {
		loading := a.claim()
		b.fetch(waiting, store.Load, want)
		a.finish(loading, store.Uncacheable)
	}
}

func TestFailuresAreCountedAcrossTheFleet(t *testing.T) {
	t.Parallel()
	r := Start(t)
	a, b, admin, waiting := start(t, r), start(t, r), r.Client(t), attempt()
	for _, backoff := range []int64{250, 500} {
		loading := a.claim()
		b.fetch(waiting, store.Load, remote.Held)
		before := admin.Time(t.Context()).Val().UnixMilli()
		a.finish(loading, store.Failed)
		var notBefore int64
		_, err := fmt.Sscan(strings.Fields(admin.Get(t.Context(), "p:{c:k}:lock").Val())[2], &notBefore)
		Must(t, err)
		failed := notBefore - backoff
		Equal(t, "refreshes pause for the backoff", before <= failed && failed <= admin.Time(t.Context()).Val().UnixMilli(), true)
	}
	b.fetch(waiting, store.Load, remote.Failing)
	Equal(t, "the longest backoff", remote.Backoff(1000), 8*time.Second)
}

func TestL2IsSkippedUntilAFailedWriteIsDelivered(t *testing.T) {
	a, b := two(t)
	a.finish(a.claim(), store.Stored)
	a.net.Reset(faultnet.All)
	Equal(t, "the write fails", a.delete() != nil, true)
	Equal(t, "dropped here, and pending", [2]int{a.events.Count("dropped"), a.Stats().Pending}, [2]int{1, 1})
	skipped := attempt()
	a.fetch(skipped, store.Load, remote.Skipped)
	Equal(t, "why", fmt.Sprint(skipped.Err), "an earlier write has yet to reach Redis")

	a.net.Heal()
	b.await("dropped")
	b.fetch(attempt(), store.Peek, remote.Missing)
	Eventually(t, "nothing is pending", func() bool { return a.Stats().Pending == 0 })
}

func TestNoneHoldsNothingAndStillWrites(t *testing.T) {
	in, a := open(t, remote.None()), attempt()
	in.fetch(a, store.Load, remote.Skipped)
	Equal(t, "no error, and kept", a.Err == nil && in.finish(a, store.Stored), true)
	Must(t, in.delete())
	Must(t, in.write(in.Clear))
	Must(t, in.write(func(w *remote.Write) { in.DeleteTags(w, []hint.ID{7}) }))
	Equal(t, "events", in.events.String(), "dropped\nemptied\n")
	Equal(t, "the tag is marked", in.view.Marks.DeletedSince(0, []hint.ID{7}), true)
	Equal(t, "always current", in.view.Current(in.view.AsOf(), mono.Now().Add(mono.Longest)), true)
}

func TestTheFreshnessRule(t *testing.T) {
	const now = 100
	for _, c := range []struct {
		strict      bool
		since, asOf mono.Time
		want        bool
	}{{false, 0, 91, true}, {false, 0, 90, false}, {false, 91, 0, true}, {true, 91, 0, false}, {true, 0, 91, true}} {
		view := remote.View{MaxLag: 10, Strict: c.strict}
		Equal(t, fmt.Sprint(c), view.Fresh(c.since, c.asOf, now), c.want)
	}
}
