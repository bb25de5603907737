package invalidation

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
	"github.com/corral/corral/internal/redisx"
)

const (
	pollsPerMaxLag    = 4
	maxPollInterval   = 2 * time.Second // An outage is noticed this soon, however long MaxLag is.
	retryInterval     = 250 * time.Millisecond
	idleAfter         = 5 * time.Second // A cache goes idle when it has not been read for this long.
	idlePollsPerRound = 8               // At most this many idle Logs poll in each maxPollInterval.
)

// A poller is the state of the goroutine that polls for a Log in the background. When the cache
// goes idle, the goroutine ends. A read starts it again, as does a request for one poll. Reads of
// an idle cache need no special rule, because its watermark ages until it is no longer current.
type poller struct {
	wasRead       atomic.Bool     // wasRead is set by each read, and cleared by the goroutine.
	lastReadAt    monotime.Atomic // lastReadAt is when the goroutine last found wasRead set.
	idleSincePoll atomic.Bool     // idleSincePoll is set on going idle, and cleared when a poll ends.
	pollRequested chan struct{}
	tasks         *syncx.Group

	startMu   sync.Mutex
	startedAt monotime.Time // startedAt is when the goroutine started, or 0 while the Log is idle.
}

// MarkActive notes a read of the cache. Every hit calls it, so it is kept small enough to inline.
func (l *Log) MarkActive() {
	if !l.wasRead.Load() {
		l.noteRead()
	}
}

func (l *Log) noteRead() {
	l.wasRead.Store(true)
	l.startPoller()
}

// isActive reports whether the cache is open, and has been read within idleAfter.
func (l *Log) isActive() bool {
	if l.closed.Load() {
		return false
	}
	return l.wasRead.Load() || monotime.Now().Sub(l.lastReadAt.Load()) < idleAfter
}

// IdleSinceLastPoll reports whether the Log has been idle since its last poll. An old watermark is
// then no sign that Redis is failing.
func (l *Log) IdleSinceLastPoll() bool { return l.idleSincePoll.Load() }

// NoteFailure records that another call to Redis has failed. That counts as a failed poll.
func (l *Log) NoteFailure() {
	l.idleSincePoll.Store(false)
	l.Follower.SuspectRollback()
}

// Lag returns how long ago a poll last confirmed that every write was applied. An idle period of
// half a MaxLag or more is left out, because it is no sign of trouble.
func (l *Log) Lag() time.Duration {
	l.startMu.Lock()
	defer l.startMu.Unlock()
	now := monotime.Now()
	confirmedAt := l.confirmedAt.Load()
	if idleUntil := cmp.Or(l.startedAt, now); idleUntil.Sub(confirmedAt) >= l.MaxLag/2 {
		return now.Sub(idleUntil)
	}
	return now.Sub(confirmedAt)
}

func (l *Log) pollInterval() time.Duration { return min(l.MaxLag/pollsPerMaxLag, maxPollInterval) }

// requestPoll makes the goroutine poll as soon as it can. It does not wait for the poll.
func (l *Log) requestPoll() {
	syncx.TrySend(l.pollRequested)
	l.startPoller()
}

// startPoller starts the goroutine, unless it is running or has been stopped for good.
func (l *Log) startPoller() {
	l.startMu.Lock()
	defer l.startMu.Unlock()
	if l.startedAt == 0 && l.tasks.Go(l.runPoller) {
		l.startedAt = monotime.Now()
	}
}

// stopPolling stops the goroutine for good, and waits for it.
func (l *Log) stopPolling() {
	l.tasks.Stop(redisx.ErrClosed)
	l.tasks.Wait()
}

// runPoller polls at each interval and on request, until the Log goes idle or is stopped.
func (l *Log) runPoller() {
	interval := l.pollInterval()
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for !l.tasks.Stopped() {
		select {
		case <-l.pollRequested: // The poll below serves this request too.
		default:
		}
		if l.wasRead.Load() {
			l.lastReadAt.Store(monotime.Now()) // In this order, isActive stays true throughout.
			l.wasRead.Store(false)
		}

		if err := l.pollSince(monotime.Now()); err != nil {
			l.Owner.PollFailed(err)
			if redisx.IsTransient(err) { // A refusal is not worth an early retry.
				timer.Reset(min(interval, retryInterval))
			}
		} else if l.tryGoIdle() {
			return
		}

		select {
		case <-l.tasks.Ctx.Done():
		case <-l.pollRequested:
		case <-timer.C:
			timer.Reset(interval)
			l.checkNotifications()
		}
	}
}

// tryGoIdle makes the Log idle if nothing needs the goroutine, and reports whether it did. A read
// or a request is recorded before its call of startPoller. So either tryGoIdle sees it, or
// startPoller starts a new goroutine.
func (l *Log) tryGoIdle() bool {
	// Without notifications, only regular polls acknowledge the writes that wait for this lease.
	if l.mayHoldLease() && !l.Owner.IsSubscribed() {
		return false
	}
	l.startMu.Lock()
	defer l.startMu.Unlock()
	if l.isActive() || len(l.pollRequested) > 0 {
		return false
	}
	l.startedAt = 0
	l.idleSincePoll.Store(true)
	l.IdlePoller.add(l)
	return true
}

// An IdlePoller makes the idle Logs of one Client take turns to poll. So an idle Client still
// notices an outage, a broken subscription or a rollback, at a cost that does not grow with the
// number of its caches. The zero value is ready to use. It stops once all its Logs have closed.
type IdlePoller struct {
	mu    sync.Mutex
	queue []*Log // The Log that has waited longest comes first.
	timer *time.Timer
}

func (p *IdlePoller) add(l *Log) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Contains(p.queue, l) {
		p.queue = append(p.queue, l)
	}
	if p.timer == nil {
		p.timer = time.AfterFunc(maxPollInterval, p.round)
	}
}

func (p *IdlePoller) remove(l *Log) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = slices.DeleteFunc(p.queue, func(other *Log) bool { return other == l })
}

// round makes the first Logs in the queue poll. Each rejoins the queue when it goes idle again.
func (p *IdlePoller) round() {
	p.mu.Lock()
	n := min(len(p.queue), idlePollsPerRound)
	due := p.queue[:n:n]
	p.queue = p.queue[n:]
	if len(p.queue) > 0 {
		p.timer.Reset(maxPollInterval)
	} else {
		p.timer = nil
	}
	p.mu.Unlock()

	for _, l := range due {
		if !l.isActive() { // An active Log's own goroutine does both.
			l.checkNotifications()
			l.requestPoll()
		}
	}
}
