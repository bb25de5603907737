package cache_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// Promise 1: one load.

func TestHerdLoadsOnce(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		instances := []*instance{f.start(options{}), f.start(options{}), f.start(options{}), f.start(options{})}
		for round := range 10 {
			var herd []<-chan result
			for i := range 200 {
				herd = append(herd, instances[i%4].goRead(fmt.Sprint(round)))
			}
			for _, read := range herd {
				Equal(t, "result", Receive(t, read), result{})
			}
			Equal(t, "loads", f.db.loadsOf(fmt.Sprint(round)), 1)
		}
	})
}

func TestLoadOutlastsItsLease(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		opts := options{LockLease: 4 * time.Second} // so that a machine which stalls does not lose it
		a, b := f.start(opts), f.start(opts)
		renewals := a.net.Count(faultnet.Script("renew"))
		load := a.holdLoad("k")
		waiter := b.goRead("k")
		Eventually(t, "two leases have passed", func() bool { return renewals.Commands.Load() > 7 })
		load.finish(nil)
		Equal(t, "waiter", Receive(t, waiter), result{})
		Equal(t, "loads", f.db.loadsOf("k"), 1)
	})
}

func TestWaiterIsWokenByAHint(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a, b := f.start(options{}), f.start(options{})
		hints := f.admin.Subscribe(ctx, f.prefix+":hints")
		defer hints.Close()
		_, err := hints.Receive(ctx)
		Must(t, err)

		load := a.holdLoad("k")
		waiter := b.goRead("k")
		f.awaitWaiter("k")
		load.finish(nil)
		Equal(t, "waiter", Receive(t, waiter), result{})
		Equal(t, "loads avoided", b.Stats().LoadsAvoided, 1)
		for !strings.HasPrefix(Receive(t, hints.Channel()).Payload, "c w ") {
		}
	})
}

func TestAnotherInstanceTakesOverFromADeadOne(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		opts := options{LockLease: 300 * time.Millisecond}
		a, b := f.start(opts), f.start(opts)
		a.holdLoad("k")
		a.net.Reset(faultnet.All)
		Equal(t, "value", b.read("k"), 0)
		Equal(t, "stored", f.inL2("k"), true)
	})
}

func TestLostReplyToAcquireKeepsTheGrant(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.start(options{LockLease: time.Hour})
		lost := a.net.LoseReply(faultnet.Script("fetch"))
		Equal(t, "result", Receive(t, a.goRead("k")), result{})
		Receive(t, lost.Reached())
		Equal(t, "stored", f.inL2("k"), true)
	})
}

// Promise 2: a write beats a load.

var writes = map[string]func(*instance) error{
	"Delete":     func(in *instance) error { return in.Delete(ctx, "k") },
	"Set":        func(in *instance) error { return in.Set(ctx, "k", 1) },
	"DeleteTags": func(in *instance) error { return in.DeleteTags(ctx, "tag of k") },
	"Clear":      func(in *instance) error { return in.Clear(ctx) },
}

func tagged(opts options) options {
	opts.Tags = func(key string, _ int) []string { return []string{"all", "tag of " + key} }
	return opts
}

// eachWrite runs test for each kind of write, which first commits version 1 of "k".
func eachWrite(t *testing.T, test func(t *testing.T, f *fleet, write func(*instance) error)) {
	t.Parallel()
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			eachTopology(t, func(t *testing.T, f *fleet) {
				test(t, f, func(in *instance) error {
					f.db.commit("k")
					return write(in)
				})
			})
		})
	}
}

func TestWriteBeatsALoad(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		opts := tagged(options{})
		a, b := f.start(opts), f.start(opts)
		load := a.holdLoad("k")
		Must(t, write(b))
		Equal(t, "the load's own caller", load.finish(nil), result{})

		Equal(t, "an instance that starts later", f.start(opts).read("k"), 1)
		Equal(t, "the writer", b.read("k"), 1)
		a.awaitValue("k", 1)
	})
}

