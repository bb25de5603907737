package invalidation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/notification"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// smallFleet is as in pace.lua.
const smallFleet = 32

// A channel has the hints of a fleet's cache.
type channel struct {
	*fleet
	messages <-chan *redis.Message
}

// subscribe adds n subscribers, and returns the channel as the last one hears it.
func (f *fleet) subscribe(n int) (c channel) {
	for range n {
		sub := f.admin.Subscribe(ctx, notification.Channel("test"))
		f.t.Cleanup(func() { _ = sub.Close() })
		_, err := sub.Receive(ctx)
		Must(f.t, err)
		c = channel{f, sub.Channel()}
	}
	return c
}

// deliver gives instances the hints that have been published since it was last called, and returns
// their kinds.
func (c channel) deliver(to ...*instance) (kinds string) {
	Must(c.t, c.admin.Publish(ctx, notification.Channel("test"), "end").Err())
	for {
		cache, kind, body := notification.Split(Receive(c.t, c.messages).Payload)
		if cache == "end" {
			return kinds
		}
		for _, in := range to {
			in.HandleNotification(kind, body)
		}
		kinds += kind
	}
}

// pace makes the next hint due after some time, and then every gap.
func (f *fleet) pace(after, gap time.Duration) {
	fields := strings.Fields(f.admin.HGet(ctx, key, "pace").Val())
	if len(fields) == 0 {
		head := f.admin.HGet(ctx, key, "head").Val()
		fields = []string{head, head, "0", "", "", "0"}
	}
	fields[3] = fmt.Sprint(f.admin.Time(ctx).Val().Add(after).UnixMicro())
	fields[4] = fmt.Sprint(gap.Microseconds())
	Must(f.t, f.admin.HSet(ctx, key, "pace", strings.Join(fields, " ")).Err())
}

func (f *fleet) holdHints() { f.pace(time.Hour, time.Hour) }

// writeUpTo writes keys 1 to n, and returns what an instance then drops.
func (in *instance) writeUpTo(n keyid.ID) (drops string) {
	for id := range n {
		in.write(Keys, id+1)
		drops += fmt.Sprint(" ", id+1)
	}
	return drops[1:]
}

func flushIn(w *Write) time.Duration {
	return time.Duration(w.Op.Reply.([]any)[3].(int64)) * time.Microsecond
}

func TestOnlyALargeFleetsHintsAreSpaced(t *testing.T) {
	f := newFleet(t)
	writer, hints := f.join(Config{}), f.subscribe(smallFleet)
	writer.writeUpTo(20)
	Equal(t, "hints in a small fleet", hints.deliver(), strings.Repeat("r", 20))
	Equal(t, "it has a pace", f.admin.HExists(ctx, key, "pace").Val(), false)

	f.subscribe(1)
	writer.writeUpTo(4)
	Equal(t, "hints in a large one, after a lull", hints.deliver(), "rrrr")
	Equal(t, "its gap", strings.Fields(f.admin.HGet(ctx, key, "pace").Val())[4], fmt.Sprint(30*7*(smallFleet+1)))
}

func TestHeldRecordsShareAHint(t *testing.T) {
	for held, kinds := range map[keyid.ID]string{7: "rrrrrrrr", 8: "m", 200: "m"} {
		t.Run(fmt.Sprint(held), func(t *testing.T) {
			f := newFleet(t)
			writer := f.join(Config{})
			reader := f.join(Config{Tombstones: new(Tombstones)})
			hints := f.subscribe(1)
			f.holdHints()
			drops := writer.writeUpTo(held)
			Equal(t, "hints before one is due", hints.deliver(), "")
			f.pace(0, time.Hour)
			last := writer.write(Tags, 500, 501)
			Equal(t, "hints", hints.deliver(reader, writer), kinds)
			for _, in := range []*instance{reader, writer} {
				Equal(t, "calls for a question", in.wantsToAsk(), false)
				Equal(t, "position", in.Position(), last.At)
				in.catchUp() // a wrong stamp would pass for a rollback
				in.wantDrops(drops)
			}
			Equal(t, "the tag is marked", reader.Tombstones.DeletedSince(0, []keyid.ID{501}), true)
		})
	}
}

func TestFirstWriterOfAGapFlushesBeforeTheOthers(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	f.holdHints()
	first := flushIn(writer.write(Keys, 1))
	second := flushIn(writer.write(Keys, 2))
	Equal(t, "the first flushes when a hint is due", first > 0 && first <= time.Hour, true)
	Equal(t, "the second stands in", second > 2*time.Hour, true)
}

func TestLastWriteOfAStreamIsPublishedByItsWriter(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	reader := f.join(Config{})
	hints := f.subscribe(1)
	f.holdHints()
	w := writer.write(Keys, 1)
	writer.flushAfter(0, w.At) // its hour is up
	Eventually(t, "it calls for a question", writer.wantsToAsk)
	writer.catchUp()
	Equal(t, "hints", hints.deliver(reader), "r")
	reader.wantDrops("1")
}

