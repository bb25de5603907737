package invalidation

import (
	"testing"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func TestLostWriteAheadOfTheCursorIsNoticed(t *testing.T) {
	for name, goOn := range map[string]func(witness *instance, others []*Write){
		"nothing":       func(*instance, []*Write) {},
		"hints":         func(witness *instance, others []*Write) { witness.hear(others...) },
		"its own write": func(witness *instance, _ []*Write) { witness.write(Keys, 6) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			witness, other := f.join(Config{}), f.join(Config{})
			restore := f.backup()
			other.write(Keys, 1) // its hint is held, and lost with the primary
			lost := witness.write(Keys, 2).At
			restore()
			third := f.join(Config{})
			goOn(witness, []*Write{third.write(Keys, 3), third.write(Keys, 4), third.write(Keys, 5)})
			witness.catchUp()
			Equal(t, "the epoch rose", witness.Position().Epoch > lost.Epoch, true)
		})
	}
}

func TestLostWriteOfAnEpochNotYetReachedIsNoticed(t *testing.T) {
	f := newFleet(t)
	witness, other := f.join(Config{}), f.join(Config{})
	restore := f.backup()
	other.write(Clear)
	lost := witness.write(Keys, 1).At
	restore()
	witness.catchUp()
	Equal(t, "the epoch rose", witness.Position().Epoch > lost.Epoch, true)
}

func TestLostWriteBeforeTheFirstAnswerIsNoticed(t *testing.T) {
	f := newFleet(t)
	f.join(Config{})
	witness := f.join(Config{})
	witness.mu.Lock()
	witness.view = view{ahead: map[int64]applied{}} // as before the first answer
	witness.mu.Unlock()
	restore := f.backup()
	lost := witness.write(Keys, 1).At
	restore()
	witness.catchUp()
	Equal(t, "the epoch rose", witness.Position().Epoch > lost.Epoch, true)
}

func TestProofAtThePointOfAResetIsRedeemed(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.join(Config{}), f.join(Config{})
	f.holdHints()
	held := reader.net.HoldReply(faultnet.Script("ask"))
	asked := monotime.Now()
	done := Go(func() error { return reader.keepUp(asked) })
	Receive(t, held.Reached())
	reader.hear(writer.write(Keys, 1))
	held.Release()
	Must(t, Receive(t, done))
	first := reader.Watermark() >= asked
	Must(t, reader.keepUp(monotime.Now()))
	Equal(t, "current after that answer, and after the next", [2]bool{first, reader.Watermark() >= asked}, [2]bool{true, true})
}

func TestToldOfALostHistoryStopsNoFlush(t *testing.T) {
	f := newFleet(t)
	writer, other := f.join(Config{}), f.join(Config{})
	f.holdHints()
	restore := f.backup()
	other.writeUpTo(5)
	f.pace(0, 0)
	f.subscribe(smallFleet + 1)
	Must(t, writer.keepUp(monotime.Now())) // publishes the five; the hints are lost with the primary
	restore()
	writer.catchUp()
	w := writer.write(Keys, 9)
	Equal(t, "held", flushIn(w) > 0, true)
	writer.mu.Lock()
	defer writer.mu.Unlock()
	Equal(t, "to flush", writer.untoldLocked(w.At), w.At.Seq)
}
