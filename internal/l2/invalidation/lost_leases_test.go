package invalidation

import (
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/notification"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func (f *fleet) loseLog() { Must(f.t, f.admin.Del(ctx, key).Err()) }

// subscribeTo is a Config.Subscribe that returns once Redis has confirmed the subscription.
func (f *fleet) subscribeTo(channel string) (cancel func()) {
	sub := f.admin.Subscribe(ctx, channel)
	_, _ = sub.Receive(ctx)
	return func() {
		_ = sub.Unsubscribe(ctx)
		_, _ = sub.Receive(ctx)
		_ = sub.Close()
	}
}

// wantCovered checks that w waits until reader has stopped using its lease, and not much longer.
func wantCovered(t *testing.T, w *Write, reader *instance) {
	t.Helper()
	var until monotime.Time
	for _, r := range w.readers {
		until = max(until, r.until)
	}
	Equal(t, "the write waits out the reader", until >= reader.Watermark().Add(reader.MaxLag), true)
	Equal(t, "the wait is about one lease", until <= monotime.Now().Add(reader.MaxLag*9/8), true)
}

func TestWriteWaitsOutALostLease(t *testing.T) {
	short := Config{MaxLag: time.Minute}
	long := Config{MaxLag: 100 * time.Hour}
	strict := Config{Strict: true, MaxLag: time.Hour}
	for name, arrange := range map[string]func(f *fleet) (writer, reader *instance){
		"a Strict writer that has not seen the reader": func(f *fleet) (writer, reader *instance) {
			writer, reader = f.join(strict), f.join(strict)
			f.loseLog()
			return writer, reader
		},
		"a writer with a shorter MaxLag": func(f *fleet) (writer, reader *instance) {
			reader = f.join(strict)
			writer = f.join(Config{Strict: true, MaxLag: time.Minute})
			f.loseLog()
			return writer, reader
		},
		"a writer that saw the lease in a poll response": func(f *fleet) (writer, reader *instance) {
			reader, writer = f.join(strict), f.join(long)
			f.loseLog()
			return writer, reader
		},
		"a writer that saw the lease in a write": func(f *fleet) (writer, reader *instance) {
			writer, reader = f.join(short), f.join(strict)
			writer.write(Keys, 9)
			f.loseLog()
			return writer, reader
		},
		"a writer that has polled since the loss": func(f *fleet) (writer, reader *instance) {
			reader, writer = f.join(strict), f.join(short)
			f.loseLog()
			writer.catchUp()
			return writer, reader
		},
		"a log that a new instance made": func(f *fleet) (writer, reader *instance) {
			reader, writer = f.join(strict), f.join(short)
			f.loseLog()
			f.join(short)
			return writer, reader
		},
		"a new writer, after another has noticed": func(f *fleet) (writer, reader *instance) {
			reader = f.join(strict)
			detector := f.join(short)
			f.loseLog()
			detector.catchUp()
			return f.join(short), reader
		},
		"a new writer, and a reader that is subscribed": func(f *fleet) (writer, reader *instance) {
			f.join(Config{Strict: true, MaxLag: time.Minute, Subscribe: f.subscribeTo})
			reader = f.join(Config{Strict: true, MaxLag: time.Hour, Subscribe: f.subscribeTo})
			f.loseLog()
			return f.join(long), reader
		},
		"two losses in a row": func(f *fleet) (writer, reader *instance) {
			reader, writer = f.join(strict), f.join(short)
			f.loseLog()
			writer.catchUp()
			f.loseLog()
			return writer, reader
		},
		"a rollback that loses no record": func(f *fleet) (writer, reader *instance) {
			writer = f.join(short)
			restore := f.backup()
			reader = f.join(strict)
			writer.catchUp()
			restore()
			return writer, reader
		},
		"a rollback to an earlier log": func(f *fleet) (writer, reader *instance) {
			writer = f.join(short)
			restore := f.backup()
			f.loseLog()
			reader = f.join(strict)
			writer.catchUp()
			restore()
			return writer, reader
		},
		"a rollback that only a lost record shows": func(f *fleet) (writer, reader *instance) {
			writer = f.join(strict)
			restore := f.backup()
			reader = f.join(strict)
			writer.receive(reader.write(Keys, 9))
			restore()
			writer.catchUp()
			return writer, reader
		},
	} {
		t.Run(name, func(t *testing.T) {
			writer, reader := arrange(newFleet(t))
			wantCovered(t, writer.write(Keys, 1), reader)
		})
	}
}

func TestNoWriteWaitsWithoutAStrictReader(t *testing.T) {
	f := newFleet(t)
	monitor := f.admin.PSubscribe(ctx, "*")
	defer monitor.Close()
	_, err := monitor.Receive(ctx)
	Must(t, err)

	writer := f.join(Config{Subscribe: f.subscribeTo})
	Equal(t, "waits at first", writer.write(Keys, 1).HasReaders(), false)
	f.loseLog()
	Equal(t, "waits after a loss", writer.write(Keys, 1).HasReaders(), false)

	reader := f.join(Config{Strict: true, Subscribe: f.subscribeTo})
	writer.catchUp()
	reader.Close()
	writer.catchUp()
	f.loseLog()
	Equal(t, "waits after the reader has closed", writer.write(Keys, 1).HasReaders(), false)
}

func TestNewStrictCacheHasNoPlaceholder(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{Strict: true, Subscribe: f.subscribeTo})
	Equal(t, "waits", writer.write(Keys, 1).HasReaders(), false)
}

