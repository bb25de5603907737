package invalidation

import (
	"testing"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestLostWriteAheadOfTheOffsetIsNoticed(t *testing.T) {
	for name, afterRollback := range map[string]func(detector *instance, others []*Write){
		"nothing":       func(*instance, []*Write) {},
		"notifications": func(detector *instance, others []*Write) { detector.receive(others...) },
		"its own write": func(detector *instance, _ []*Write) { detector.write(Keys, 6) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			detector, other := f.join(Config{}), f.join(Config{})
			restore := f.backup()
			other.write(Keys, 1) // Its notification is held, and is lost with the primary.
			lost := detector.write(Keys, 2).At
			restore()
			third := f.join(Config{})
			afterRollback(detector, []*Write{third.write(Keys, 3), third.write(Keys, 4), third.write(Keys, 5)})
			detector.catchUp()
			Equal(t, "the epoch rose", detector.Position().Epoch > lost.Epoch, true)
		})
	}
}

func TestLostWriteOfAnEpochNotYetReachedIsNoticed(t *testing.T) {
	f := newFleet(t)
	detector, other := f.join(Config{}), f.join(Config{})
	restore := f.backup()
	other.write(Clear)
	lost := detector.write(Keys, 1).At
	restore()
	detector.catchUp()
	Equal(t, "the epoch rose", detector.Position().Epoch > lost.Epoch, true)
}

func TestLostWriteBeforeTheFirstPollIsNoticed(t *testing.T) {
	f := newFleet(t)
	f.join(Config{})
	detector := f.join(Config{})
	detector.mu.Lock()
	detector.applyState = applyState{ahead: map[int64]recordLink{}} // This is the state before the first poll.
	detector.mu.Unlock()
	restore := f.backup()
	lost := detector.write(Keys, 1).At
	restore()
	detector.catchUp()
	Equal(t, "the epoch rose", detector.Position().Epoch > lost.Epoch, true)
}

func TestPendingWatermarkAtTheRecordOfAResetIsConfirmed(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.join(Config{}), f.join(Config{})
	f.holdNotifications()
	held := reader.net.HoldReply(faultnet.Script("poll"))
	sentAt := monotime.Now()
	done := Go(func() error { return reader.pollSince(sentAt) })
	Receive(t, held.Reached())
	reader.receive(writer.write(Keys, 1))
	held.Release()
	Must(t, Receive(t, done))
	first := reader.Watermark() >= sentAt
	Must(t, reader.pollSince(monotime.Now()))
	Equal(t, "current after that poll, and after the next", [2]bool{first, reader.Watermark() >= sentAt}, [2]bool{true, true})
}

func TestRecordsPublishedInALostHistoryPreventNoFlush(t *testing.T) {
	f := newFleet(t)
	writer, other := f.join(Config{}), f.join(Config{})
	f.holdNotifications()
	restore := f.backup()
	other.writeUpTo(5)
	f.pace(0, 0)
	f.subscribe(smallFleet + 1)
	Must(t, writer.pollSince(monotime.Now())) // The poll publishes all five, but nobody receives them.
	restore()
	writer.catchUp()
	w := writer.write(Keys, 9)
	Equal(t, "held", flushIn(w) > 0, true)
	writer.mu.Lock()
	defer writer.mu.Unlock()
	Equal(t, "to flush", writer.unpublishedLocked(w.At), w.At.Seq)
}
