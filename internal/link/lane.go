package link

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/internal/mono"
)

const (
	// MaxPipeline is the most ops of one Do or Send that share a pipeline.
	MaxPipeline = 2048

	maxPipelineBytes = 4 << 20 // of values in one pipeline
	maxInFlight      = 4       // pipelines per node; beyond that, ops gather for the next one
	maxQueued        = 1 << 20 // ops per node
)

// A batch is the ops of one Send.
type batch struct {
	left atomic.Int64
	done chan struct{}
}

// A request is the part of a batch that travels in one pipeline.
type request struct {
	ops   []*Op
	batch *batch
}

func (r request) end() {
	if r.batch.left.Add(-int64(len(r.ops))) == 0 {
		close(r.batch.done)
	}
}

func (r request) fail(err error) {
	failOps(r.ops, err)
	r.end()
}

func failOps(ops []*Op, err error) {
	for _, op := range ops {
		op.Reply, op.Shared, op.Err, op.Unreplicated = nil, nil, err, false
	}
}

// fitting returns how many of the first ops fit one pipeline: at least one.
func fitting(ops []*Op) int {
	bytes := 0
	for i, op := range ops {
		if i == MaxPipeline || bytes > maxPipelineBytes {
			return i
		}
		bytes += op.valueBytes()
	}
	return len(ops)
}

// A lane queues the ops for one node and sends them in pipelines.
type lane struct {
	link   *Link
	addr   string
	idle   chan bool // idle senders wait here to be told whether the lane is crowded
	idlers atomic.Int32

	mu       sync.Mutex
	queue    []request
	bulk     []request // parts of large batches: one at a time, so that others get a turn
	queued   int       // ops in both
	inFlight int       // pipelines, and a sender that is starting
	starting bool      // a sender is about to take the queue
	bulkSent bool
	breaker
}

func (l *Link) newLane(addr string) *lane { return &lane{link: l, addr: addr, idle: make(chan bool)} }

func (ln *lane) enqueue(ops []*Op, b *batch) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	switch {
	case ln.down:
		request{ops, b}.fail(ErrDown)
		return
	case ln.queued >= maxQueued:
		request{ops, b}.fail(ErrBusy)
		return
	}
	ln.queued += len(ops)
	if fitting(ops) == len(ops) {
		ln.queue = append(ln.queue, request{ops, b})
	} else {
		for len(ops) > 0 {
			n := fitting(ops)
			ln.bulk = append(ln.bulk, request{ops[:n], b})
			ops = ops[n:]
		}
	}
	ln.startSenderLocked()
}

func (ln *lane) startSenderLocked() {
	hasWork := len(ln.queue) > 0 || len(ln.bulk) > 0 && !ln.bulkSent
	if !hasWork || ln.starting || ln.inFlight >= maxInFlight {
		return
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
	for _, r := range append(ln.queue, ln.bulk...) {
		r.fail(err)
	}
	ln.queue, ln.bulk, ln.queued = nil, nil, 0
}

// takeLocked removes one pipeline's worth of requests from the queues.
func (ln *lane) takeLocked() (requests []request, ops []*Op, bulk bool) {
	n, bytes := 0, 0
	ops = make([]*Op, 0, min(ln.queued, MaxPipeline))
	for ; n < len(ln.queue) && len(ops) < MaxPipeline && bytes <= maxPipelineBytes; n++ {
		for _, op := range ln.queue[n].ops {
			ops = append(ops, op)
			bytes += op.valueBytes()
		}
	}
	requests = ln.queue[:n:n]
	ln.queue = append([]request(nil), ln.queue[n:]...)
	if bulk = len(ln.bulk) > 0 && !ln.bulkSent; bulk {
		requests, ops = append(requests, ln.bulk[0]), append(ops, ln.bulk[0].ops...)
		ln.bulk[0] = request{}
		ln.bulk, ln.bulkSent = ln.bulk[1:], true
	}
	ln.queued -= len(ops)
	return requests, ops, bulk
}

// send carries one pipeline. If go-redis outstays the deadline, the ops end
// without it.
func (ln *lane) send(crowded bool) {
	if crowded {
		runtime.Gosched() // let callers that are ready to run join this pipeline
	}
	ln.mu.Lock()
	requests, ops, bulk := ln.takeLocked()
	ln.starting = false
	if len(ops) == 0 { // failed while this sender was starting
		ln.inFlight--
		ln.mu.Unlock()
		return
	}
	ln.startSenderLocked()
	ln.mu.Unlock()

	x := newExchange(ln.link, ops)
	end := func(timedOut bool) {
		ln.settle(x, ops, timedOut, bulk)
		for _, r := range requests {
			r.end()
		}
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
	ln.settle(x, ops, false, false)
	return true
}

// settle gives ops their outcome and frees their pipeline's place.
func (ln *lane) settle(x *exchange, ops []*Op, timedOut, bulk bool) {
	first, outage := ErrTimeout, ErrTimeout
	if timedOut {
		failOps(ops, ErrTimeout)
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
	ln.inFlight--
	if bulk {
		ln.bulkSent = false
	}
	if outage == nil {
		ln.answeredLocked(now)
	} else if ln.answeredAt < (x.began+now)/2 { // else the node is busy, or one connection is bad
		ln.failedLocked(outage, ops[0].routingKey())
	}
	ln.startSenderLocked()
}