func TestL2IsJudgedWithoutWaitingForAHint(t *testing.T) {
	t.Parallel()
	for name, write := range writes {
		f := newFleet(t, Start(t))
		opts := tagged(options{MaxLag: time.Hour})
		a, deaf := f.start(opts), f.start(opts)
		deaf.net.DropMessages()
		a.read("k")
		f.db.commit("k")
		Must(t, write(a))
		Equal(t, name, deaf.read("k"), 1)
	}
}

func TestLateAcquireCannotReviveARevokedGrant(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a, b := f.start(options{}), f.start(options{})
		acquire := a.net.Capture(faultnet.Script("fetch"))
		load := a.holdLoad("k")
		b.update("k")
		Receive(t, acquire.Reached())
		Must(t, acquire.Replay())
		Equal(t, "the copy took the lock", f.lock("k") != "", true)
		load.finish(nil)
		Equal(t, "stored", f.inL2("k"), false)
		Equal(t, "refused stores", a.Stats().RefusedStores, 1)
	})
}

func TestRenewalDoesNotRecreateALock(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{LockLease: time.Second})
	renewal := a.net.Capture(faultnet.Script("renew"))
	a.holdLoad("k")
	Receive(t, renewal.Reached())
	a.update("k")
	Must(t, renewal.Replay())
	Equal(t, "lock", f.lock("k"), "")
}

func TestLateSetCannotUndoADelete(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.start(options{})
		steps := []*faultnet.Rule{a.net.Capture(faultnet.Script("seize")), a.net.Capture(faultnet.Script("replace"))}
		Must(t, a.Set(ctx, "k", 7))
		Equal(t, "stored", f.inL2("k"), true)
		Must(t, a.Delete(ctx, "k"))
		for _, step := range steps {
			Receive(t, step.Reached())
			Must(t, step.Replay())
		}
		Equal(t, "stored by the copy", f.inL2("k"), false)
	})
}

// Promise 3: bounded staleness.

func TestWritesReachEveryL1(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		opts := tagged(options{MaxLag: time.Second})
		writer := f.start(opts)
		hinted := f.start(tagged(options{MaxLag: time.Hour}))
		deaf := f.start(opts)
		cut := f.start(opts)
		for _, in := range []*instance{writer, hinted, deaf, cut} {
			in.read("k")
		}
		deaf.net.DropMessages()
		cut.net.Reset(faultnet.All)
		Must(t, write(writer))
		Equal(t, "the writer", writer.read("k"), 1)
		hinted.awaitValue("k", 1)
		elapse(opts.MaxLag)
		Equal(t, "an instance without hints", deaf.read("k"), 1)
		Equal(t, "an instance without Redis", cut.read("k"), 1)
	})
}

func TestReadOvertakenByAWrite(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		opts := tagged(options{})
		f.start(opts).read("k")
		a := f.start(opts)
		reply := a.net.HoldReply(faultnet.Script("fetch"))
		early := a.goRead("k")
		Receive(t, reply.Reached())
		Must(t, write(a))
		late := Go(func() result { return a.tryRead("k") })
		reply.Release()
		Must(t, Receive(t, early).err)
		Equal(t, "a read that began after the write", Receive(t, late), result{value: 1})
		Equal(t, "L1", a.read("k"), 1)
	})
}

func TestCallerAfterAWriteDoesNotTakeTheOldLoad(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Delete", "DeleteTags", "Clear"} {
		f := newFleet(t, Start(t))
		a := f.start(tagged(options{}))
		load := a.holdLoad("k")
		f.db.commit("k")
		Must(t, writes[name](a))
		late := a.join("k")
		load.finish(nil)
		Equal(t, name, Receive(t, late), result{value: 1})
	}
}

// lateContext keeps its read from going on, once that is on a flight.
type lateContext struct {
	context.Context
	goOn chan struct{}
}

