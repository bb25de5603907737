package cache_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover promise 3: a write reaches its own instance at once, and the others within
// MaxLag.

func TestWritesReachEveryL1(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		opts := tagged(options{MaxLag: time.Second})
		writer := f.start(opts)
		notified := f.start(tagged(options{MaxLag: time.Hour}))
		unnotified := f.start(opts)
		cut := f.start(opts)
		for _, in := range []*instance{writer, notified, unnotified, cut} {
			in.read("k")
		}
		unnotified.net.DropMessages()
		cut.net.Reset(faultnet.All)
		Must(t, write(writer))
		Equal(t, "the writer", writer.read("k"), 1)
		notified.awaitValue("k", 1)
		elapse(opts.MaxLag)
		Equal(t, "an instance without notifications", unnotified.read("k"), 1)
		Equal(t, "an instance without Redis", cut.read("k"), 1)
	})
}

func TestWriteInvalidatesAFetchThatIsUnderWay(t *testing.T) {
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

// A lateContext blocks its read, once the read has joined a flight, until resume is closed.
type lateContext struct {
	context.Context
	resume chan struct{}
}

func (c lateContext) Done() <-chan struct{} {
	c.Context.Done()
	<-c.resume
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
	joinCtx, joined := joinSignal()
	late := lateContext{joinCtx, make(chan struct{})}
	joiner := Go(func() result {
		v, err := a.GetOrLoad(late, "k", f.db.load)
		return result{v, err}
	})
	Receive(t, joined)
	fetch.Release()
	Equal(t, "the flight leader", Receive(t, leader), result{value: 1})
	a.read("other")
	close(late.resume)
	Equal(t, "the joiner", Receive(t, joiner), result{value: 1})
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

func TestFirstPollResponseDropsWhatWasLoadedBefore(t *testing.T) {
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
