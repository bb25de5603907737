package cache_test

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// Promise 4: Strict.

func TestStrictReaderNeverSeesTheOlderValue(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		opts := tagged(options{Strict: true, MaxLag: time.Second})
		writer := f.start(tagged(options{}))
		deaf := f.start(opts)
		cut := f.start(opts)
		deaf.read("k")
		cut.read("k")
		deaf.net.DropMessages()
		cut.net.Reset(faultnet.All)
		Must(t, write(writer))
		Equal(t, "a reader without hints", deaf.read("k"), 1)
		Equal(t, "a reader without Redis", cut.read("k"), 1)
	})
}

func TestStrictWritesNeedOnlyAcknowledgements(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		opts := options{Strict: true, MaxLag: time.Hour} // a write that waited for a lease would hang
		a := f.start(opts)
		b := f.start(opts)
		closed := f.start(opts)
		Must(t, closed.client.Close())
		for version := range 50 {
			Equal(t, "value", b.read("k"), version)
			hits := b.Stats().LocalHits
			b.read("k")
			Equal(t, "from L1", b.Stats().LocalHits, hits+1)
			f.db.commit("k")
			Must(t, Receive(t, Go(func() error { return a.Delete(ctx, "k") })))
		}
	})
}

func TestDeadStrictReaderDelaysWritesOnce(t *testing.T) {
	f := oneServer(t)
	writer := f.start(options{})
	dead := f.start(options{Strict: true, MaxLag: 300 * time.Millisecond})
	dead.net.Reset(faultnet.All)
	Eventually(t, "a write has nobody to ask after", func() bool {
		checks := writer.net.Count(faultnet.Script("acks"))
		writer.update("k")
		return checks.Commands.Load() == 0
	})

	// It answers the outage from the loader alone.
	dead.read("k")
	dead.read("k")
	Equal(t, "loads", f.db.loadsOf("k"), 2)
}

func TestWriteThatStopsWaitingSaysSo(t *testing.T) {
	f := oneServer(t)
	writer := f.start(options{})
	reader := f.start(options{Strict: true, MaxLag: time.Hour})
	reader.read("k")
	reader.net.Reset(faultnet.All)
	ended, cancel := context.WithCancel(ctx)
	cancel()
	is(t, writer.Delete(ended, "k"), context.Canceled)
	Equal(t, "in L2", f.inL2("k"), false)
}

func TestStrictCallerWithoutALeaseTakesTheNextFlight(t *testing.T) {
	f := oneServer(t)
	rdb, net := f.redis.FaultyClient(t)
	net.Reset(faultnet.All)
	a := f.launch(options{Strict: true, MaxLag: time.Hour}, rdb, net)
	load := a.holdLoad("k")
	f.start(options{}).update("k")
	late := a.join("k")
	load.finish(nil)
	Equal(t, "late caller", Receive(t, late), result{value: 1})
}