func (c lateContext) Done() <-chan struct{} {
	c.Context.Done()
	<-c.goOn
	return nil
}

func TestSharedFlightOutlastsItsLeader(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{LocalBytes: -1})
	f.db.commit("k")
	a.read("k")
	fetch := a.net.HoldReply(faultnet.Script("fetch"))
	leader := a.goRead("k")
	Receive(t, fetch.Reached())
	joinCtx, joined := joining()
	late := lateContext{joinCtx, make(chan struct{})}
	follower := Go(func() result {
		v, err := a.GetOrLoad(late, "k", f.db.load)
		return result{v, err}
	})
	Receive(t, joined)
	fetch.Release()
	Equal(t, "the leader", Receive(t, leader), result{value: 1})
	a.read("other")
	close(late.goOn)
	Equal(t, "the follower", Receive(t, follower), result{value: 1})
}

func TestIntegerKeysShareWritesWithTheirText(t *testing.T) {
	f := oneServer(t)
	byText := f.start(options{})
	client, err := cache.NewClient(f.admin, cache.ClientOptions{Prefix: f.prefix, Timeout: f.timeout})
	Must(t, err)
	defer client.Close()
	byNumber, err := cache.New(client, "c", cache.Options[int8, int]{TTL: time.Hour, Strict: true})
	Must(t, err)
	get := byNumber.Wrap(func(ctx context.Context, n int8) (int, error) { return f.db.load(ctx, fmt.Sprint(n)) })
	for _, key := range []int8{-128, 0, 127} {
		for version := range 2 {
			Eventually(t, "the key is in L1", func() bool {
				hits := byNumber.Stats().LocalHits
				v, err := get(ctx, key)
				Equal(t, "the value", result{v, err}, result{value: version})
				return byNumber.Stats().LocalHits > hits
			})
			byText.update(fmt.Sprint(key))
		}
	}
}

func TestCutOffCallerDoesNotJoinAnOldFlight(t *testing.T) {
	f := oneServer(t)
	opts := options{MaxLag: 200 * time.Millisecond}
	a, b := f.start(opts), f.start(opts)
	load := a.holdLoad("k")
	a.net.Reset(faultnet.All)
	b.update("k")
	elapse(opts.MaxLag)
	late := a.join("k")
	load.finish(nil)
	Equal(t, "late caller", Receive(t, late), result{value: 1})
}

func TestShortBreakCostsOnlyWhatWasWritten(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a, b := f.start(options{}), f.start(options{})
		for i := range 100 {
			a.read(fmt.Sprint(i))
		}
		a.net.Cut(faultnet.All)
		b.update("7")
		healed := time.Now()
		a.net.Reset(faultnet.All)
		a.net.Heal()
		a.awaitCurrent(healed)
		Equal(t, "entries kept", a.Stats().LocalEntries, 99)
		Equal(t, "the written key", a.read("7"), 1)
	})
}

func TestGapInTheLogDropsL1AndFlights(t *testing.T) {
	f := realServer(t)
	a, b := f.start(options{}), f.start(options{})
	a.read("cached")
	a.net.Reset(faultnet.All)
	load := a.holdLoad("loading")
	b.update("cached")
	b.update("loading")
	Must(t, b.Delete(ctx, numbered(70_000)...))

	healed := time.Now()
	a.net.Heal()
	a.awaitCurrent(healed)
	load.finish(nil)
	Equal(t, "cached key", a.read("cached"), 1)
	Equal(t, "loading key", a.read("loading"), 1)
}

func TestFirstAnswerDropsWhatWasLoadedBefore(t *testing.T) {
	f := oneServer(t)
	rdb, net := f.redis.FaultyClient(t)
	net.Reset(faultnet.All)
	a := f.launch(options{}, rdb, net)
	a.read("k")
	f.start(options{}).update("k")
	healed := time.Now()
	net.Heal()
	a.awaitCurrent(healed)
	Equal(t, "value", a.read("k"), 1)
}