func TestPlaceholderEndsOneLeaseAfterTheLossWasFound(t *testing.T) {
	f := newFleet(t)
	cfg := Config{Strict: true, MaxLag: 100 * time.Millisecond}
	first, late := f.join(cfg), f.join(cfg)
	f.loseLog()
	Must(t, first.write(Keys, 1).AwaitReaders(ctx))
	time.Sleep(time.Millisecond) // Leases are kept in whole milliseconds.
	Equal(t, "an instance that notices later waits again", late.write(Keys, 2).HasReaders(), false)
}

func TestLossDoesNotReleaseAWaitingWrite(t *testing.T) {
	for _, loss := range []string{"eviction", "rollback"} {
		t.Run(loss, func(t *testing.T) {
			f := newFleet(t)
			writer := f.join(Config{})
			lose := f.loseLog
			if loss == "rollback" {
				lose = f.backup()
			}
			f.join(Config{Strict: true})
			w := writer.write(Keys, 1)
			lose()
			writer.wantWaiting(await(t.Context(), w))
		})
	}
}

func TestFirstLeaseMakesWritersPoll(t *testing.T) {
	f := newFleet(t)
	writer, messages := f.join(Config{}), f.subscribe(1)
	f.join(Config{Strict: true})
	messages.deliver(writer)
	Equal(t, "polls when it knows of no lease", writer.wantsToPoll(), true)
	writer.catchUp()
	writer.HandleNotification(notification.StrictAck, "")
	Equal(t, "polls when it knows of one", writer.wantsToPoll(), false)
}

func TestLateRepliesDoNotForgetALease(t *testing.T) {
	var m leaseMemory
	m.update(m.summary(), "1 0 0")
	early := m.summary()
	m.update(early, "1 5 3000")
	m.update(early, "1 0 0")
	Equal(t, "after an older reply", m.summary().String(), "1 5 3000")
	m.update(early, "2 0 0")
	Equal(t, "after a new log that was not sent the lease", m.summary().String(), "1 5 3000")
	m.update(m.summary(), "2 0 0")
	Equal(t, "after it was sent the lease", m.summary().String(), "2 0 0")
}

func TestPresenceChannelsRoundUp(t *testing.T) {
	for lease, want := range map[time.Duration]string{
		99 * time.Millisecond:   "[l:strict:0:99 l:strict:0 l:strict]",
		5052 * time.Millisecond: "[l:strict:2:51 l:strict:2 l:strict]",
		9901 * time.Millisecond: "[l:strict:3:10 l:strict:3 l:strict]",
		monotime.Longest:        "[l:strict:11:16 l:strict:11 l:strict]",
	} {
		Equal(t, lease.String(), fmt.Sprint(presenceChannels("l", lease)), want)
	}
}
