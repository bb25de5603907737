package lock

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/redisx/pubsub"
)

// emptyQueueTTL is how long an empty queue keeps its subscriptions and its state, in case the
// Client wants the lock again.
const emptyQueueTTL = 100 * time.Millisecond

// localQueues holds the queues in which one Client's goroutines wait. It is safe for concurrent
// use.
type localQueues struct {
	subscribe          func(channel string, on pubsub.Handler) subscription
	messagesPerRelease int64

	mu     sync.Mutex
	byLock map[queueKey]*localQueue
}

type subscription interface {
	Live() bool
	Cancel()
}

// A queueKey identifies a queue. The channel alone would not, because "a" and "{a}" share one.
type queueKey struct{ name, channel string }

func (l *namedLock) queueKey() queueKey { return queueKey{l.name, l.channel} }

// A localQueue has the goroutines of one Client that wait for one lock, and wakes them when a
// message arrives on the lock's channel. Each fair waiter has a queue of its own.
type localQueue struct {
	all *localQueues
	key queueKey
	mu  *sync.Mutex // mu points to all.mu, and guards the fields below.

	waiters int
	// turns has a channel for each waiter that takes turns, in order. The first is closed, and its
	// waiter is the one that sends tries.
	turns       []chan struct{}
	woken       syncx.Broadcast
	next        *waiter // next is the first waiter, once it can receive a hand-over.
	removeTimer *time.Timer

	releases  lazySubscription
	listeners lazySubscription
	// relayed is set on a relay queue, which receives the messages for all of a Client's fair
	// waiters on one lock. It maps each waiter's owner to that waiter's own queue.
	relayed map[string]*localQueue

	outageErr   error // outageErr is the last try's error, if Redis was unavailable.
	outageSince monotime.Time

	// After its own release, a Client yields so that each other subscriber gets one turn: it pauses
	// for yieldPause before each try, until the count of received messages reaches yieldUntil.
	received, yieldUntil int64
	otherSubscribers     int64
	yieldPause           time.Duration
	uncounted            uncountedWaiters
}

// A lazySubscription is a subscription that a localQueue makes at most once, when first needed.
type lazySubscription struct {
	started bool
	once    sync.Once
	sub     subscription
}

func (qs *localQueues) getOrCreateLocked(key queueKey) *localQueue {
	q := qs.byLock[key]
	if q == nil {
		q = &localQueue{all: qs, key: key, mu: &qs.mu}
		qs.byLock[key] = q
	}
	return q
}

// join adds a waiter to the queue for key. If takesTurns is true, turn is closed when the waiter is
// first in the queue. The caller must call leave.
func (qs *localQueues) join(key queueKey, takesTurns bool) (q *localQueue, turn chan struct{}) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q = qs.getOrCreateLocked(key)
	q.waiters++
	if takesTurns {
		turn = make(chan struct{})
		q.turns = append(q.turns, turn)
		if len(q.turns) == 1 {
			close(turn)
		}
	}
	return q, turn
}

// ahead returns how many waiters have their turn before turn.
func (q *localQueue) ahead(turn chan struct{}) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Index(q.turns, turn)
}

// leave removes a waiter, and passes its turn on if it was first.
func (q *localQueue) leave(turn chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.turns, turn); i > 0 {
		q.turns = slices.Delete(q.turns, i, i+1)
	} else if i == 0 {
		q.turns = q.turns[1:]
		if len(q.turns) > 0 {
			close(q.turns[0])
		}
	}
	q.waiters--
	q.removeIfEmptyLocked()
}

// removeIfEmptyLocked removes q if it has no waiters: after emptyQueueTTL if it has state that is
// worth keeping, and otherwise at once.
func (q *localQueue) removeIfEmptyLocked() {
	worthKeeping := q.releases.started || q.otherSubscribers != 0 || q.uncounted.lastProbe != 0
	switch {
	case q.waiters > 0:
	case !worthKeeping:
		delete(q.all.byLock, q.key)
	case q.removeTimer != nil:
		q.removeTimer.Reset(emptyQueueTTL)
	default:
		q.removeTimer = time.AfterFunc(emptyQueueTTL, q.expire)
	}
}

func (q *localQueue) expire() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiters > 0 || q.all.byLock[q.key] != q {
		return
	}
	delete(q.all.byLock, q.key)
	// The listeners channel is left before the release channel. In the other order, the two
	// subscriber counts could be equal for a moment although Java is waiting.
	for _, sub := range []subscription{q.uncounted.signatures.sub, q.listeners.sub, q.releases.sub} {
		if sub != nil {
			sub.Cancel()
		}
	}
}

// subscribeOnce subscribes s to channel unless that has been done, and reports whether it is live.
func (q *localQueue) subscribeOnce(s *lazySubscription, channel string, on pubsub.Handler) bool {
	q.mu.Lock()
	s.started = true
	q.mu.Unlock() // The call of subscribe may run on.Ready, which takes the mutex.
	s.once.Do(func() { s.sub = q.all.subscribe(channel, on) })
	return s.sub.Live()
}

