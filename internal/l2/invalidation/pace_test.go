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

// smallFleet is SMALL_FLEET in pace.lua.
const smallFleet = 32

// A channel receives the notifications of a fleet's cache.
type channel struct {
	*fleet
	messages <-chan *redis.Message
}

// subscribe adds n subscribers, and returns the last one's channel.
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

// deliver gives instances the notifications published since its last call, and returns the kinds.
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

// pace sets when the next notification is due, and the gap between later ones.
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

func (f *fleet) holdNotifications() { f.pace(time.Hour, time.Hour) }

// writeUpTo writes keys 1 to n, and returns the drops that they cause, for wantDrops.
func (in *instance) writeUpTo(n keyid.ID) (drops string) {
	for id := range n {
		in.write(Keys, id+1)
		drops += fmt.Sprint(" ", id+1)
	}
	return drops[1:]
}

func flushIn(w *Write) time.Duration {
	return time.Duration(w.Op.Reply.([]any)[2].(int64)) * time.Microsecond
}

func TestOnlyALargeFleetsNotificationsAreSpaced(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	messages := f.subscribe(smallFleet)
	writer.writeUpTo(20)
	Equal(t, "notifications in a small fleet", messages.deliver(), strings.Repeat("r", 20))
	Equal(t, "it has a pace", f.admin.HExists(ctx, key, "pace").Val(), false)

	f.subscribe(1)
	writer.writeUpTo(4)
	Equal(t, "notifications in a large one, after a quiet spell", messages.deliver(), "rrrr")
	Equal(t, "its gap", strings.Fields(f.admin.HGet(ctx, key, "pace").Val())[4], fmt.Sprint(30*7*(smallFleet+1)))
}

func TestHeldRecordsShareANotification(t *testing.T) {
	for held, kinds := range map[keyid.ID]string{1: "m", 7: "m", 8: "m", 200: "m"} {
		t.Run(fmt.Sprint(held), func(t *testing.T) {
			f := newFleet(t)
			writer := f.join(Config{})
			reader := f.join(Config{Tombstones: new(Tombstones)})
			messages := f.subscribe(1)
			f.holdNotifications()
			drops := writer.writeUpTo(held)
			Equal(t, "notifications before one is due", messages.deliver(), "")
			f.pace(0, time.Hour)
			last := writer.write(Tags, 500, 501)
			Equal(t, "notifications", messages.deliver(reader, writer), kinds)
			for _, in := range []*instance{reader, writer} {
				Equal(t, "requests a poll", in.wantsToPoll(), false)
				Equal(t, "position", in.Position(), last.At)
				in.catchUp() // A wrong record ID would look like a rollback.
				in.wantDrops(drops)
			}
			Equal(t, "the tag has a tombstone", reader.Tombstones.DeletedSince(0, []keyid.ID{501}), true)
		})
	}
}

func TestFirstWriterOfAGapFlushesBeforeTheOthers(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	f.holdNotifications()
	first := flushIn(writer.write(Keys, 1))
	second := flushIn(writer.write(Keys, 2))
	Equal(t, "the first flushes when a notification is due", first > 0 && first <= time.Hour, true)
	Equal(t, "the second flushes later, as a fallback", second > 2*time.Hour, true)
}

func TestLastWriteOfAStreamIsPublishedByItsWriter(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	reader := f.join(Config{})
	messages := f.subscribe(1)
	f.holdNotifications()
	w := writer.write(Keys, 1)
	writer.flushAfter(0, w.At) // Act as if the hour of waiting were over.
	Eventually(t, "it requests a poll", writer.wantsToPoll)
	writer.catchUp()
	Equal(t, "notifications", messages.deliver(reader), "r")
	reader.wantDrops("1")
}

func TestWriterThatWasNotifiedOfItsRecordDoesNotFlush(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	f.holdNotifications()
	w := writer.write(Keys, 1)
	writer.catchUp()
	Equal(t, "to flush, after a poll response", writer.unpublishedLocked(w.At), w.At.Seq)
	writer.receive(w)
	Equal(t, "to flush, after the notification", writer.unpublishedLocked(w.At), 0)
}

