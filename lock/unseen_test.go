package lock

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/mono"
	. "github.com/corral/corral/internal/redistest"
)

// releaseAfter holds the lock for a while and releases it, as a Client does that alone listens. It
// reports whether that was a probe.
func releaseAfter(hold time.Duration, qs *localQueues, sub *fakeSubscription) bool {
	since := mono.Now()
	pass(hold)
	probe := qs.planRelease(key, since)
	qs.afterRelease(key, qs.beforeRelease(key), 1, 0)
	sub.Message("")
	return probe
}

func probesIn(releases int, qs *localQueues, sub *fakeSubscription) (probes int) {
	for range releases {
		if releaseAfter(time.Millisecond, qs, sub) {
			probes++
		}
	}
	return probes
}

func TestProbesAreRareUntilAnotherProgramTakesTheLock(t *testing.T) {
	for name, takesATurn := range map[string]func(*localQueue, *fakeSubscription){
		"a try finds it there": func(q *localQueue, _ *fakeSubscription) { q.noteForeignHolder() },
		"its release is heard": func(_ *localQueue, sub *fakeSubscription) { sub.Message("") },
	} {
		withQueues(t, func(t *testing.T, qs *localQueues, sub *fakeSubscription) {
			q, _ := qs.join(key, true)
			q.listen()
			Equal(t, "probes in 1.2s", probesIn(1200, qs, sub), 10)
			for range 5 {
				Equal(t, "it pauses for a probe", yields(q), true)
				takesATurn(q, sub)
				Equal(t, name+": it pauses after the turn", yields(q), false)
				Equal(t, name+": the next release is a probe", releaseAfter(time.Millisecond, qs, sub), true)
			}
			pass(q.probePause())
			Equal(t, "it pauses after a probe has ended", yields(q), false)
			probesIn(1200, qs, sub)
			Equal(t, "probes once the other has gone", probesIn(1200, qs, sub), 10)
		})
	}
}

func TestOwnLateMessageIsNotTakenForAnotherProgram(t *testing.T) {
	withQueues(t, func(t *testing.T, qs *localQueues, sub *fakeSubscription) {
		q, _ := qs.join(key, true)
		q.listen()
		qs.afterRelease(key, qs.beforeRelease(key), 1, 0)
		Equal(t, "a probe", releaseAfter(time.Second, qs, sub), true)
		sub.Message("")
		Equal(t, "it still pauses", yields(q), true)
		Equal(t, "the next release is a probe", releaseAfter(time.Millisecond, qs, sub), false)
	})
}

func TestOnlyASlowHoldIsRemembered(t *testing.T) {
	withQueues(t, func(t *testing.T, qs *localQueues, _ *fakeSubscription) {
		queues := func() int {
			qs.mu.Lock()
			defer qs.mu.Unlock()
			return len(qs.byLock)
		}
		qs.planRelease(key, mono.Now())
		Equal(t, "queues after a quick hold", queues(), 0)
		qs.planRelease(key, mono.Now().Add(-slowHold))
		Equal(t, "queues after a slow hold", queues(), 1)
		pass(emptyQueueLife)
		Equal(t, "queues left", queues(), 0)
	})
}
