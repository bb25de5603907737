package cache_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/loader"
)

// These tests cover promise 14: a source that shows a write late leaves no lasting old value. A
// write that comes before its commit stands for a replica that lags.

const (
	replicaLag = 5 * time.Second // This is the default.
	// pastRecheck is longer than the default ReplicaLag with its jitter.
	pastRecheck = 6 * time.Second
)

// removals are the writes that leave the key "k" to be loaded.
var removals = map[string]func(*instance) error{
	"Delete":            writes["Delete"],
	"DeleteTags":        writes["DeleteTags"],
	"Clear":             writes["Clear"],
	"SetFor 0":          func(in *instance) error { return in.SetFor(ctx, "k", 1, 0) },
	"Client.DeleteTags": func(in *instance) error { return in.client.DeleteTags(ctx, "tag of k") },
}

func eachRemoval(t *testing.T, test func(t *testing.T, f *virtualFleet, remove func(*instance))) {
	for name, removal := range removals {
		t.Run(name, func(t *testing.T) {
			eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
				test(t, f, func(in *instance) {
					Must(t, removal(in))
					synctest.Wait()
				})
			})
		})
	}
}

// keepReading calls each of reads ten times a second for d.
func keepReading(d time.Duration, reads ...func()) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		time.Sleep(101 * ms)
		for _, read := range reads {
			read()
		}
	}
}

func TestValueLoadedJustAfterAWriteIsLoadedOnceMore(t *testing.T) {
	eachRemoval(t, func(t *testing.T, f *virtualFleet, remove func(*instance)) {
		opts := tagged(options{RefreshAhead: true, StaleWhileRevalidate: time.Hour})
		a := f.start(opts)
		b := f.startOr(a, opts)
		a.read("k")
		remove(a)
		time.Sleep(time.Second)
		newcomer := f.startOr(a, opts)
		Equal(t, "the value from the late source", newcomer.read("k"), 0)
		f.db.commit("k")

		readAll := func() { _ = a.read("k") + b.read("k") + newcomer.read("k") }
		keepReading(replicaLag-1200*ms, readAll)
		Equal(t, "loads within ReplicaLag", f.db.loadsOf("k"), 2)
		time.Sleep(time.Second + 100*ms)
		Equal(t, "the values afterwards", fmt.Sprint(b.read("k"), a.read("k"), newcomer.read("k")), "1 1 1")
		keepReading(3*replicaLag, readAll)
		Equal(t, "loads", f.db.loadsOf("k"), 3)
	})
}

func TestLateSourceOnEachTopology(t *testing.T) {
	t.Parallel()
	for name, removal := range removals {
		t.Run(name, func(t *testing.T) {
			eachTopology(t, func(t *testing.T, f *fleet) {
				opts := tagged(options{ReplicaLag: time.Hour, TTL: 10 * time.Hour})
				writer := f.start(opts)
				writer.read("k")
				Equal(t, "the TTL of a value that nobody has written", writer.inspect("k").TTL > 8*time.Hour, true)
				Must(t, removal(writer))
				f.start(opts).read("k")
				ttl := writer.inspect("k").TTL
				Equal(t, fmt.Sprint("the TTL of ", ttl, " is just over ReplicaLag"), ttl > time.Hour && ttl < 70*time.Minute, true)
			})
		})
	}
}

func TestNoSecondLoadWithoutARecentWrite(t *testing.T) {
	eachRemoval(t, func(t *testing.T, f *virtualFleet, remove func(*instance)) {
		a := f.start(tagged(options{}))
		a.read("at the first start")
		keepReading(pastRecheck, func() { a.read("at the first start") })
		Equal(t, "loads after a cache's first start", f.db.loadsOf("at the first start"), 1)

		remove(a)
		time.Sleep(replicaLag + ms)
		b := f.startOr(a, tagged(options{}))
		a.update("other")
		Must(t, a.DeleteTags(ctx, "tag of other"))
		keepReading(2*pastRecheck, func() { b.read("k") })
		Equal(t, "loads that begin after ReplicaLag", f.db.loadsOf("k"), 1)
		Equal(t, "loads of a key that nobody reads", f.db.loadsOf("other"), 0)
	})
}

