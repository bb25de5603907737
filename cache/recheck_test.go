package cache_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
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

func TestRefreshAheadLeavesAProvisionalValueAlone(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		a := f.start(options{TTL: 5900 * ms, Jitter: -1, RefreshAhead: true, ReplicaLag: 5100 * ms})
		Must(t, a.Delete(ctx, "k"))
		slow := func(ctx context.Context, key string) (int, error) {
			time.Sleep(time.Second) // The lead of a refresh is twice the time of a load.
			return f.db.load(ctx, key)
		}
		keepReading(replicaLag, func() { _, _ = a.GetOrLoad(ctx, "k", slow) })
		Equal(t, "refreshes within ReplicaLag", a.Stats().Refreshes, 0)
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

func TestOneClearRebuildsAValueOnceMore(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		s := f.start(options{}).withPages(options{})
		page := strings.Join(numbered(30), "+")
		Must(t, s.Clear(ctx))
		Must(t, s.pages.Clear(ctx))
		keepReading(2*pastRecheck, func() { s.page(page) })
		Equal(t, "builds", f.buildsOf(page), 2)
	})
}

func TestValueBuiltFromTheSourceOfAnInputIsProvisional(t *testing.T) {
	for name, read := range map[string]func(context.Context, *site) (int, error){
		"Bypass": func(ctx context.Context, s *site) (int, error) { return s.buildPage(cache.Bypass(ctx), "k") },
		"a Get that misses": func(ctx context.Context, s *site) (int, error) {
			_, _, _ = s.Get(ctx, "k")
			return s.fleet.db.load(ctx, "k")
		},
		"Previous": func(ctx context.Context, s *site) (int, error) {
			if v, ok := cache.Previous[int](ctx); ok {
				return v, nil
			}
			return s.buildPage(ctx, "k")
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
				s := f.start(options{}).withPages(options{StaleIfError: time.Hour})
				build := func(ctx context.Context, _ string) (int, error) { return read(ctx, s) }
				s.pageBy("k", build)
				Must(t, s.Delete(ctx, "k"))
				Equal(t, "the page from the late source", s.pageBy("k", build), 0)
				f.db.commit("k")
				time.Sleep(pastRecheck)
				Equal(t, "the page afterwards", s.pageBy("k", build), 1)
			})
		})
	}
}

func TestWriteBetweenTheLockAndTheLoad(t *testing.T) {
	f := oneServer(t)
	s := f.start(options{ReplicaLag: time.Minute}).withPages(options{})
	fetch := s.net.HoldReply(func(args []string) bool {
		return faultnet.Script("fetch")(args) && slices.Contains(args, f.entryKey("k"))
	})
	built := Go(func() int {
		return s.pageBy("k", s.Wrap(func(ctx context.Context, _ string) (int, error) {
			return map[bool]int{true: 1}[cache.RecentlyWritten(ctx)], nil
		}))
	})
	Receive(t, fetch.Reached())
	Must(t, s.Delete(ctx, "k"))
	fetch.Release()
	Equal(t, "the loader is told of the write", Receive(t, built), 1)
	Equal(t, "the page is provisional", s.inspectPage("k").TTL < 2*time.Minute, true)
}

func TestReadersShareABuildFromAStaleProvisionalInput(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		s := f.start(options{StaleIfError: time.Hour}).withPages(options{})
		s.update("k")
		s.read("k")
		f.db.setDown(true)
		time.Sleep(pastRecheck)
		slow := func(ctx context.Context, page string) (int, error) {
			time.Sleep(100 * ms)
			return s.buildPage(ctx, page)
		}
		var reads []<-chan int
		for range 20 {
			reads = append(reads, Go(func() int { return s.pageBy("k", slow) }))
			time.Sleep(ms)
		}
		for _, read := range reads {
			Equal(t, "the page", Receive(t, read), 1)
		}
		Equal(t, "builds", f.buildsOf("k") <= 3, true)
	})
}

func TestDerivedValueEndsAfterItsProvisionalInput(t *testing.T) {
	f := oneServer(t)
	opts := options{ReplicaLag: time.Minute}
	f.start(opts).update("k")
	f.start(opts).read("k")
	s := f.start(opts).withPages(options{})
	// The slow reply leaves this instance unsure, by that much, of when the input ends.
	fetch := s.net.HoldRequest(faultnet.Script("fetch"))
	read := s.goRead("k")
	Receive(t, fetch.Reached())
	elapse(200 * ms)
	fetch.Release()
	Must(t, Receive(t, read).err)
	s.page("k")

	expiry := func(key string) uint64 {
		const atExpires = 38
		return binary.BigEndian.Uint64([]byte(f.admin.Get(ctx, key).Val())[atExpires:])
	}
	Equal(t, "the page's next build will find the input gone", expiry(f.prefix+":{pages:k}") >= expiry(f.entryKey("k")), true)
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
	poll := a.net.HoldRequest(faultnet.Script("poll"))
	Receive(t, poll.Reached())
	Must(t, f.admin.Del(ctx, f.logKey(), f.entryKey("k")+":lock:written").Err())
	a.net.DropMessages()
	f.start(options{}) // To this instance, the new log looks like the cache's first start.
	poll.Release()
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

func TestAuditLeavesAProvisionalValueAlone(t *testing.T) {
	eachVirtualFleet(t, func(t *testing.T, f *virtualFleet) {
		a := f.start(options{Audit: 1, MaxLag: time.Second, ReplicaLag: time.Minute})
		Must(t, a.Delete(ctx, "k"))
		a.read("k")
		f.db.commit("k")
		keepReading(10*time.Second, func() { a.read("k") })
		Equal(t, "entries that were reported as wrong", a.Stats().Wrong, 0)
	})
}