// listen makes sure that q is subscribed to releases, and reports whether messages reach it.
func (q *localQueue) listen() bool {
	return q.subscribeOnce(&q.releases, q.key.channel, pubsub.Handler{Message: q.onMessage, Ready: q.onSubscribed})
}

// subscribeAsCorral subscribes q to the lock's listeners channel, once the lock is contended enough
// for a hand-over to be likely. Only the first waiter calls it, and only after listen.
func (q *localQueue) subscribeAsCorral(tag string) {
	q.mu.Lock()
	due := q.received > 0 || q.waiters > 1
	q.mu.Unlock()
	if due {
		q.subscribeOnce(&q.listeners, listenersChannelPrefix+tag, pubsub.Handler{Message: func(string) {}, Ready: func() {}})
	}
}

// onSubscribed wakes the waiters, since they may have missed a release while q was not subscribed.
func (q *localQueue) onSubscribed() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.uncounted.pendingSignatures = 0 // The releases that were signed earlier will never arrive.
	q.woken.Fire()
	for _, waiterQueue := range q.relayed {
		waiterQueue.woken.Fire()
	}
}

// onMessage wakes the waiters after a release. On a relay queue, a message starts with the owner of
// the waiter to wake, and the rest is ignored.
func (q *localQueue) onMessage(message string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.received++
	q.uncounted.recordRelease()
	q.woken.Fire()
	if owner, _, _ := strings.Cut(message, " "); q.relayed[owner] != nil {
		q.relayed[owner].woken.Fire()
	}
}

// joinRelay joins the relay queue for key, which from then on wakes q for messages that name owner.
// The caller must call leaveRelay on the result.
func (q *localQueue) joinRelay(key queueKey, owner string) (relay *localQueue) {
	relay, _ = q.all.join(key, false)
	q.mu.Lock()
	defer q.mu.Unlock()
	if relay.relayed == nil {
		relay.relayed = make(map[string]*localQueue)
	}
	relay.relayed[owner] = q
	return relay
}

func (q *localQueue) leaveRelay(owner string) {
	q.mu.Lock()
	delete(q.relayed, owner)
	q.mu.Unlock()
	q.leave(nil)
}

// nextWakeup returns a channel that is closed when q is next woken. If mayYield is true, it also
// returns how long to pause before the next try, so that other processes can go first.
func (q *localQueue) nextWakeup(mayYield bool) (woken <-chan struct{}, yield time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case !mayYield:
	case q.uncounted.probing:
		yield = q.probeYieldLocked()
	case q.otherSubscribers > 0 && q.received < q.yieldUntil:
		yield = q.yieldPause
	}
	return q.woken.Next(), yield
}

// beforeRelease makes the queue for key start yielding, and returns its count of received messages.
// This cannot wait for the release's reply, because the release's own message may arrive first.
func (qs *localQueues) beforeRelease(key queueKey) (received int64) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.byLock[key]
	if q == nil {
		return 0
	}
	q.startYieldingLocked(q.received)
	return q.received
}

// startYieldingLocked makes q yield until it has received the Client's own release, and one release
// for each other subscriber. received is the message count from before the Client's release.
func (q *localQueue) startYieldingLocked(received int64) {
	q.yieldUntil = received + q.all.messagesPerRelease*(q.otherSubscribers+1)
}

// afterRelease makes the queue for key yield to each other subscriber that a release notified, with
// pauses that are longer than its round trip. receivedBefore is the result of beforeRelease.
func (qs *localQueues) afterRelease(key queueKey, receivedBefore, notified int64, roundTrip time.Duration) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if notified == 0 && qs.byLock[key] == nil {
		return
	}
	q := qs.getOrCreateLocked(key)
	q.otherSubscribers = notified
	if q.releases.started {
		q.otherSubscribers = max(notified-1, 0)
	}

	q.startYieldingLocked(receivedBefore)
	q.yieldPause = time.Millisecond + 2*min(roundTrip, 50*time.Millisecond)
	q.uncounted.probeEnd = monotime.Now().Add(q.probePause())
	if q.received == receivedBefore { // The release's message has not arrived, and may never do so.
		q.woken.Fire()
	}
	q.removeIfEmptyLocked()
}

// recordTry records whether a try found Redis unavailable. The queue remembers when an outage
// began, so that its waiters do not each wait out a whole Lease in turn.
func (q *localQueue) recordTry(err error, sent monotime.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !errors.Is(err, ErrUnavailable) {
		err = nil
	}
	if q.outageErr == nil {
		q.outageSince = sent
	}
	q.outageErr = err
}

// outage returns when the current outage began and its last error, which is nil if there is none.
func (q *localQueue) outage() (since monotime.Time, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.outageSince, q.outageErr
}
