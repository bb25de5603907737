package invalidation

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/notification"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These are the limits in log.lua, counted in key or tag IDs.
const (
	logCap    = 1 << 16
	tagLogCap = 1 << 17
	page      = 14 << 10
)

func TestEachRecordIsAppliedOnceInAnyOrder(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.join(Config{}), f.join(Config{})
	// In events, a digit delivers that record's notification, and ? is a poll.
	for events, drops := range map[string]string{
		"123?": "1 2 3", "321?": "3 2 1", "?123": "1 2 3", "2?31": "2 1 3", "3311?2?": "3 1 2", "?": "1 2 3",
	} {
		writes := []*Write{writer.write(Keys, 1), writer.write(Keys, 2), writer.write(Keys, 3)}
		for _, event := range events {
			if event == '?' {
				reader.catchUp()
			} else {
				reader.receive(writes[event-'1'])
			}
		}
		reader.wantDrops(drops)
		Equal(t, "position after "+events, reader.Position(), writes[2].At)
		writer.receive(writes...)
		writer.catchUp()
		writer.wantDrops("1 2 3")
	}
}

func TestRecordIsPublishedAsItsNotification(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.join(Config{}), f.join(Config{})
	sub := f.admin.Subscribe(ctx, notification.Channel("test"))
	defer sub.Close()
	_, err := sub.Receive(ctx)
	Must(t, err)
	writer.write(Keys, 7)
	cache, kind, body := notification.Split(Receive(t, sub.Channel()).Payload)
	Equal(t, "cache", cache, "users")
	reader.HandleNotification(kind, body)
	reader.wantDrops("7")
}

func TestNotificationPastAMissingOneRequestsAPoll(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	reader := f.join(Config{Tombstones: new(Tombstones)})
	first := writer.write(Keys, 1)
	_ = writer.write(Keys, 2)
	third := writer.write(Keys, 3)
	watermark := reader.Watermark()
	reader.receive(first)
	Equal(t, "polls after a notification in order", reader.wantsToPoll(), false)
	reader.receive(third)
	Equal(t, "polls", reader.wantsToPoll(), true)
	Equal(t, "behind", reader.Behind(third.At), true)
	Equal(t, "the watermark, after notifications alone", reader.Watermark(), watermark)
	reader.catchUp()
	Equal(t, "behind after the poll", reader.Behind(third.At), false)
}

func TestUnexpectedNotifications(t *testing.T) {
	in := newFleet(t).join(Config{})
	at := in.Position()
	in.HandleNotification(notification.LogRecord, "nonsense")
	in.HandleNotification(notification.LogRecord, fmt.Sprintf("k %d %d a b %s", at.Epoch-1, at.Seq+1, keyid.Format(1)))
	in.HandleNotification(notification.LogRecord, fmt.Sprintf("c %d %d a b ", at.Epoch+1, at.Seq+1)) // This Clear is of another history.
	in.wantDrops("")
	Equal(t, "position", in.Position(), at)
	in.HandleNotification(notification.LogRecord, fmt.Sprintf("z %d %d a b ", at.Epoch, at.Seq+1))
	in.wantDrops("all")
}

func TestWatermarkIsWhenThePollWasSent(t *testing.T) {
	in := newFleet(t).join(Config{})
	held := in.net.HoldReply(faultnet.Script("poll"))
	before := in.Watermark()
	done := Go(func() error { return in.CatchUp(before + 1) })
	Receive(t, held.Reached())
	responded := monotime.Now()
	held.Release()
	Must(t, Receive(t, done))
	Equal(t, "the watermark is from before the response", before < in.Watermark() && in.Watermark() <= responded, true)
}

func TestBacklogOfSeveralPagesIsReplayed(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.join(Config{}), f.join(Config{})
	writer.fill(Keys, 2*page)
	writer.write(Keys, 1)
	reader.catchUp()
	reader.wantDrops(strings.Repeat("1000 ", 2*page/MaxIDs+1) + "1")
}

func TestLongLogsAreReadInFewCommands(t *testing.T) {
	t.Parallel()
	r := Real(t)
	f := &fleet{t, r, r.Client(t)}
	writer := f.join(Config{})
	deleteTags := func(from, to keyid.ID) {
		var ops []*redisx.Op
		for tag := from; tag < to; tag++ {
			ops = append(ops, &writer.Append(Tags, []keyid.ID{tag}).Op)
		}
		writer.Executor.Do(ops...)
		Must(t, f.admin.ConfigResetStat(ctx).Err())
	}
	wantFewCommands := func(in *instance, from, to keyid.ID) {
		commands, err := strconv.Atoi(r.Servers[0].Info(ctx, "total_commands_processed"))
		Must(t, err)
		Equal(t, fmt.Sprint(commands, " commands are few"), commands < 2000, true)
		for tag := from; tag < to; tag++ {
			Equal(t, "the tag has a tombstone", in.Tombstones.DeletedSince(0, []keyid.ID{tag}), true)
		}
	}
	deleteTags(0, 32_000)
	reader := f.join(Config{Tombstones: new(Tombstones)})
	wantFewCommands(reader, 0, 32_000)
	deleteTags(32_000, 40_000)
	reader.catchUp()
	wantFewCommands(reader, 32_000, 40_000)
	reader.wantDrops("")
}

