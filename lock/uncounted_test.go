package lock

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/redisx/pubsub"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// A busyLock is the queue of a Client that keeps a lock busy, and listens to both of its channels.
type busyLock struct {
	*localQueue
	releases, signatures pubsub.Handler
}

func withBusyLock(t *testing.T, test func(*testing.T, busyLock)) {
	withQueues(t, func(t *testing.T, qs *localQueues, sub *fakeSubscription) {
		var l busyLock
		sub.live = true
		l.localQueue, _ = qs.join(key, true)
		l.listenForSignatures()
		l.signatures = sub.Handler
		l.listen()
		l.releases = sub.Handler
		test(t, l)
	})
}

func (l busyLock) corralReleases() {
	l.signatures.Message("")
	l.releases.Message("0")
}

func (l busyLock) javaReleases() { l.releases.Message("0") }

// releaseAfter holds the lock for hold, and releases it while the given number of Clients are
// subscribed. It reports whether the release was a probe.
func (l busyLock) releaseAfter(hold time.Duration, clients int64) bool {
	since := monotime.Now()
	advance(hold)
	probe := l.all.planProbe(key, since)
	l.all.afterRelease(key, l.all.beforeRelease(key), clients, 0)
	l.corralReleases()
	return probe
}

func (l busyLock) probesIn(releases int) (probes int) {
	for range releases {
		if l.releaseAfter(time.Millisecond, 1) {
			probes++
		}
	}
	return probes
}

func TestProbesAreRareUntilAnotherProgramTakesTheLock(t *testing.T) {
	withBusyLock(t, func(t *testing.T, l busyLock) {
		Equal(t, "probes in 1.2s", l.probesIn(1200), 10)
		for range 5 {
			Equal(t, "it pauses for a probe", yields(l.localQueue), true)
			l.javaReleases()
			Equal(t, "it pauses after the turn", yields(l.localQueue), false)
			Equal(t, "the next release is a probe", l.releaseAfter(time.Millisecond, 1), true)
		}
		advance(l.probePause())
		Equal(t, "it pauses after a probe has ended", yields(l.localQueue), false)
		l.probesIn(1200)
		Equal(t, "probes once the other has gone", l.probesIn(1200), 10)
	})
}

// No try sees a hold that is shorter than the pause, so only the release shows who held the lock.
func TestJavasShortTurnIsDistinguishedFromAnotherClients(t *testing.T) {
	withBusyLock(t, func(t *testing.T, l busyLock) {
		Equal(t, "a probe", l.releaseAfter(time.Second, 2), true)
		l.corralReleases()
		l.corralReleases()
		Equal(t, "a probe after another Client's two turns", l.releaseAfter(time.Millisecond, 2), false)
		l.corralReleases()
		l.javaReleases()
		Equal(t, "a probe after Java's turn", l.releaseAfter(time.Millisecond, 2), true)
	})
}

func TestALongHoldEndsInAProbe(t *testing.T) {
	withQueues(t, func(t *testing.T, qs *localQueues, _ *fakeSubscription) {
		Equal(t, "a probe", qs.planProbe(key, monotime.Now().Add(-emptyQueueTTL)), true)
	})
}

func TestACallerNearItsDeadlineDoesNotYield(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pause = 3 * time.Millisecond
		for left, want := range map[time.Duration]bool{pause: false, time.Second: true} {
			ctx, cancel := context.WithTimeout(t.Context(), left)
			call := lockCall{callOptions: callOptions{maxWait: time.Hour}, ctx: ctx, began: monotime.Now(), lockDeadline: monotime.Forever}
			Equal(t, "it yields with "+left.String()+" left", call.canYield(pause), want)
			cancel()
		}
	})
}

func TestOnlyASlowHoldIsRemembered(t *testing.T) {
	withQueues(t, func(t *testing.T, qs *localQueues, _ *fakeSubscription) {
		queues := func() int {
			qs.mu.Lock()
			defer qs.mu.Unlock()
			return len(qs.byLock)
		}
		qs.planProbe(key, monotime.Now())
		Equal(t, "queues after a quick hold", queues(), 0)
		qs.planProbe(key, monotime.Now().Add(-slowHold))
		Equal(t, "queues after a slow hold", queues(), 1)
		advance(emptyQueueTTL)
		Equal(t, "queues left", queues(), 0)
	})
}
