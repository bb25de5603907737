package link

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/mono"
)

const (
	maxInFlight = 4                // pipelines per node; beyond that, ops gather for the next one
	maxQueued   = 1 << 20          // ops per node
	maxLinger   = time.Millisecond // of a pipeline that waits for more callers
)

// A lane queues the ops for one node and sends them in pipelines.
type lane struct {
	link   *Link
	addr   string
	idle   chan bool // idle senders wait here to be told whether the lane is crowded
	idlers atomic.Int32

	mu       sync.Mutex
	queue    []*pipeline // the last one takes more ops
	bulk     []*pipeline // parts of large batches: one at a time, so that others get a turn
	queued   int         // ops in both
	lastSize int         // of the pipeline that left last: a guess at the next one's
	inFlight int         // pipelines, and a sender that is starting
	starting bool        // a sender is about to take the next pipeline
	bulkSent bool
	callers  int         // of the pipelines in flight
	linger   *time.Timer // set while the next pipeline waits for more
	breaker
}

func (l *Link) newLane(addr string) *lane { return &lane{link: l, addr: addr, idle: make(chan bool)} }

// enqueue returns a channel that is closed when ops have ended.
func (ln *lane) enqueue(ops []*Op) <-chan struct{} {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	switch {
	case ln.down:
		failOps(ops, ErrDown)
		return ended
	case ln.queued >= maxQueued:
		failOps(ops, ErrBusy)
		return ended
	}
	defer ln.dispatchLocked()
	if ln.queued += len(ops); fitting(ops) < len(ops) {
		return ln.enqueueBulkLocked(ops)
	}
	if len(ln.queue) == 0 || ln.queue[len(ln.queue)-1].full() {
		ln.queue = append(ln.queue, &pipeline{ops: make([]*Op, 0, max(ln.lastSize, len(ops))), done: make(chan struct{})})
	}
	p := ln.queue[len(ln.queue)-1]
	p.callers++
	for _, op := range ops {
		p.add(op)
	}
	return p.done
}

func (ln *lane) enqueueBulkLocked(ops []*Op) <-chan struct{} {
	var parts []<-chan struct{}
	for len(ops) > 0 {
		p := &pipeline{ops: slices.Clone(ops[:fitting(ops)]), bulk: true, done: make(chan struct{})}
		ln.bulk, parts, ops = append(ln.bulk, p), append(parts, p.done), ops[len(p.ops):]
	}
	return allOf(parts)
}

// dispatchLocked starts a sender if a pipeline is ready. Beside a crowd in flight, one
// with few callers would cost a round trip's work for little, so it waits for more.
func (ln *lane) dispatchLocked() {
	switch {
	case len(ln.queue) != 1 || ln.queue[0].callers >= ln.callers/2 || len(ln.bulk) > 0:
		ln.startSenderLocked()
	case ln.linger == nil:
		ln.linger = time.AfterFunc(maxLinger, func() {
			ln.mu.Lock()
			defer ln.mu.Unlock()
			ln.linger = nil
			ln.startSenderLocked()
		})
	}
}

func (ln *lane) startSenderLocked() {
	hasWork := len(ln.queue) > 0 || len(ln.bulk) > 0 && !ln.bulkSent
	if !hasWork || ln.starting || ln.inFlight >= maxInFlight {
		return
	}
	if ln.linger != nil {
		ln.linger.Stop()
		ln.linger = nil
	}
	crowded := ln.inFlight > 0
	select {
	case ln.idle <- crowded:
	default:
		if !ln.link.crew.Go(func() { ln.serve(crowded) }) {
			ln.failQueuedLocked(ErrClosed)
			return
		}
	}
	ln.starting = true
	ln.inFlight++
}

// serve is a sender. It stays for more, since a new one must first grow a stack
// that go-redis fits in.
func (ln *lane) serve(crowded bool) {
	for {
		ln.send(crowded)
		if ln.idlers.Add(1) > maxInFlight {
			ln.idlers.Add(-1)
			return
		}
		select {
		case crowded = <-ln.idle:
			ln.idlers.Add(-1)
		case <-ln.link.crew.Ctx.Done():
			return
		}
	}
}

func (ln *lane) failQueuedLocked(err error) {
	for _, p := range append(ln.queue, ln.bulk...) {
		failOps(p.ops, err)
		close(p.done)
	}
	ln.queue, ln.bulk, ln.queued = nil, nil, 0
}

// takeLocked removes the next pipeline from the queues. It returns nil if there is none.
func (ln *lane) takeLocked() *pipeline {
	from := &ln.queue
	if len(ln.bulk) > 0 && !ln.bulkSent {
		from, ln.bulkSent = &ln.bulk, true
	}
	if len(*from) == 0 {
		return nil
	}
	p := (*from)[0]
	*from = slices.Delete(*from, 0, 1)
	ln.queued, ln.callers, ln.lastSize = ln.queued-len(p.ops), ln.callers+p.callers, len(p.ops)
	return p
}

// send carries one pipeline. If go-redis outstays the deadline, the ops end
// without it.
func (ln *lane) send(crowded bool) {
	if crowded {
		runtime.Gosched() // let callers that are ready to run join this pipeline
	}
	ln.mu.Lock()
	p := ln.takeLocked()
	ln.starting = false
	if p == nil { // failed while this sender was starting
		ln.inFlight--
		ln.mu.Unlock()
		return
	}
	ln.dispatchLocked()
	ln.mu.Unlock()

	x := newExchange(ln.link, p.ops)
	end := func(timedOut bool) {
		ln.settle(x, p, timedOut)
		close(p.done)
	}
	stop := context.AfterFunc(x.bound, func() { end(true) })
	x.run()
	if stop() {
		end(false)
	}
}

func (ln *lane) tryHere(ops []*Op) bool {
	ln.mu.Lock()
	idle := ln.inFlight == 0 && !ln.down && ln.link.crew.Ctx.Err() == nil
	if idle {
		ln.inFlight++
	}
	ln.mu.Unlock()
	if !idle {
		return false
	}

	x := newExchange(ln.link, ops)
	x.run()
	ln.settle(x, &pipeline{ops: ops}, false)
	return true
}

// settle gives p's ops their outcome, and frees its place.
func (ln *lane) settle(x *exchange, p *pipeline, timedOut bool) {
	first, outage := ErrTimeout, ErrTimeout
	if timedOut {
		failOps(p.ops, ErrTimeout)
	} else {
		first, outage = x.deliver()
	}
	if first != nil {
		ln.link.failures.Add(1)
	}
	now := mono.Now()
	if onCall := ln.link.opts.OnCall; onCall != nil {
		onCall(now.Sub(x.began), first)
	}

	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.inFlight, ln.callers = ln.inFlight-1, ln.callers-p.callers
	if p.bulk {
		ln.bulkSent = false
	}
	if outage == nil {
		ln.answeredLocked(now)
	} else if ln.answeredAt < (x.began+now)/2 { // else the node is busy, or one connection is bad
		ln.failedLocked(outage, p.ops[0].routingKey())
	}
	ln.dispatchLocked()
}