func TestGapDropsEverything(t *testing.T) {
	for name, makeGap := range map[string]func(*fleet, *instance){
		"trimmed": func(_ *fleet, writer *instance) { writer.fill(Keys, logCap) },
		"damaged": func(f *fleet, writer *instance) {
			writer.write(Keys, 1)
			Must(f.t, f.admin.HSet(ctx, key, fmt.Sprint("r", writer.write(Keys, 2).At.Seq), "nonsense").Err())
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			writer, reader := f.join(Config{}), f.join(Config{})
			makeGap(f, writer)
			reader.catchUp()
			reader.wantDrops("all")
			Equal(t, "position, in the same epoch", reader.Position(), writer.Position())
		})
	}
}

func TestClearBeginsAnEpoch(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	notified := f.join(Config{})
	polling := f.join(Config{})
	before, cleared := writer.Position(), writer.write(Clear)
	notified.receive(cleared)
	polling.catchUp()
	for _, in := range []*instance{writer, notified, polling} {
		in.wantDrops("all")
		Equal(t, "an earlier entry is superseded", in.Superseded(before, nil, false), true)
		Equal(t, "a later entry is superseded", in.Superseded(cleared.At, nil, true), false)
		in.receive(cleared)
		in.catchUp()
		in.wantDrops("")
	}
}

func TestPollResponseFromBeforeAClearIsIgnored(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.join(Config{}), f.join(Config{})
	written := writer.write(Keys, 1)
	held := reader.net.HoldReply(faultnet.Script("poll"))
	done := Go(func() error { return reader.CatchUp(reader.Watermark() + 1) })
	Receive(t, held.Reached())
	cleared := writer.write(Clear)
	reader.receive(written, cleared)
	held.Release()
	Must(t, Receive(t, done))
	reader.wantDrops("1 all")
	Equal(t, "position", reader.Position(), cleared.At)
}

func TestLostHistoryBeginsOneEpochForAll(t *testing.T) {
	for name, lose := range map[string]func(f *fleet, restore func(), other *instance){
		"deleted":     func(f *fleet, _ func(), _ *instance) { Must(f.t, f.admin.Del(ctx, key).Err()) },
		"rolled back": func(_ *fleet, restore func(), _ *instance) { restore() },
		"rolled back and written again": func(_ *fleet, restore func(), other *instance) {
			restore()
			other.write(Keys, 2)
			other.write(Keys, 3)
			other.wantDrops("2 3")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			detector, other := f.join(Config{}), f.join(Config{})
			restore := f.backup()
			lost := detector.write(Keys, 1).At
			lose(f, restore, other)
			detector.catchUp()
			other.catchUp()
			detector.catchUp()
			detector.wantDrops("1 all")
			other.wantDrops("all")
			Equal(t, "the epoch rose", detector.Position().Epoch > lost.Epoch, true)
			Equal(t, "position", other.Position(), detector.Position())
		})
	}
}

func TestRollbackOfAClearDoesNotReviveItsEpoch(t *testing.T) {
	f := newFleet(t)
	detector, other := f.join(Config{}), f.join(Config{})
	restore := f.backup()
	lost := detector.write(Clear).At
	restore()
	other.catchUp()
	Equal(t, "an entry of the lost epoch, before catching up", other.Superseded(lost, nil, false), false)
	Equal(t, "and after", other.Superseded(lost, nil, true), true)
	detector.catchUp()
	Equal(t, "the epoch rose", detector.Position().Epoch > lost.Epoch, true)
}

func TestLostNotificationsAreReportedAtTheSecondCheck(t *testing.T) {
	f := newFleet(t)
	writer, reader := f.join(Config{}), f.join(Config{})
	check := func(what string, meanwhile func(*Write), want int32) {
		w := writer.write(Keys, 1)
		reader.catchUp()
		reader.checkNotifications()
		meanwhile(w)
		reader.checkNotifications()
		reader.checkNotifications()
		Equal(t, what, reader.lostReports.Swap(0), want)
	}
	check("a late notification", func(w *Write) { reader.receive(w) }, 0)
	check("a notification from before the subscription", func(*Write) { reader.Subscribed() }, 0)
	check("no notification", func(*Write) {}, 1)
}

func TestPollerRecoversFromAnOutageByItself(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	reader := f.joinPolling(Config{MaxLag: 100 * time.Millisecond})
	reader.catchUp()
	reader.net.Reset(faultnet.All)
	Eventually(t, "a poll fails", func() bool { return reader.failed.Load() > 0 })
	writer.write(Keys, 1)
	written := monotime.Now()
	reader.net.Heal()
	Eventually(t, "the reader is current", func() bool { return reader.Watermark() > written })
	reader.wantDrops("all 1")
}
