package cache_test

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover promise 4: once a write has returned, no Strict instance serves the older
// value.

func TestStrictReaderNeverSeesTheOlderValue(t *testing.T) {
	eachWrite(t, func(t *testing.T, f *fleet, write func(*instance) error) {
		opts := tagged(options{Strict: true, MaxLag: time.Second})
		writer := f.start(tagged(options{}))
		unnotified := f.start(opts)
		cut := f.start(opts)
		unnotified.read("k")
		cut.read("k")
		unnotified.net.DropMessages()
		cut.net.Reset(faultnet.All)
		Must(t, write(writer))
		Equal(t, "a reader without notifications", unnotified.read("k"), 1)
		Equal(t, "a reader without Redis", cut.read("k"), 1)
	})
}

func TestStrictWritesNeedOnlyAcknowledgements(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		// With this MaxLag, a write that waited for a lease to end would hang the test.
		opts := options{Strict: true, MaxLag: time.Hour}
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
	Eventually(t, "a write waits for no acknowledgement", func() bool {
		checks := writer.net.Count(faultnet.Script("acks"))
		writer.update("k")
		return checks.Commands.Load() == 0
	})

	// The cut-off instance answers from the loader alone.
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
	wantError(t, writer.Delete(ended, "k"), context.Canceled)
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
