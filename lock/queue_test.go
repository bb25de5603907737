package lock

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/redisx/pubsub"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// A fakeSubscription replaces every subscription that a test's queues make.
type fakeSubscription struct {
	pubsub.Handler
	live            bool
	made, cancelled int
}

func (s *fakeSubscription) Live() bool { return s.live }
func (s *fakeSubscription) Cancel()    { s.cancelled++ }

func withQueues(t *testing.T, test func(*testing.T, *localQueues, *fakeSubscription)) {
	synctest.Test(t, func(t *testing.T) {
		sub := new(fakeSubscription)
		qs := &localQueues{messagesPerRelease: 1, byLock: make(map[queueKey]*localQueue)}
		qs.subscribe = func(_ string, on pubsub.Handler) subscription {
			sub.Handler = on
			sub.made++
			if sub.live {
				on.Ready() // A Hub does this too.
			}
			return sub
		}
		test(t, qs, sub)
	})
}

var key = queueKey{"a", "channel:{a}"}

func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func yields(q *localQueue) bool {
	_, pause := q.nextWakeup(true)
	return pause > 0
}

func TestQueueGivesTurnsInOrder(t *testing.T) {
	withQueues(t, func(t *testing.T, qs *localQueues, _ *fakeSubscription) {
		q, first := qs.join(key, true)
		_, second := qs.join(key, true)
		_, third := qs.join(key, true)
		_, fourth := qs.join(key, true)
		turns := func() [3]bool { return [3]bool{syncx.Closed(first), syncx.Closed(third), syncx.Closed(fourth)} }
		Equal(t, "at first", turns(), [3]bool{true, false, false})

		_, none := qs.join(key, false)
		Equal(t, "a reader has no turn", none, nil)
		q.leave(none)
		q.leave(second)
		Equal(t, "after two gave up", turns(), [3]bool{true, false, false})
		q.leave(first)
		Equal(t, "after the first left", turns(), [3]bool{true, true, false})

		other, turn := qs.join(queueKey{"{a}", key.channel}, true)
		Equal(t, "another name on the channel does not wait", syncx.Closed(turn), true)
		other.leave(turn)
		q.leave(third)
		q.leave(fourth)
		Equal(t, "queues left", len(qs.byLock), 0)
	})
}

func TestQueueSubscribesOnceAndWakesItsWaiters(t *testing.T) {
	withQueues(t, func(t *testing.T, qs *localQueues, sub *fakeSubscription) {
		q, _ := qs.join(key, false)
		Equal(t, "live before Redis confirms", q.listen(), false)
		sub.live = true
		Equal(t, "live", q.listen(), true)
		Equal(t, "subscriptions", sub.made, 1)
		for name, event := range map[string]func(){"Ready": sub.Ready, "a message": func() { sub.Message("") }} {
			woken, _ := q.nextWakeup(false)
			Equal(t, "woken before "+name, syncx.Closed(woken), false)
			event()
			Equal(t, "woken by "+name, syncx.Closed(woken), true)
		}
	})
}

// The previous release of Corral sends "<owner> handed <deadline>" where this one sends "<owner>
// 0".
func TestRelayWakesOnlyTheWaiterThatAMessageNames(t *testing.T) {
	withQueues(t, func(t *testing.T, qs *localQueues, sub *fakeSubscription) {
		q, _ := qs.join(queueKey{"a", "channel:{a}:client:1"}, false)
		q.joinRelay(queueKey{"a", "channel:{a}:client"}, "client:1").listen()
		for message, want := range map[string]bool{"client:1 0": true, "client:1 handed 123": true, "client:2 0": false} {
			woken, _ := q.nextWakeup(false)
			sub.Message(message)
			Equal(t, "woken by "+message, syncx.Closed(woken), want)
		}
	})
}

func TestEmptyQueueKeepsItsSubscriptionForAWhile(t *testing.T) {
	withQueues(t, func(t *testing.T, qs *localQueues, sub *fakeSubscription) {
		sub.live = true
		q, turn := qs.join(key, true)
		q.listen()
		q.leave(turn)
		advance(emptyQueueTTL / 2)
		again, turn := qs.join(key, true)
		Equal(t, "the same queue", again, q)
		advance(2 * emptyQueueTTL)
		Equal(t, "cancelled under a waiter", sub.cancelled, 0)
		q.leave(turn)
		advance(emptyQueueTTL)
		Equal(t, "cancelled", sub.cancelled, 1)
		Equal(t, "queues left", len(qs.byLock), 0)
	})
}

func TestQueueYieldsOnceToEachOtherListener(t *testing.T) {
	for _, messagesPerRelease := range []int64{1, 2} {
		withQueues(t, func(t *testing.T, qs *localQueues, sub *fakeSubscription) {
			qs.messagesPerRelease = messagesPerRelease
			q, _ := qs.join(key, true)
			q.listen()
			woken, _ := q.nextWakeup(true)
			qs.afterRelease(key, qs.beforeRelease(key), 3, time.Millisecond)
			Equal(t, "woken without its own message", syncx.Closed(woken), true)
			_, pause := q.nextWakeup(false)
			Equal(t, "pause of a kind that does not yield", pause, 0)
			for range 3 * messagesPerRelease { // These are its own release and two others.
				Equal(t, "yields", yields(q), true)
				sub.Message("")
			}
			Equal(t, "yields once all have had a turn", yields(q), false)

			qs.beforeRelease(key)
			sub.Message("")
			Equal(t, "yields when its message overtakes the reply", yields(q), true)
		})
	}
}

func TestReleaseIsRememberedOnlyIfOthersListen(t *testing.T) {
	withQueues(t, func(t *testing.T, qs *localQueues, _ *fakeSubscription) {
		qs.afterRelease(key, qs.beforeRelease(key), 0, time.Millisecond)
		Equal(t, "queues after an uncontended release", len(qs.byLock), 0)
		qs.afterRelease(key, qs.beforeRelease(key), 1, time.Millisecond)
		q, turn := qs.join(key, true)
		Equal(t, "yields on coming back", yields(q), true)
		q.leave(turn)
		advance(emptyQueueTTL)
		Equal(t, "queues left", len(qs.byLock), 0)
	})
}

func TestQueueKeepsTheStartOfAnOutage(t *testing.T) {
	withQueues(t, func(t *testing.T, qs *localQueues, _ *fakeSubscription) {
		q, _ := qs.join(key, true)
		q.recordTry(ErrNotAcquired, 1)
		q.recordTry(ErrUnavailable, 2)
		q.recordTry(ErrUnavailable, 3)
		since, err := q.outage()
		Equal(t, "since", since, 2)
		Equal(t, "error", err, ErrUnavailable)
		q.recordTry(ErrNotAcquired, 4)
		_, err = q.outage()
		Must(t, err)
	})
}