func TestNegativeReplicaLagNeverLoadsAgain(t *testing.T) {
	eachRemoval(t, func(t *testing.T, f *virtualFleet, remove func(*instance)) {
		a := f.start(tagged(options{ReplicaLag: -1}))
		remove(a)
		keepReading(2*pastRecheck, func() { a.read("k") })
		Equal(t, "loads", f.db.loadsOf("k"), 1)
	})
}

func TestSetValueIsNeverReplaced(t *testing.T) {
	eachRemoval(t, func(t *testing.T, f *virtualFleet, remove func(*instance)) {
		a := f.start(tagged(options{}))
		b := f.startOr(a, tagged(options{}))
		remove(a)
		b.read("k")
		Must(t, a.Set(ctx, "k", 7))
		time.Sleep(2 * pastRecheck)
		Equal(t, "the values", fmt.Sprint(a.read("k"), b.read("k")), "7 7")
	})
}

func TestEveryLoadWithinReplicaLagIsProvisional(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		a := f.start(options{})
		Must(t, a.Delete(ctx, "k", "absent"))
		f.db.setDown(true)
		wantError(t, a.tryRead("k").err, errLoad)
		f.db.setDown(false)
		_, _ = a.GetOrLoad(ctx, "k", func(ctx context.Context, _ string) (int, error) {
			cache.SetTTL(ctx, time.Second)
			return 0, nil
		})
		time.Sleep(2 * time.Second)
		a.read("k")
		_, err := a.GetOrLoad(ctx, "absent", func(context.Context, string) (int, error) { return 0, cache.ErrNotFound })
		wantError(t, err, cache.ErrNotFound)

		f.db.commit("k")
		f.db.commit("absent")
		time.Sleep(pastRecheck)
		Equal(t, "after a failed load and an expired one", a.read("k"), 1)
		Equal(t, "after absence", a.read("absent"), 1)
	})
}

func TestLoadThatOutlastsReplicaLagServesNoLaterRead(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		a := f.start(options{})
		Must(t, a.Delete(ctx, "k"))
		load := a.holdLoad("k")
		f.db.commit("k")
		time.Sleep(pastRecheck)
		joiner := a.join("k")
		Equal(t, "the first read", load.finish(nil), result{})
		Equal(t, "the later read", Receive(t, joiner), result{value: 1})
	})
}

func TestStaleIfErrorMayServeAProvisionalValue(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		a := f.start(options{StaleIfError: time.Hour})
		a.update("k")
		a.read("k")
		f.db.setDown(true)
		time.Sleep(pastRecheck)
		ctx, wasStale := cache.TrackStale(ctx)
		v, err := a.GetOrLoad(ctx, "k", f.db.load)
		Equal(t, "the read", fmt.Sprint(v, err, wasStale()), "1 <nil> true")
	})
}

func TestValueBuiltFromAProvisionalOneEndsWithIt(t *testing.T) {
	for _, inputTTL := range []time.Duration{time.Second, time.Hour} {
		t.Run(fmt.Sprint(inputTTL), func(t *testing.T) {
			inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
				opts := options{TTL: inputTTL}
				a := f.start(opts).withPages(options{ReplicaLag: -1})
				b := f.start(opts).withPages(options{ReplicaLag: -1})
				Must(t, a.Delete(ctx, "k"))
				a.read("k")
				Equal(t, "the page from the late source", b.page("k"), 0)
				f.db.commit("k")
				keepReading(pastRecheck, func() { _ = a.page("k") + b.page("k") })
				Equal(t, "the pages afterwards", fmt.Sprint(a.page("k"), b.page("k")), "1 1")
				keepReading(2*pastRecheck, func() { _ = a.page("k") + b.page("k") })
				Equal(t, "builds", f.buildsOf("k"), 2)
			})
		})
	}
}