func TestOutageLoadThatEndsAfterTheOutage(t *testing.T) {
	f := oneServer(t)
	a, b := f.start(options{}), f.start(options{})
	a.net.Reset(faultnet.All)
	load := a.holdLoad("k")
	b.update("k")
	healed := time.Now()
	a.net.Heal()
	a.awaitCurrent(healed)
	load.finish(nil)
	Equal(t, "stored", f.inL2("k"), false)
	Equal(t, "value", a.read("k"), 1)
}

func TestWriteWithAnEndedContextStillInvalidates(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	a.read("k")
	ended, cancel := context.WithCancel(ctx)
	cancel()
	Must(t, a.Delete(ended, "k"))
	Equal(t, "in L2", f.inL2("k"), false)
}

func numbered(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint(i)
	}
	return keys
}

// Promise 6: one caller cannot hurt another.

func TestCancellationEndsOnlyItsOwnWait(t *testing.T) {
	type valueKey struct{}
	f := oneServer(t)
	a := f.start(options{})
	first, cancel := context.WithCancel(context.WithValue(ctx, valueKey{}, 42))
	loading, release := make(chan struct{}), make(chan struct{})
	leader := Go(func() error {
		_, err := a.GetOrLoad(first, "k", func(ctx context.Context, _ string) (int, error) {
			close(loading)
			<-release
			return ctx.Value(valueKey{}).(int), ctx.Err()
		})
		return err
	})
	Receive(t, loading)
	joiner := a.join("k")
	cancel()
	is(t, Receive(t, leader), context.Canceled)
	close(release)
	Equal(t, "joiner", Receive(t, joiner), result{value: 42})
}

func TestCancellationDuringAFetch(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	reply := a.net.HoldReply(faultnet.Script("fetch"))
	first, cancel := context.WithCancel(ctx)
	leader := Go(func() error { _, err := a.GetOrLoad(first, "k", f.db.load); return err })
	Receive(t, reply.Reached())
	joiner := a.join("k")
	cancel()
	is(t, Receive(t, leader), context.Canceled)
	reply.Release()
	Equal(t, "joiner", Receive(t, joiner), result{})
}

func TestBrokenLoaderFreesItsKey(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{LoadTimeout: 500 * time.Millisecond, LockLease: time.Hour, MaxLoads: 1})
	for key, broken := range map[string]func(){
		"panic": func() { panic("boom") }, "Goexit": runtime.Goexit, "LoadTimeout": func() { <-t.Context().Done() },
	} {
		_, err := a.GetOrLoad(ctx, key, func(context.Context, string) (int, error) { broken(); return 0, nil })
		if err == nil || !strings.Contains(err.Error(), key) {
			t.Fatalf("%s: got error %v", key, err)
		}
		Equal(t, key, Receive(t, a.goRead(key)), result{})
	}
	Equal(t, "load errors", a.Stats().LoadErrors, 3)
}

func TestWaitersOfAFailedLoadCauseOneMore(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		load := f.start(options{}).holdLoad("k")
		f.db.setDown(true)
		var waiters []<-chan result
		for range 5 {
			in := f.start(options{})
			fetch := in.net.Capture(faultnet.Script("fetch"))
			waiters = append(waiters, in.goRead("k"))
			Receive(t, fetch.Reached())
		}
		is(t, load.finish(errLoad).err, errLoad)
		errs := make(map[error]int)
		for _, waiter := range waiters {
			errs[Receive(t, waiter).err]++
		}
		Equal(t, "loads", f.db.loadsOf("k"), 2)
		Equal(t, "waiters told of the failures", errs[cache.ErrLoadFailed], 4)

		f.db.setDown(false)
		Equal(t, "a new caller", f.start(options{}).read("k"), 0)
	})
}

