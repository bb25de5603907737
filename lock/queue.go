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

// emptyQueueLife keeps an empty queue for a Client that is about to come back.
const emptyQueueLife = 100 * time.Millisecond

// localQueues are where one Client's goroutines wait. They are safe for concurrent use.
type localQueues struct {
	subscribe func(channel string, on pubsub.Handler) subscription
	copies    int64 // how often each release is heard

	mu     sync.Mutex
	byLock map[queueKey]*localQueue
}

type subscription interface {
	Live() bool
	Cancel()
}

// A queueKey has a lock's name beside its channel, which "a" shares with "{a}".
type queueKey struct{ name, channel string }

func (m *member) queueKey() queueKey { return queueKey{m.name, m.channel} }

// A localQueue has the goroutines that wait for one lock.
type localQueue struct {
	all *localQueues // its mutex guards the fields after key
	key queueKey

	waiters    int
	turns      []chan struct{} // in order; the first is closed, and its owner asks Redis
	woken      syncx.Broadcast // by each message
	message    string          // the last
	heir       *heir           // the first waiter, if it can be handed the lock
	subscribed bool            // sub is set, or about to be
	sub        subscription
	counted    subscription // to listenersChannel
	cleanup    *time.Timer

	relay   *localQueue            // of a fair waiter, which alone touches it
	members map[string]*localQueue // of a relay, by owner

	failingSince monotime.Time
	failure      error // of the last try, if Redis did not answer it

	// After its own release a Client lets each other listener go first, once: until
	// it has heard yieldUntil messages, it pauses before each try.
	heard, yieldUntil int64
	others            int64
	yieldPause        time.Duration
	unseen            unseenWaiters
}

func (qs *localQueues) ofLocked(key queueKey) *localQueue {
	q := qs.byLock[key]
	if q == nil {
		q = &localQueue{all: qs, key: key}
		qs.byLock[key] = q
	}
	return q
}

// join returns key's queue and, on request, a channel that is closed when it is
// the caller's turn. The caller must leave.
func (qs *localQueues) join(key queueKey, inTurns bool) (q *localQueue, turn chan struct{}) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q = qs.ofLocked(key)
	q.waiters++
	if inTurns {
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
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	return slices.Index(q.turns, turn)
}

func (q *localQueue) leave(turn chan struct{}) {
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	if i := slices.Index(q.turns, turn); i > 0 {
		q.turns = slices.Delete(q.turns, i, i+1)
	} else if i == 0 {
		q.turns = q.turns[1:]
		if len(q.turns) > 0 {
			close(q.turns[0])
		}
	}
	q.waiters--
	q.tidyLocked()
}

// tidyLocked removes an empty queue: at once if it knows nothing worth keeping.
func (q *localQueue) tidyLocked() {
	switch {
	case q.waiters > 0:
	case !q.subscribed && q.others == 0 && q.unseen.lastProbe == 0:
		delete(q.all.byLock, q.key)
	case q.cleanup != nil:
		q.cleanup.Reset(emptyQueueLife)
	default:
		q.cleanup = time.AfterFunc(emptyQueueLife, func() {
			q.all.mu.Lock()
			defer q.all.mu.Unlock()
			if q.waiters == 0 && q.all.byLock[q.key] == q {
				delete(q.all.byLock, q.key)
				for _, sub := range []subscription{q.unseen.sub, q.counted, q.sub} { // in this order, so that it never hides another listener
					if sub != nil {
						sub.Cancel()
					}
				}
			}
		})
	}
}

// listen makes sure that q is subscribed, and reports whether messages reach it.
func (q *localQueue) listen() bool {
	q.all.mu.Lock()
	sub, first := q.sub, !q.subscribed
	q.subscribed = true
	q.all.mu.Unlock() // subscribe may call Ready
	if first {
		sub = q.all.subscribe(q.key.channel, pubsub.Handler{Message: func(message string) { q.wake(1, message) }, Ready: func() { q.wake(0, "") }})
		q.all.mu.Lock()
		q.sub = sub
		q.all.mu.Unlock()
	}
	return sub != nil && sub.Live()
}

