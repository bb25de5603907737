package lock

import (
	"strings"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

const (
	// maxGiveWay limits how long a reader gives way to a waiting writer, because the writer may be
	// waiting for another read hold of the same caller.
	maxGiveWay = 3 * time.Second
	// waitingWriterTTL is how long a writer's failed try keeps new readers out.
	waitingWriterTTL = defaultPollInterval + time.Second
	// javaLease is Redisson's default lease. A Java reader's renewal cuts every read hold to it.
	javaLease = 30 * time.Second
)

// keepsReadersOut reports whether new readers should give way to the writer w. They should not if w
// makes a single try, or if its caller holds the read side and so is waiting for itself.
func (w *waiter) keepsReadersOut() bool {
	return w.queue != nil && w.refIn(w.ctx, readKind) == nil
}

// readerOption returns the argument that tells read.lua whether the reader w gives way to writers.
// A caller that holds the write side names that hold's owner, in order to be let in.
func (w *waiter) readerOption() string {
	if writer := w.refIn(w.ctx, writeKind); writer != nil {
		return strings.TrimSuffix(writer.hold.owner, writeKind.ownerSuffix)
	}
	if monotime.Now() >= w.began.Add(maxGiveWay) {
		return "no-yield"
	}
	return ""
}

// watchReader has the watchdog send renewal for a read hold. However long the Client's own Lease
// is, it does so often enough to restore the hold after a Java reader's renewal has cut it short.
func (c *Client) watchReader(sent monotime.Time, renewal redisx.Op, lost func()) *watchdog.Lease {
	return c.watchdog.WatchEvery(c.opts.Lease, min(c.opts.Lease, javaLease)/3, sent, renewal, lost)
}

// repairUntil keeps restoring a read hold that has been released under HoldAtLeast, until end.
func (a acquisition) repairUntil(end monotime.Time) {
	// The release has set the hold's own idempotency key, which would make every repair fail.
	unsetKey := a.newAcquisition().idempotencyKey()
	watch := a.client.watchReader(monotime.Now(), a.renewalOp(&a.client.repairCall, unsetKey), nil)
	time.AfterFunc(end.Sub(monotime.Now()), func() { watch.Stop() })
}