func TestWaiterOutlivesNonStopWrites(t *testing.T) {
	f := oneServer(t)
	waiter := f.start(options{LoadTimeout: 2 * time.Second})
	busy := f.start(options{LockLease: time.Hour})
	busy.holdLoad("k") // none of these ever ends, so none has a value to hand over
	read := waiter.goRead("k")
	for range 2 { // each time, another load has the lock before the waiter can ask
		f.awaitWaiter("k")
		fetch := waiter.net.HoldRequest(faultnet.Script("fetch"))
		busy.update("k")
		busy.holdLoad("k")
		Receive(t, fetch.Reached())
		fetch.Release()
	}
	Equal(t, "result", Receive(t, read), result{value: 2})
	Equal(t, "cached", waiter.Stats().LocalEntries, 0)
}

func TestNestedLoadsTakeNoPlace(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{MaxLoads: 1})
	loading, queued := make(chan struct{}), make(chan struct{})
	outer := Go(func() error {
		_, err := a.GetOrLoad(ctx, "outer", func(ctx context.Context, _ string) (int, error) {
			close(loading)
			<-queued
			if _, err := a.GetOrLoad(ctx, "new", f.db.load); err != nil {
				return 0, err
			}
			return a.GetOrLoad(ctx, "queued", f.db.load)
		})
		return err
	})
	Receive(t, loading)
	fetch := a.net.Capture(faultnet.Script("fetch"))
	other := a.goRead("queued")
	Receive(t, fetch.Reached())
	Equal(t, "the lock of a queued load", f.lock("queued"), "")
	close(queued)
	Must(t, Receive(t, outer))
	Must(t, Receive(t, other).err)
	Equal(t, "loads", f.db.loadsOf("queued"), 1)
}

func TestLoaderThatAsksForItsOwnKey(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{LoadTimeout: time.Hour})
	var load func(context.Context, string) (int, error)
	load = func(ctx context.Context, key string) (int, error) {
		return a.GetOrLoad(ctx, map[string]string{"a": "b", "b": "a"}[key], load)
	}
	err := Receive(t, Go(func() error { _, err := a.GetOrLoad(ctx, "a", load); return err }))
	Equal(t, "names the cause", strings.Contains(fmt.Sprint(err), "itself loading"), true)
}

func TestMaxLoads(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{MaxLoads: 3})
	Must(t, f.start(options{}).Set(ctx, "in L2", 5))
	held := []*heldLoad{a.holdLoad("a"), a.holdLoad("b"), a.holdLoad("c")}
	queued := a.join("d")
	Equal(t, "an L2 hit needs no place", a.read("in L2"), 5)
	Equal(t, "loads", a.Stats().Loads, 3)
	held[0].finish(nil)
	Equal(t, "queued read", Receive(t, queued), result{})
}

// Promise 7: bad bytes are a miss.

func TestBadEntriesAreReloaded(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.start(options{LocalBytes: -1})
		Must(t, a.Set(ctx, "good", 9))
		good := f.admin.Get(ctx, f.entryKey("good")).Val()
		damage := map[string]func(key string){
			"empty":        func(key string) { f.admin.Set(ctx, key, "", 0) },
			"foreign":      func(key string) { f.admin.Set(ctx, key, `{"a": "b c = d"}`, 0) },
			"another key":  func(key string) { f.admin.Set(ctx, key, good, 0) },
			"a hash":       func(key string) { f.admin.HSet(ctx, key, "a", "b") },
			"bad lock":     func(key string) { f.admin.RPush(ctx, key+":lock", "a") },
			"eternal lock": func(key string) { f.admin.Set(ctx, key+":lock", "- 0 0 x", 0) },
		}
		for i := range good {
			damage[fmt.Sprint("byte ", i)] = func(key string) {
				Must(t, a.Set(ctx, fmt.Sprint("byte ", i), 9))
				entry := []byte(f.admin.Get(ctx, key).Val())
				entry[i] ^= 0x40
				f.admin.Set(ctx, key, entry, 0)
			}
		}
		for key, do := range damage {
			do(f.entryKey(key))
			_, ok, err := a.Get(ctx, key)
			Equal(t, key+": Get", fmt.Sprint(ok, err), "false <nil>")
			Equal(t, key, Receive(t, a.goRead(key)), result{})
			a.read(key)
			Equal(t, key+": loads", f.db.loadsOf(key), 1)
		}
		Equal(t, "log lines", a.log.Count("cannot be read"), 1)
	})
}

