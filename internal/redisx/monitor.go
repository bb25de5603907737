package redisx

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	ticksPerTimeout  = 16
	probesPerTimeout = 8 // A node that is silent during a large transfer is probed this often.
)

// A monitor expires the idle timeouts of one node queue, whose mutex guards it. Its timer ticks
// while any timeout is running. A late tick shows that this process was paused.
type monitor struct {
	running  []*idleTimeout
	timer    *time.Timer
	nextTick monotime.Time // It is zero while the timer is off.
	probing  bool
}

func (q *nodeQueue) tickInterval() time.Duration {
	return max(q.exec.opts.Timeout/ticksPerTimeout, time.Millisecond)
}

// startTimeout starts and monitors t, for a call that sends and receives bytes of values.
func (q *nodeQueue) startTimeout(t *idleTimeout, bytes int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t.queue = q
	t.began = monotime.Now()
	t.beganWall = time.Now()
	t.done = make(chan struct{})
	if bytes > SmallBytes {
		t.transferTime = time.Duration(bytes) * time.Second / minBytesPerSecond
	}
	t.silentSince = t.began
	t.socketDeadline = t.began.Add(t.socketTimeout())

	q.monitor.running = append(q.monitor.running, t)
	if next := q.monitor.nextTick; next == 0 || next > t.socketDeadline {
		q.scheduleTickLocked(t.began, min(t.began.Add(q.tickInterval()), t.socketDeadline))
	}
}

// stopTimeoutLocked stops monitoring t and closes its Done channel. A second call does nothing.
func (q *nodeQueue) stopTimeoutLocked(t *idleTimeout) {
	if i := slices.Index(q.monitor.running, t); i >= 0 {
		q.monitor.running = slices.Delete(q.monitor.running, i, i+1)
		close(t.done)
	}
}

func (q *nodeQueue) scheduleTickLocked(now, at monotime.Time) {
	q.monitor.nextTick = at
	if q.monitor.timer == nil {
		q.monitor.timer = time.AfterFunc(at.Sub(now), q.tick)
	} else {
		q.monitor.timer.Reset(at.Sub(now))
	}
}

// tick expires the timeouts that are due. It also finishes their round trips, because go-redis may
// take longer to return. An inline round trip is left to its caller, who is inside go-redis.
func (q *nodeQueue) tick() {
	var timedOut []*roundTrip
	q.mu.Lock()
	now := monotime.Now()
	q.detectPauseLocked(now)
	next := now.Add(q.tickInterval())
	for _, t := range slices.Clone(q.monitor.running) {
		if expiry := t.expiresAt(); expiry > now {
			next = min(next, expiry)
			q.probeDuringTransferLocked(t, now)
			continue
		}
		q.stopTimeoutLocked(t)
		if t.trip != nil && !t.trip.inline {
			timedOut = append(timedOut, t.trip)
		}
	}
	q.monitor.nextTick = 0
	if len(q.monitor.running) > 0 {
		q.scheduleTickLocked(now, next)
	}
	q.mu.Unlock()

	for _, rt := range timedOut {
		q.finish(rt, true)
	}
}

// detectPauseLocked tells the running timeouts that this process was paused, if the tick is a whole
// interval late.
func (q *nodeQueue) detectPauseLocked(now monotime.Time) {
	late := now.Sub(q.monitor.nextTick)
	if q.monitor.nextTick == 0 || late < q.tickInterval() {
		return
	}
	for _, t := range q.monitor.running {
		t.notePause(late, now)
	}
	q.monitor.nextTick = now
}

// probeDuringTransferLocked probes the node if t may be waiting for a large transfer, and no other
// call has lately shown that the node is alive.
func (q *nodeQueue) probeDuringTransferLocked(t *idleTimeout, now monotime.Time) {
	silence := now.Sub(max(t.began, q.lastReplyAt.Load()))
	silentTransfer := t.transferTime > 0 && silence >= q.exec.opts.Timeout/probesPerTimeout
	needsProbe := t.checkForLargeReply(now, q.breaker.lastServedAt) || silentTransfer
	if !needsProbe || q.monitor.probing {
		return
	}
	q.monitor.probing = q.exec.tasks.Go(func() {
		healthy := q.probeHealth(t.trip.key)
		q.mu.Lock()
		defer q.mu.Unlock()
		q.monitor.probing = false
		if healthy {
			q.breaker.noteServed(monotime.Now())
		}
	})
}
