package invalidation

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/redisx"
)

const (
	questionsPerMaxLag = 4
	maxInterval        = 2 * time.Second // so that an outage is noticed whatever MaxLag is
	retryInterval      = 250 * time.Millisecond
	restAfter          = 5 * time.Second // without a read
)

// A follower is the goroutine that asks a Ledger's questions, a few times per MaxLag. Once nobody
// reads the cache it rests: it ends, and starts again for a read, or for one question. Rest needs
// no rule of its own for reads, as the Ledger's last answer soon stops vouching for anything.
type follower struct {
	used      atomic.Bool  // since the follower last looked
	usedAt    atomic.Int64 // a mono.Time: when it last found that set
	unchecked atomic.Bool  // it has rested, and no question has ended since
	nudged    chan struct{}
	stopped   context.Context
	stop      context.CancelFunc
	running   sync.WaitGroup

	waking sync.Mutex
	wokeAt monotime.Time // 0 while it rests
}

// MarkActive notes a read of the cache. Every hit calls it.
func (l *Log) MarkActive() {
	if !l.used.Load() {
		l.noteUse()
	}
}

func (l *Log) noteUse() {
	l.used.Store(true)
	l.wake()
}

// wanted reports whether the cache has been read lately.
func (l *Log) wanted() bool {
	return !l.closed.Load() && (l.used.Load() || monotime.Now().Sub(monotime.Time(l.usedAt.Load())) < restAfter)
}

// Unchecked reports whether the Ledger has yet to ask since it rested. If it is not current then,
// that says nothing of Redis.
func (l *Log) Unchecked() bool { return l.unchecked.Load() }

// NoteFailure says that Redis has failed another call, which does for a question that has.
func (l *Log) NoteFailure() {
	l.unchecked.Store(false)
	l.Follower.SuspectRollback()
}

// Lag returns how long ago the Ledger was last proved current. A rest of half a MaxLag or more does
// not count, as it is no sign of trouble.
func (l *Log) Lag() time.Duration {
	l.waking.Lock()
	defer l.waking.Unlock()
	now := monotime.Now()
	proved := monotime.Time(l.provedAt.Load())
	if restEnd := cmp.Or(l.wokeAt, now); restEnd.Sub(proved) >= l.MaxLag/2 {
		return now.Sub(restEnd)
	}
	return now.Sub(proved)
}

// nudge has the next question asked now.
func (l *Log) nudge() {
	syncx.TrySend(l.nudged)
	l.wake()
}

func (l *Log) wake() {
	l.waking.Lock()
	defer l.waking.Unlock()
	if l.wokeAt == 0 && l.stopped.Err() == nil {
		l.wokeAt = monotime.Now()
		l.running.Go(l.keepAsking)
	}
}

func (l *Log) interval() time.Duration { return min(l.MaxLag/questionsPerMaxLag, maxInterval) }

func (l *Log) keepAsking() {
	interval := l.interval()
	beat := time.NewTimer(interval)
	defer beat.Stop()
	for l.stopped.Err() == nil {
		select {
		case <-l.nudged: // this question serves for it
		default:
		}
		if l.used.Load() {
			l.usedAt.Store(int64(monotime.Now())) // first, so that wanted holds throughout
			l.used.Store(false)
		}
		switch err := l.keepUp(monotime.Now()); {
		case err == nil && l.rest():
			return
		case err != nil:
			l.Owner.PollFailed(err)
			if redisx.IsTransient(err) { // a refusal is not worth asking again sooner
				beat.Reset(min(interval, retryInterval))
			}
		}
		select {
		case <-l.stopped.Done():
		case <-l.nudged:
		case <-beat.C:
			beat.Reset(interval)
			l.checkHints()
		}
	}
}

// rest reports whether the follower is to end. Whoever gives it a reason to go on does so before
// calling wake, so either that is seen here or wake starts another.
func (l *Log) rest() bool {
	if l.Strict && l.leased() && !l.Owner.IsSubscribed() { // nothing would call for the acknowledgement that a write waits for
		return false
	}
	l.waking.Lock()
	defer l.waking.Unlock()
	if l.wanted() || len(l.nudged) > 0 {
		return false
	}
	l.wokeAt = 0
	l.unchecked.Store(true)
	l.IdlePoller.add(l)
	return true
}

func (l *Log) stopFollowing() {
	l.waking.Lock() // so that none starts after Wait has
	l.stop()
	l.waking.Unlock()
	l.running.Wait()
}

// Subscribed makes up for the hints that were missed before a subscription began.
func (l *Log) Subscribed() {
	l.mu.Lock()
	l.resubscribed = true
	l.mu.Unlock()
	l.nudge()
}

// checkHints notices a subscription that is connected yet deaf, as one is that
// a failover left on the old primary.
func (l *Log) checkHints() {
	l.mu.Lock()
	if l.resubscribed {
		l.heard = max(l.heard, l.told)
		l.resubscribed = false
	}
	missing := l.heard < l.expected
	l.heard = max(l.heard, l.expected)
	l.expected = l.told
	l.mu.Unlock()
	if missing {
		l.Owner.NotificationsLost()
	}
}