func TestWhatEndsAHold(t *testing.T) {
	for name, end := range map[string]func(f *fleet, writer *instance){
		"Close":       func(_ *fleet, writer *instance) { writer.Close() },
		"Clear":       func(_ *fleet, writer *instance) { writer.write(Clear) },
		"much weight": func(_ *fleet, writer *instance) { writer.fill(Keys, 3*MaxIDs) },
		"a Strict reader": func(f *fleet, writer *instance) {
			f.join(Config{Strict: true})
			writer.write(Keys, 2)
		},
		"anybody's poll": func(f *fleet, _ *instance) {
			f.pace(0, time.Hour)
			f.join(Config{})
		},
		"an earlier clock": func(f *fleet, writer *instance) {
			f.pace(time.Hour, time.Second)
			writer.write(Keys, 2)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			writer := f.join(Config{})
			reader := f.join(Config{})
			messages := f.subscribe(1)
			f.holdNotifications()
			writer.write(Keys, 1)
			end(f, writer)
			messages.deliver(reader)
			Equal(t, "position", reader.Position(), writer.Position())
			// Only the first Strict reader makes the others poll, to learn of its lease.
			Equal(t, "requests a poll", reader.wantsToPoll(), name == "a Strict reader")
		})
	}
}

func TestHeldNotificationIsNotReportedLost(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.join(Config{}), f.join(Config{})
	f.holdNotifications()
	writer.write(Keys, 1)
	reader.catchUp()
	for range 3 {
		reader.checkNotifications()
	}
	Equal(t, "reports", reader.lostReports.Load(), 0)
}

func TestLargeFleetsPollResponseLeavesItsRecordsToTheNotifications(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.join(Config{}), f.join(Config{})
	f.holdNotifications()
	first := writer.write(Keys, 1)
	second := writer.write(Keys, 2)
	before, sentAt := reader.Watermark(), monotime.Now()
	Must(t, reader.pollSince(sentAt))
	reader.receive(first)
	Equal(t, "the watermark, short of the head", reader.Watermark(), before)
	reader.receive(second, writer.write(Keys, 3))
	Equal(t, "current as of the poll", reader.Watermark() >= sentAt, true)
	reader.wantDrops("1 2 3")

	writer.write(Keys, 4)
	reader.confirmedAt.Store(monotime.Never) // Act as if the notifications of a poll never came.
	Must(t, reader.pollSince(monotime.Now()))
	reader.wantDrops("4")
}

func TestNotificationsOfAnotherHistoryDoNotMoveTheWatermark(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	other := f.join(Config{})
	reader := f.join(Config{})
	f.holdNotifications()
	restore := f.backup()
	lost := []*Write{writer.write(Keys, 1), writer.write(Keys, 2)}
	restore()
	other.write(Keys, 3)
	before := reader.Watermark()
	Must(t, reader.pollSince(monotime.Now()))
	for _, w := range lost {
		reader.receive(w)
		Equal(t, "the watermark", reader.Watermark(), before)
	}
}

func TestRollbackOfASharedNotificationIsNoticed(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	reader := f.join(Config{})
	messages := f.subscribe(1)
	f.holdNotifications()
	restore := f.backup()
	drops := writer.writeUpTo(10)
	writer.Close()
	Equal(t, "notifications", messages.deliver(reader), "m")
	restore()
	reader.catchUp()
	reader.wantDrops(drops + " all")
}

func TestDamagedNotificationIsAppliedUpToTheDamage(t *testing.T) {
	in := newFleet(t).join(Config{})
	at := in.Position()
	body := fmt.Sprintf("k %d %d a b %s,k c %s,,k d %s", at.Epoch, at.Seq+1, keyid.Format(1), keyid.Format(2), keyid.Format(3))
	in.HandleNotification(notification.LogRecords, body)
	in.wantDrops("1 2")
}