func TestWriterWithOtherOptionsMarksKeysForTheFleet(t *testing.T) {
	for _, writersLag := range []time.Duration{0, -1} {
		inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
			writer := f.start(options{ReplicaLag: writersLag})
			reader := f.start(options{ReplicaLag: 20 * time.Second}) // The writer has not polled since.
			Must(t, writer.Delete(ctx, "k"))
			time.Sleep(15 * time.Second)
			reader.read("k")
			f.db.commit("k")
			time.Sleep(9 * time.Second)
			Equal(t, "the value", reader.read("k"), 1)
		})
	}
}

func TestLoadWithoutTheLockIsProvisionalAfterAWrite(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{MaxLag: time.Hour, ReplicaLag: time.Minute})
	a.update("k")
	a.net.Reset(faultnet.All)
	a.read("k")
	info, _ := a.Inspect(ctx, "k")
	Equal(t, "it is in L1, for about ReplicaLag", info.Local && info.TTL < 2*time.Minute, true)
}

func TestLossOfTheLogCountsAsAWrite(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{MaxLag: time.Second, ReplicaLag: time.Minute})
	a.update("k")
	Must(t, f.admin.Del(ctx, f.logKey(), f.entryKey("k")+":lock:written").Err())
	a.awaitCurrent(time.Now())
	a.read("k")
	Equal(t, "the value is provisional", a.inspect("k").TTL < 2*time.Minute, true)
}

func TestTagDeleteThatArrivesLateStillMakesALoadProvisional(t *testing.T) {
	f := oneServer(t)
	opts := tagged(options{MaxLag: time.Hour, ReplicaLag: time.Minute})
	a, other := f.start(opts), f.start(opts)
	a.net.DropMessages()
	fetch := a.net.HoldReply(faultnet.Script("fetch"))
	read := a.goRead("k")
	Receive(t, fetch.Reached())
	Must(t, other.DeleteTags(ctx, "tag of k"))
	a.update("unrelated") // The load's position is now past a record that a has not applied.
	fetch.Release()
	Must(t, Receive(t, read).err)
	info := other.inspect("k")
	Equal(t, "the entry is gone, or provisional", !info.Remote || info.TTL < 2*time.Minute, true)
}

func TestRecentlyWritten(t *testing.T) {
	eachRemoval(t, func(t *testing.T, f *virtualFleet, remove func(*instance)) {
		a := f.start(tagged(options{}))
		var answers []bool
		load := func(ctx context.Context, _ string) (int, error) {
			answers = append(answers, cache.RecentlyWritten(ctx))
			return 0, nil
		}
		_, _ = a.GetOrLoad(ctx, "k", load)
		remove(a)
		b := f.startOr(a, tagged(options{}))
		_, _ = b.GetOrLoad(ctx, "k", load)
		time.Sleep(pastRecheck)
		_, _ = b.GetOrLoad(ctx, "k", load)
		Equal(t, "before the write, after it, and after ReplicaLag", fmt.Sprint(answers), "[false true false]")
	})
}

func TestRecentlyWrittenIsForTheKeysOfOneQuery(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		a := f.start(tagged(options{}))
		query := func(ctx context.Context, keys []string) (map[string]int, error) {
			answers := make(map[string]int)
			for _, key := range keys {
				answers[key] = map[bool]int{true: 1}[cache.RecentlyWritten(ctx)]
			}
			return answers, nil
		}
		Must(t, a.Delete(ctx, "b", "f"))
		Must(t, a.DeleteTags(ctx, "tag of another key"))
		Equal(t, "a batch with a written key", fmt.Sprint(a.GetOrLoadMany(ctx, []string{"a", "b"}, query)), "map[a:1 b:1] <nil>")
		Equal(t, "a batch without", fmt.Sprint(a.GetOrLoadMany(ctx, []string{"c", "d"}, query)), "map[c:0 d:0] <nil>")

		read := a.Wrap(loader.Coalesce(query, loader.CoalesceOptions{MaxBatch: 2, Window: time.Hour}))
		first := Go(func() string { return fmt.Sprint(read(ctx, "e")) })
		synctest.Wait()
		Equal(t, "a coalesced query", fmt.Sprint(read(ctx, "f"))+" "+Receive(t, first), "1 <nil> 1 <nil>")
		Equal(t, "outside a loader", cache.RecentlyWritten(ctx), false)
	})
}