// beCounted subscribes q to listenersChannel, once there is a crowd. Only its first waiter calls
// it, after listen.
func (q *localQueue) beCounted(tag string) {
	q.all.mu.Lock()
	due := q.counted == nil && (q.heard > 0 || q.waiters > 1)
	q.all.mu.Unlock()
	if due {
		sub := q.all.subscribe(listenersChannel+tag, pubsub.Handler{Message: func(string) {}, Ready: func() {}})
		q.all.mu.Lock()
		defer q.all.mu.Unlock()
		q.counted = sub
	}
}

func (q *localQueue) wake(messages int64, message string) {
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	q.wakeLocked(messages, message)
}

func (q *localQueue) wakeLocked(messages int64, message string) {
	q.heard = q.heard + messages
	q.message = message
	q.woken.Fire()
	if messages == 0 {
		q.unseen.signatures = 0 // what was published before this subscription will never come
		for _, member := range q.members {
			member.woken.Fire()
		}
		return
	}
	q.unseen.hearRelease()
	if owner, news, _ := strings.Cut(message, " "); q.members[owner] != nil {
		q.members[owner].wakeLocked(messages, news)
	}
}

// relayFrom has q woken by those of key's messages that start with owner, until stop is called.
func (q *localQueue) relayFrom(key queueKey, owner string) (stop func()) {
	q.relay, _ = q.all.join(key, false)
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	if q.relay.members == nil {
		q.relay.members = make(map[string]*localQueue)
	}
	q.relay.members[owner] = q
	return func() {
		q.all.mu.Lock()
		delete(q.relay.members, owner)
		q.all.mu.Unlock()
		q.relay.leave(nil)
	}
}

// next returns the channel that q's next message closes, and how long to let others go first.
func (q *localQueue) next(yields bool) (woken <-chan struct{}, yield time.Duration) {
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	if yields && q.unseen.probing {
		yield = q.probeYieldLocked()
	} else if yields && q.others > 0 && q.heard < q.yieldUntil {
		yield = q.yieldPause
	}
	return q.woken.Next(), yield
}

// beforeRelease starts the yielding, as the release's own message may come before
// its reply. It returns the messages heard so far.
func (qs *localQueues) beforeRelease(key queueKey) (heard int64) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.byLock[key]
	if q == nil {
		return 0
	}
	q.startYieldingLocked(q.heard)
	return q.heard
}

// startYieldingLocked has q yield until, after heard messages, it has heard its own release and one
// of each other listener's.
func (q *localQueue) startYieldingLocked(heard int64) {
	q.yieldUntil = heard + q.all.copies*(q.others+1)
}

// afterRelease notes how many subscribers a release reached, and how long it took.
func (qs *localQueues) afterRelease(key queueKey, heard, told int64, trip time.Duration) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if told == 0 && qs.byLock[key] == nil {
		return
	}
	q := qs.ofLocked(key)
	q.others = told
	if q.subscribed {
		q.others = max(told-1, 0)
	}
	q.startYieldingLocked(heard)
	q.yieldPause = time.Millisecond + 2*min(trip, 50*time.Millisecond)
	q.unseen.pauseEnd = monotime.Now().Add(q.probePause())
	if q.heard == heard { // its message has not come, and may never
		q.woken.Fire()
	}
	q.tidyLocked()
}

// noteTry keeps the start of an outage for all of q's waiters.
func (q *localQueue) noteTry(err error, sent monotime.Time) {
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	if !errors.Is(err, ErrUnavailable) {
		err = nil
	}
	if q.failure == nil {
		q.failingSince = sent
	}
	q.failure = err
}

func (q *localQueue) outage() (since monotime.Time, err error) {
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	return q.failingSince, q.failure
}
