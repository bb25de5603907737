package cache_test

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover promise 2: a write beats a load that is under way.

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

func TestL2ReadSeesAWriteBeforeItsNotification(t *testing.T) {
	t.Parallel()
	for name, write := range writes {
		f := newFleet(t, Start(t))
		opts := tagged(options{MaxLag: time.Hour})
		a, unnotified := f.start(opts), f.start(opts)
		unnotified.net.DropMessages()
		a.read("k")
		f.db.commit("k")
		Must(t, write(a))
		Equal(t, name, unnotified.read("k"), 1)
	}
}

func TestLateAcquireCannotReviveARevokedLease(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a, b := f.start(options{}), f.start(options{})
		acquire := a.net.Capture(faultnet.Script("fetch"))
		load := a.holdLoad("k")
		b.update("k")
		Receive(t, acquire.Reached())
		Must(t, acquire.Replay())
		Equal(t, "the replayed command took the lock", f.lock("k") != "", true)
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
		steps := []*faultnet.Rule{a.net.Capture(faultnet.Script("force_acquire")), a.net.Capture(faultnet.Script("replace"))}
		Must(t, a.Set(ctx, "k", 7))
		Equal(t, "stored", f.inL2("k"), true)
		Must(t, a.Delete(ctx, "k"))
		for _, step := range steps {
			Receive(t, step.Reached())
			Must(t, step.Replay())
		}
		Equal(t, "stored by the replayed Set", f.inL2("k"), false)
	})
}
