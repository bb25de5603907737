package redisx

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

// These limits apply to each node.
const (
	maxInFlight  = 4                // While so many pipelines are in flight, ops gather in the next.
	maxQueuedOps = 1 << 20          // Further ops fail with ErrBusy.
	maxDetached  = 256              // See nodeQueue.detach.
	maxDelay     = time.Millisecond // See nodeQueue.dispatchLocked.
)

// A nodeQueue gathers the ops for one node into pipelines, and decides when each is sent.
type nodeQueue struct {
	exec        *Executor
	addr        string          // It is empty in the Executor's default queue.
	lastReplyAt monotime.Atomic // Any reply counts, even an error or a step of a handshake.

	mu         sync.Mutex
	waiting    [numClasses][]*pipeline // New ops join the last pipeline of their class.
	waitingOps int
	delayTimer *time.Timer // It is set while the next pipeline is being delayed.

	senderStarting  bool // A goroutine is about to take the next pipeline.
	inFlight        int  // This counts pipelines, and also a sender that is starting.
	inFlightByClass [numClasses]int
	inFlightCallers int
	detached        int

	// These fields describe the last pipeline, as a guess at the next.
	lastSize     int
	lastServed   bool
	lastDuration time.Duration

	breaker breaker
	monitor monitor
}

// enqueue queues ops, and returns a channel that is closed when they have ended. If group is not
// nil, it already has the ops. Otherwise they join the wait group of their pipeline.
func (q *nodeQueue) enqueue(ops []*Op, group *waitGroup) <-chan struct{} {
	class := q.exec.classOf(ops)
	if class == classBulk && group == nil {
		group = newWaitGroup()
		group.add(ops)
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.refusalLocked(); err != nil {
		failOps(ops, err)
		if group != nil {
			endOps(ops)
		}
		return closedChan
	}

	q.waitingOps += len(ops)
	for len(ops) > 0 {
		n, bytes := fitPipeline(ops)
		p := q.openPipelineLocked(class, n)
		p.ops = append(p.ops, ops[:n]...)
		p.bytes += bytes
		p.callers++
		if group == nil {
			if p.group == nil {
				p.group = newWaitGroup()
			}
			group = p.group
			group.add(ops)
		}
		ops = ops[n:]
	}
	q.dispatchLocked()
	return group.done
}

func (q *nodeQueue) refusalLocked() error {
	switch {
	case q.breaker.open:
		return ErrDown
	case q.waitingOps >= maxQueuedOps:
		return ErrBusy
	}
	return nil
}

// openPipelineLocked returns the waiting pipeline that takes the next n ops of class c.
func (q *nodeQueue) openPipelineLocked(c class, n int) *pipeline {
	if last := len(q.waiting[c]) - 1; last >= 0 && c != classBulk && !q.waiting[c][last].full() {
		return q.waiting[c][last]
	}
	p := &pipeline{class: c, ops: make([]*Op, 0, max(q.lastSize, n))}
	q.waiting[c] = append(q.waiting[c], p)
	return p
}

// nextClassLocked returns the class of the pipeline to send next, if any may be sent.
func (q *nodeQueue) nextClassLocked() (_ class, ok bool) {
	for c := range numClasses {
		if len(q.waiting[c]) > 0 && q.inFlightByClass[c] < classLimit[c] {
			return c, true
		}
	}
	return 0, false
}

// dispatchLocked starts a sender if a pipeline is ready. While pipelines with many callers are in
// flight, it delays one with few by up to maxDelay, so that more ops can join it. That gains 10% on
// L2 hits by 256 goroutines with Redis 0.5 ms away (go run ./bench peers).
func (q *nodeQueue) dispatchLocked() {
	next, _ := q.nextClassLocked()
	quick := q.waiting[classQuick]
	hasFewCallers := next == classQuick && len(quick) == 1 && quick[0].callers < q.inFlightCallers/2
	switch {
	case !hasFewCallers:
		q.startSenderLocked()
	case q.delayTimer == nil:
		q.delayTimer = time.AfterFunc(maxDelay, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.delayTimer = nil
			q.startSenderLocked()
		})
	}
}

func (q *nodeQueue) startSenderLocked() {
	if _, ok := q.nextClassLocked(); !ok || q.senderStarting || q.inFlight >= maxInFlight {
		return
	}
	if q.delayTimer != nil {
		q.delayTimer.Stop()
		q.delayTimer = nil
	}

	busy := q.inFlight > 0
	if !q.exec.tasks.Go(func() { q.sendNext(busy) }) {
		q.failWaitingLocked(ErrClosed)
		return
	}
	q.senderStarting = true
	q.inFlight++
}

