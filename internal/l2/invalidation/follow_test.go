package invalidation

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func (in *instance) resting() bool {
	in.waking.Lock()
	defer in.waking.Unlock()
	return in.wokeAt == 0
}

// putToRest has an instance's last read lie far in the past. It gets no turn from its Rota.
func (in *instance) putToRest() {
	in.catchUp()
	in.IdlePoller.mu.Lock()
	in.IdlePoller.timer = time.AfterFunc(time.Hour, func() {})
	in.IdlePoller.mu.Unlock()
	Eventually(in.t, "the follower rests", func() bool {
		if in.resting() {
			return true
		}
		in.used.Store(false)
		in.usedAt.Store(int64(monotime.Never))
		in.nudge()
		return false
	})
	Eventually(in.t, "its last nudge is served", in.resting)
}

func TestUseEndsARest(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.join(Config{}), f.follow(Config{})
	reader.putToRest()
	Equal(t, "unchecked", reader.Unchecked(), true)
	writer.write(Keys, 1)
	written := monotime.Now()
	reader.MarkActive()
	Eventually(t, "the reader is current", func() bool { return reader.Watermark() > written && !reader.Unchecked() })
	reader.wantDrops("all 1")
}

func TestLongRestIsNoLagButAnOutageIs(t *testing.T) {
	const maxLag = 50 * time.Millisecond
	in := newFleet(t).follow(Config{MaxLag: maxLag})
	in.putToRest()
	Eventually(t, "its answer is old", func() bool { return monotime.Now() > in.Watermark().Add(maxLag) })
	Equal(t, "lag", in.Lag(), 0)
	in.net.Reset(faultnet.All)
	in.IdlePoller.round()
	Eventually(t, "it lags", func() bool { return in.Lag() > maxLag && !in.Unchecked() })
	in.net.Heal()
	Eventually(t, "it rests again", in.resting)
}

func TestRestingStrictReaderAcknowledgesAndRenewsNothing(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	reader := f.follow(Config{Strict: true})
	reader.putToRest()
	asOf := reader.Watermark()
	w := writer.write(Keys, 1)
	Equal(t, "its lease stands", w.HasReaders(), true)
	done := await(ctx, w)
	reader.hear(w)
	Must(t, Receive(t, done))
	Eventually(t, "it rests again", reader.resting)
	Equal(t, "as of", reader.Watermark(), asOf)
}

func TestStrictReaderWhoseLeaseHasLapsedTakesANewOneToCatchUp(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	reader := f.follow(Config{Strict: true, MaxLag: 50 * time.Millisecond})
	reader.putToRest()
	Eventually(t, "no write waits for it", func() bool { return !writer.write(Keys, 1).HasReaders() })
	asked := reader.net.Count(faultnet.Script("ask"))
	reader.hear(writer.write(Keys, 2)) // past a gap, so it asks
	Eventually(t, "it has asked", func() bool { return asked.Commands.Load() > 0 && reader.resting() })
	Equal(t, "it is current without a lease", monotime.Now() < reader.Watermark().Add(reader.MaxLag), false)
	reader.catchUp()
	Eventually(t, "writes wait for it", func() bool { return writer.write(Keys, 3).HasReaders() })
}

func TestRestingWitnessNoticesARollbackInItsTurn(t *testing.T) {
	f := newFleet(t)
	witness := f.follow(Config{})
	witness.putToRest()
	restore := f.backup()
	lost := witness.write(Keys, 1).At
	restore()
	witness.IdlePoller.round()
	Eventually(t, "the epoch rises", func() bool { return witness.Position().Epoch > lost.Epoch })
}

func TestStrictReaderWithoutHintsStaysAwakeWhileItsLeaseLasts(t *testing.T) {
	in := newFleet(t).join(Config{Strict: true})
	in.used.Store(false)
	in.usedAt.Store(int64(monotime.Never))
	in.deaf.Store(true)
	Equal(t, "rests with a lease", in.rest(), false)
	in.asOf.Store(int64(monotime.Never))
	Equal(t, "rests without one", in.rest(), true)
}