func TestWriterThatDiesAfterItsCommit(t *testing.T) {
	inTransaction := map[string]func(context.Context, *instance) error{
		"Delete":            func(ctx context.Context, in *instance) error { return in.Delete(ctx, "k") },
		"Set":               func(ctx context.Context, in *instance) error { return in.Set(ctx, "k", 1) },
		"DeleteTags":        func(ctx context.Context, in *instance) error { return in.DeleteTags(ctx, "tag of k") },
		"Clear":             func(ctx context.Context, in *instance) error { return in.Clear(ctx) },
		"Client.DeleteTags": func(ctx context.Context, in *instance) error { return in.client.DeleteTags(ctx, "tag of k") },
	}
	for name, write := range inTransaction {
		for _, openFor := range []time.Duration{200 * ms, 4 * replicaLag} {
			t.Run(fmt.Sprint(name, ", open for ", openFor), func(t *testing.T) {
				inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
					writer, reader := f.start(tagged(options{})), f.start(tagged(options{}))
					reader.read("k")
					err := cache.InTransaction(ctx, func(ctx context.Context) error {
						Must(t, write(ctx, writer))
						keepReading(openFor, func() { Equal(t, "before the commit", reader.read("k"), 0) })
						f.db.commit("k")
						return writer.client.Close()
					})
					wantError(t, err, cache.ErrClosed)
					time.Sleep(pastRecheck)
					Equal(t, "after ReplicaLag", reader.read("k"), 1)
				})
			})
		}
	}
}

func TestEarlyWritesEndWithTheirTransaction(t *testing.T) {
	inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		a := f.start(options{})
		reported := 0
		a.client.AddHooks(cache.Hooks{OnWrite: func(ctx context.Context, _ cache.WriteInfo) (context.Context, func(error)) {
			reported++
			return ctx, nil
		}})
		Must(t, cache.InTransaction(ctx, func(ctx context.Context) error {
			Must(t, a.Delete(ctx, "k"))
			time.Sleep(2*replicaLag + ms)
			return nil
		}))
		Equal(t, "writes that the hook saw", reported, 1)
		Must(t, a.Set(ctx, "k", 7))
		time.Sleep(2 * replicaLag)
		Equal(t, "a value that was Set afterwards", a.read("k"), 7)
	})
}

func TestEarlyWriteWaitsForNoStrictInstance(t *testing.T) {
	f := oneServer(t)
	strict := f.start(options{Strict: true, MaxLag: time.Hour})
	writer := f.start(options{})
	strict.net.Cut(faultnet.All)
	Must(t, cache.InTransaction(ctx, func(ctx context.Context) error {
		defer strict.net.Heal()
		return Receive(t, Go(func() error { return writer.Delete(ctx, "k") }))
	}))
}

func TestNoEarlyWriteWithANegativeReplicaLag(t *testing.T) {
	inVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		a := f.start(options{ReplicaLag: -1})
		other := newCache(t, a, "other", options{})
		a.read("k")
		Must(t, cache.InTransaction(ctx, func(inner context.Context) error {
			Must(t, a.Delete(inner, "k"))
			Must(t, other.Delete(inner, "k"))
			keepReading(replicaLag, func() { a.read("k") })
			return nil
		}))
		Equal(t, "loads during the transaction", f.db.loadsOf("k"), 1)
	})
}
