package cache_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These tests cover promise 1: a miss is loaded once for the whole fleet.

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
		// The lease is long enough to survive a stall of the machine.
		opts := options{LockLease: 4 * time.Second}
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

func TestWaiterIsWokenByANotification(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a, b := f.start(options{}), f.start(options{})
		notifications := f.admin.Subscribe(ctx, f.prefix+":hints")
		defer notifications.Close()
		_, err := notifications.Receive(ctx)
		Must(t, err)

		load := a.holdLoad("k")
		waiter := b.goRead("k")
		f.awaitWaiter("k")
		load.finish(nil)
		Equal(t, "waiter", Receive(t, waiter), result{})
		Equal(t, "loads avoided", b.Stats().LoadsAvoided, 1)
		for !strings.HasPrefix(Receive(t, notifications.Channel()).Payload, "c w ") {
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

func TestLostReplyToAcquireKeepsTheLease(t *testing.T) {
	eachTopology(t, func(t *testing.T, f *fleet) {
		a := f.start(options{LockLease: time.Hour})
		lost := a.net.LoseReply(faultnet.Script("fetch"))
		Equal(t, "result", Receive(t, a.goRead("k")), result{})
		Receive(t, lost.Reached())
		Equal(t, "stored", f.inL2("k"), true)
	})
}