func TestOtherVersionsMissYetShareDeletes(t *testing.T) {
	f := oneServer(t)
	old := f.start(options{})
	next := f.start(options{Version: "2"})
	Must(t, old.Set(ctx, "k", 9))
	Equal(t, "another Version", next.read("k"), 0)

	client, err := cache.NewClient(f.admin, cache.ClientOptions{Prefix: f.prefix, Timeout: f.timeout})
	Must(t, err)
	defer client.Close()
	narrow, err := cache.New(client, "c", cache.Options[string, int8]{TTL: time.Hour, Version: "2"})
	Must(t, err)
	_, ok, err := narrow.Get(ctx, "k")
	Equal(t, "another shape", fmt.Sprint(ok, err), "false <nil>")

	f.db.commit("k")
	Must(t, narrow.Delete(ctx, "k"))
	next.awaitValue("k", 1)
	old.awaitValue("k", 1)
}

// Costs.

func TestRoundTrips(t *testing.T) {
	f := oneServer(t)
	a, b := f.start(options{}), f.start(options{})
	a.update("warm") // so that Redis has the scripts
	a.read("warm")
	trips := func(in *instance, do func()) int64 {
		count := in.net.Count(faultnet.Script("fetch", "finish", "erase", "seize", "replace", "append", "renew", "acks"))
		do()
		return count.Trips.Load()
	}
	Equal(t, "cold miss", trips(a, func() { a.read("k") }), 2)
	Equal(t, "L1 hit", trips(a, func() { a.read("k") }), 0)
	Equal(t, "L2 hit", trips(b, func() { b.read("k") }), 1)
	Equal(t, "Delete", trips(a, func() { a.update("k") }), 1)
	Must(t, a.Set(ctx, "warm", 1))
	Equal(t, "Set", trips(a, func() { Must(t, a.Set(ctx, "k", 1)) }), 2)
	Equal(t, "Delete of 100", trips(a, func() { Must(t, a.Delete(ctx, numbered(100)...)) }), 1)
	many := func(in *instance) func() {
		return func() { _, err := in.GetOrLoadMany(ctx, numbered(300)[100:], f.db.loadMany); Must(t, err) }
	}
	Equal(t, "cold batch", trips(a, many(a)), 2)
	Equal(t, "batch from L2", trips(b, many(b)), 1)
}

func TestConcurrentReadsSharePipelines(t *testing.T) {
	f := oneServer(t)
	a := f.start(options{})
	trips := a.net.Count(faultnet.Script("fetch"))
	a.net.Cut(faultnet.All)
	var reads sync.WaitGroup
	for _, key := range numbered(100) {
		ctx, waiting := joining()
		reads.Go(func() { _, _, _ = a.Get(ctx, key) })
		Receive(t, waiting)
	}
	a.net.Heal()
	reads.Wait()
	if n := trips.Trips.Load(); n > 20 {
		t.Fatalf("100 reads took %d round trips", n)
	}
}

func TestOneSubscriptionPerClient(t *testing.T) {
	f := realServer(t)
	a := f.start(options{})
	for _, name := range numbered(20) {
		c, err := cache.New(a.client, name, options{TTL: time.Hour})
		Must(t, err)
		Must(t, c.Set(ctx, "k", 1))
	}
	Equal(t, "subscribers", strings.Count(f.admin.ClientList(ctx).Val(), " sub=0 "), strings.Count(f.admin.ClientList(ctx).Val(), "\n")-1)
	Equal(t, "channels", len(f.admin.PubSubChannels(ctx, "*").Val()), 1)
}