func (q *nodeQueue) failWaitingLocked(err error) {
	for _, p := range slices.Concat(q.waiting[:]...) {
		failOps(p.ops, err)
		endOps(p.ops)
	}
	clear(q.waiting[:])
	q.waitingOps = 0
}

// sendNext is the body of a sender goroutine, which sends one pipeline and ends.
func (q *nodeQueue) sendNext(busy bool) {
	if busy {
		// Let callers that are ready to run join the pipeline first. That gains 13% on L2 hits by
		// 16 goroutines with Redis 0.5 ms away (go run ./bench peers).
		runtime.Gosched()
	}
	if p := q.takeNext(); p != nil {
		newRoundTrip(q, p).run()
	}
}

// takeNext gives a starting sender its pipeline. It returns nil if the waiting ops have been failed
// in the meantime.
func (q *nodeQueue) takeNext() *pipeline {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.senderStarting = false
	c, ok := q.nextClassLocked()
	if !ok {
		q.inFlight--
		return nil
	}

	p := q.waiting[c][0]
	q.waiting[c] = slices.Delete(q.waiting[c], 0, 1)
	q.waitingOps -= len(p.ops)
	q.inFlightByClass[c]++
	q.inFlightCallers += p.callers
	q.lastSize = len(p.ops)
	q.dispatchLocked()
	return p
}

// tryInline implements Executor.TryInline, or with a limit other than zero, TryInlineBriefly.
func (q *nodeQueue) tryInline(ops []*Op, limit time.Duration) (done, sent bool) {
	// Only a *redis.Client can be made to keep a deadline.
	if !q.exec.standalone || len(ops) == 0 || q.exec.classOf(ops) != classQuick {
		return false, false
	}
	q.mu.Lock()
	idle := q.inFlight == 0 && q.waitingOps == 0
	// If this call needs a new connection, its caller must wait for every step of the handshake.
	// So the node's last round trip must have taken only a fraction of the time allowed.
	fast := q.lastServed && q.lastDuration < cmp.Or(limit, q.exec.opts.Timeout)/8
	if !idle || !fast || q.breaker.open || q.exec.tasks.Stopped() {
		q.mu.Unlock()
		return false, false
	}
	q.inFlight++
	q.inFlightByClass[classQuick]++
	q.mu.Unlock()

	for _, op := range ops {
		op.group = nil
	}
	rt := newRoundTrip(q, &pipeline{class: classQuick, ops: ops})
	rt.inline = true
	rt.timeout.hardLimit = limit
	rt.run()
	return !rt.hitHardLimit(), true
}

// detach stops counting rt against maxInFlight while it follows redirects, so that a migrating slot
// does not delay the node's other slots.
func (q *nodeQueue) detach(rt *roundTrip) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !rt.released && q.detached < maxDetached {
		q.detached++
		q.releaseLocked(rt)
		q.dispatchLocked()
	}
}

// releaseLocked takes rt out of the counts of what is in flight.
func (q *nodeQueue) releaseLocked(rt *roundTrip) {
	rt.released = true
	q.inFlight--
	q.inFlightByClass[rt.class]--
	q.inFlightCallers -= rt.callers
}

// finish ends the remaining ops of rt, and makes way for the next pipeline. Both rt's goroutine and
// the monitor may call it, and only the first call has any effect.
func (q *nodeQueue) finish(rt *roundTrip, timedOut bool) {
	commands, first := rt.deliverRemaining(timedOut)
	if !first {
		return
	}
	now := monotime.Now()
	elapsed := now.Sub(rt.timeout.began)
	if !rt.hitHardLimit() {
		if rt.firstErr != nil {
			q.exec.failures.Add(1)
		}
		if onCall := q.exec.opts.OnCall; onCall != nil {
			onCall(elapsed, rt.firstErr)
		}
	}

	q.mu.Lock()
	q.stopTimeoutLocked(&rt.timeout)
	if rt.released {
		q.detached--
	} else {
		q.releaseLocked(rt)
	}
	q.lastServed = rt.outage == nil
	q.lastDuration = elapsed
	q.updateBreakerLocked(rt, now)
	q.dispatchLocked()
	q.mu.Unlock()

	for _, c := range commands {
		endOps(c.ops)
	}
	if rt.outage == nil {
		q.exec.probeTopologyIfDue(now)
	}
}
