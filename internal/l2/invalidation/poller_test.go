package invalidation

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func (in *instance) isIdle() bool {
	in.startMu.Lock()
	defer in.startMu.Unlock()
	return in.startedAt == 0
}

// makeIdle moves an instance's last read far into the past, and waits until it is idle. Its
// IdlePoller gives it no turn.
func (in *instance) makeIdle() {
	in.catchUp()
	in.IdlePoller.mu.Lock()
	in.IdlePoller.timer = time.AfterFunc(time.Hour, func() {})
	in.IdlePoller.mu.Unlock()
	Eventually(in.t, "the instance is idle", func() bool {
		if in.isIdle() {
			return true
		}
		in.wasRead.Store(false)
		in.lastReadAt.Store(monotime.Never)
		in.requestPoll()
		return false
	})
	Eventually(in.t, "its last requested poll has ended", in.isIdle)
}

func TestReadRestartsAnIdlePoller(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.join(Config{}), f.joinPolling(Config{})
	reader.makeIdle()
	Equal(t, "unchecked", reader.IdleSinceLastPoll(), true)
	writer.write(Keys, 1)
	written := monotime.Now()
	reader.MarkActive()
	Eventually(t, "the reader is current", func() bool { return reader.Watermark() > written && !reader.IdleSinceLastPoll() })
	reader.wantDrops("all 1")
}

func TestIdleTimeIsNotLagButAnOutageIs(t *testing.T) {
	const maxLag = 50 * time.Millisecond
	in := newFleet(t).joinPolling(Config{MaxLag: maxLag})
	in.makeIdle()
	Eventually(t, "its watermark is old", func() bool { return monotime.Now() > in.Watermark().Add(maxLag) })
	Equal(t, "lag", in.Lag(), 0)
	in.net.Reset(faultnet.All)
	in.IdlePoller.round()
	Eventually(t, "it lags", func() bool { return in.Lag() > maxLag && !in.IdleSinceLastPoll() })
	in.net.Heal()
	Eventually(t, "it is idle again", in.isIdle)
}

func TestIdleStrictReaderAcknowledgesAndRenewsNothing(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	reader := f.joinPolling(Config{Strict: true})
	reader.makeIdle()
	watermark := reader.Watermark()
	w := writer.write(Keys, 1)
	Equal(t, "it still holds its lease", w.HasReaders(), true)
	done := await(ctx, w)
	reader.receive(w)
	Must(t, Receive(t, done))
	Eventually(t, "it is idle again", reader.isIdle)
	Equal(t, "the watermark", reader.Watermark(), watermark)
}

func TestStrictReaderWhoseLeaseHasEndedTakesANewOneToCatchUp(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	reader := f.joinPolling(Config{Strict: true, MaxLag: 50 * time.Millisecond})
	reader.makeIdle()
	Eventually(t, "no write waits for it", func() bool { return !writer.write(Keys, 1).HasReaders() })
	polls := reader.net.Count(faultnet.Script("poll"))
	reader.receive(writer.write(Keys, 2)) // The record is past a gap, so the reader polls.
	Eventually(t, "it has polled", func() bool { return polls.Commands.Load() > 0 && reader.isIdle() })
	Equal(t, "it is current without a lease", monotime.Now() < reader.Watermark().Add(reader.MaxLag), false)
	reader.catchUp()
	Eventually(t, "writes wait for it", func() bool { return writer.write(Keys, 3).HasReaders() })
}

func TestIdleInstanceNoticesARollbackInItsTurn(t *testing.T) {
	f := newFleet(t)
	detector := f.joinPolling(Config{})
	detector.makeIdle()
	restore := f.backup()
	lost := detector.write(Keys, 1).At
	restore()
	detector.IdlePoller.round()
	Eventually(t, "the epoch rises", func() bool { return detector.Position().Epoch > lost.Epoch })
}

func TestStrictReaderWithoutNotificationsKeepsPollingWhileItsLeaseLasts(t *testing.T) {
	in := newFleet(t).join(Config{Strict: true})
	in.wasRead.Store(false)
	in.lastReadAt.Store(monotime.Never)
	in.unsubscribed.Store(true)
	Equal(t, "goes idle with a lease", in.tryGoIdle(), false)
	in.watermark.Store(monotime.Never)
	Equal(t, "goes idle without one", in.tryGoIdle(), true)
}
