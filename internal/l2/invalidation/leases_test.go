package invalidation

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// await starts AwaitReaders, and returns a channel for its result.
func await(ctx context.Context, w *Write) <-chan error {
	return Go(func() error { return w.AwaitReaders(ctx) })
}

// wantWaiting checks that a write is still waiting after it has run acks.lua three more times. At
// least one reply from after this call has then failed to release it.
func (in *instance) wantWaiting(done <-chan error) {
	in.t.Helper()
	checks := in.net.Count(faultnet.Script("acks"))
	Eventually(in.t, "the write checks again", func() bool { return len(done) > 0 || checks.Commands.Load() >= 3 })
	Equal(in.t, "the write has returned", len(done) > 0, false)
}

func TestWriteWaitsUntilEveryStrictReaderAcknowledges(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	first := f.join(Config{Strict: true})
	second := f.join(Config{Strict: true})
	w := writer.write(Keys, 1)
	done := await(ctx, w)

	first.receive(w)
	Equal(t, "a notification prompts an acknowledgement", first.wantsToPoll(), true)
	first.catchUp()
	second.catchUp() // This poll brings the record, and only the next acknowledges it.
	Equal(t, "a poll response prompts an acknowledgement", second.wantsToPoll(), true)
	writer.wantWaiting(done)
	second.catchUp()
	Must(t, Receive(t, done))
}

func TestWriteWaitsOnlyForOthersThatHeldALease(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{Strict: true})
	f.join(Config{})
	w := writer.write(Keys, 1)
	f.join(Config{Strict: true})
	Equal(t, "has readers", w.HasReaders(), false)
	Must(t, w.AwaitReaders(ctx))
}

func TestWaitEndsWithItsContextOrWhenTheReaderCloses(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	reader := f.join(Config{Strict: true})
	w := writer.write(Keys, 1)
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	Equal(t, "cancelled", errors.Is(w.AwaitReaders(cancelled), context.Canceled), true)

	done := await(ctx, w)
	writer.wantWaiting(done)
	reader.Close()
	Must(t, Receive(t, done))
}

func TestWriteWaitsOutASilentReaderEvenWithoutRedis(t *testing.T) {
	const maxLag = 300 * time.Millisecond
	f := newFleet(t)
	writer := f.join(Config{})
	reader := f.join(Config{Strict: true, MaxLag: maxLag})
	w := writer.write(Keys, 1)
	writer.net.Reset(faultnet.All)
	Must(t, Receive(t, await(ctx, w)))
	Equal(t, "the reader may still serve", monotime.Now() < reader.Watermark().Add(maxLag), false)
}