func TestWriterThatHasHeardItsRecordDoesNotFlush(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	f.holdHints()
	w := writer.write(Keys, 1)
	writer.catchUp()
	Equal(t, "to flush, after an answer", writer.untoldLocked(w.At), w.At.Seq)
	writer.hear(w)
	Equal(t, "to flush, after the hint", writer.untoldLocked(w.At), 0)
}

func TestWhatEndsAHold(t *testing.T) {
	for name, end := range map[string]func(f *fleet, writer *instance){
		"Close":              func(_ *fleet, writer *instance) { writer.Close() },
		"Clear":              func(_ *fleet, writer *instance) { writer.write(Clear) },
		"much weight":        func(_ *fleet, writer *instance) { writer.fill(Keys, 3*MaxIDs) },
		"a Strict reader":    func(f *fleet, writer *instance) { f.join(Config{Strict: true}); writer.write(Keys, 2) },
		"anybody's question": func(f *fleet, _ *instance) { f.pace(0, time.Hour); f.join(Config{}) },
		"an earlier clock":   func(f *fleet, writer *instance) { f.pace(time.Hour, time.Second); writer.write(Keys, 2) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			writer := f.join(Config{})
			reader := f.join(Config{})
			hints := f.subscribe(1)
			f.holdHints()
			writer.write(Keys, 1)
			end(f, writer)
			hints.deliver(reader)
			Equal(t, "position", reader.Position(), writer.Position())
			// The first Strict reader makes the others ask for its lease. Nothing else calls for a
			// question.
			Equal(t, "calls for a question", reader.wantsToAsk(), name == "a Strict reader")
		})
	}
}

func TestNothingIsHeldWhileAnOlderReleaseWrites(t *testing.T) {
	f := newFleet(t)
	writer, hints := f.join(Config{}), f.subscribe(smallFleet+1)
	f.holdHints()
	writer.write(Keys, 1)
	pace := f.admin.HGet(ctx, key, "pace").Val()
	writer.write(Keys, 2) // as a release would that leaves the pace alone, and publishes by itself
	Must(t, f.admin.HSet(ctx, key, "pace", pace).Err())

	writer.write(Keys, 3)
	Equal(t, "hints of the held record and the new one", hints.deliver(), "rr")
	f.holdHints()
	writer.write(Keys, 4)
	Equal(t, "hints of the next", hints.deliver(), "r")
}

func TestHeldHintIsNotMissing(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.join(Config{}), f.join(Config{})
	f.holdHints()
	writer.write(Keys, 1)
	reader.catchUp()
	for range 3 {
		reader.checkHints()
	}
	Equal(t, "reports", reader.missing.Load(), 0)
}

func TestLargeFleetsAnswerLeavesItsRecordsToTheHints(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.join(Config{}), f.join(Config{})
	f.holdHints()
	first := writer.write(Keys, 1)
	second := writer.write(Keys, 2)
	before, asked := reader.Watermark(), monotime.Now()
	Must(t, reader.keepUp(asked))
	reader.hear(first)
	Equal(t, "as of, short of the head", reader.Watermark(), before)
	reader.hear(second, writer.write(Keys, 3))
	Equal(t, "current as of the question", reader.Watermark() >= asked, true)
	reader.wantDrops("1 2 3")

	writer.write(Keys, 4)
	reader.provedAt.Store(int64(monotime.Never)) // as after a question whose hints never came
	Must(t, reader.keepUp(monotime.Now()))
	reader.wantDrops("4")
}

func TestHintsOfAnotherHistoryProveNothing(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	other := f.join(Config{})
	reader := f.join(Config{})
	f.holdHints()
	restore := f.backup()
	lost := []*Write{writer.write(Keys, 1), writer.write(Keys, 2)}
	restore()
	other.write(Keys, 3)
	before := reader.Watermark()
	Must(t, reader.keepUp(monotime.Now()))
	for _, w := range lost {
		reader.hear(w)
		Equal(t, "as of", reader.Watermark(), before)
	}
}

func TestRollbackOfASharedHintIsNoticed(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	reader := f.join(Config{})
	hints := f.subscribe(1)
	f.holdHints()
	restore := f.backup()
	drops := writer.writeUpTo(10)
	writer.Close()
	Equal(t, "hints", hints.deliver(reader), "m")
	restore()
	reader.catchUp()
	reader.wantDrops(drops + " all")
}

func TestDamagedHintIsAppliedUpToTheDamage(t *testing.T) {
	in := newFleet(t).join(Config{})
	at := in.Position()
	in.HandleNotification(notification.LogRecords, fmt.Sprintf("k %d %d a b %s,k c %s,,k d %s", at.Epoch, at.Seq+1, keyid.Format(1), keyid.Format(2), keyid.Format(3)))
	in.wantDrops("1 2")
}
