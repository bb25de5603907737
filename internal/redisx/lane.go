package redisx

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	maxInFlight = 4       // pipelines per node; beyond that, ops gather for the next one
	maxQueued   = 1 << 20 // ops per node
	maxDetours  = 256     // exchanges per node that follow redirects, and have given up their place
	briskShare  = 8       // a quick answer takes less than the time allowed, divided by this
)

// maxLinger is how long a pipeline may wait for more callers.
const maxLinger = time.Millisecond

// A lane queues the ops for one node and sends them in pipelines.
type lane struct {
	link    *Executor
	addr    string
	idle    chan bool // idle senders wait here to be told whether the lane is crowded
	idlers  atomic.Int32
	heardAt atomic.Int64 // a mono.Time: the last answer of any kind
	waking  atomic.Int32 // callers whose glances have ended, and who have yet to run

	mu       sync.Mutex
	queues   [classes][]*pipeline // the last of each takes more ops
	queued   int                  // ops in them
	lastSize int                  // of the pipeline that left last: a guess at the next one's
	inFlight int                  // pipelines, and a sender that is starting
	sent     [classes]int         // pipelines in flight
	detours  int
	starting bool          // a sender is about to take the next pipeline
	answered bool          // the last pipeline was
	took     time.Duration // by that one
	callers  int           // of the pipelines in flight
	linger   *time.Timer   // set while the next pipeline waits for more
	breaker
	watch
}

func (l *Executor) newLane(addr string) *lane {
	return &lane{link: l, addr: addr, idle: make(chan bool)}
}

// enqueue returns a channel that is closed when ops have ended. Unless they have their own party,
// they share one with the rest of their pipeline.
func (ln *lane) enqueue(ops []*Op, own *party) <-chan struct{} {
	class := ln.link.classOf(ops)
	if class == bulk && own == nil {
		own = newParty()
		own.add(ops)
	}
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if err := ln.refusalLocked(); err != nil {
		failOps(ops, err)
		if own != nil {
			endOps(ops)
		}
		return ended
	}
	defer ln.dispatchLocked()
	ln.queued += len(ops)
	for len(ops) > 0 {
		n, bytes := fitting(ops)
		p := ln.lastPipelineLocked(class, n)
		p.ops = append(p.ops, ops[:n]...)
		p.bytes = p.bytes + bytes
		p.callers = p.callers + 1
		if own == nil {
			if p.party == nil {
				p.party = newParty()
			}
			own = p.party
			own.add(ops)
		}
		ops = ops[n:]
	}
	return own.ended
}

func (ln *lane) refusalLocked() error {
	switch {
	case ln.down:
		return ErrDown
	case ln.queued >= maxQueued:
		return ErrBusy
	}
	return nil
}

// lastPipelineLocked returns the pipeline that takes the next n ops of a class.
func (ln *lane) lastPipelineLocked(c class, n int) *pipeline {
	if queue := ln.queues[c]; len(queue) > 0 && c != bulk && !queue[len(queue)-1].full() {
		return queue[len(queue)-1]
	}
	p := &pipeline{class: c, ops: make([]*Op, 0, max(ln.lastSize, n))}
	ln.queues[c] = append(ln.queues[c], p)
	return p
}

// nextClassLocked returns the class whose pipeline leaves next, if any may.
func (ln *lane) nextClassLocked() (class, bool) {
	for c := range classes {
		if len(ln.queues[c]) > 0 && ln.sent[c] < classLimit[c] {
			return c, true
		}
	}
	return 0, false
}

// dispatchLocked starts a sender if a pipeline is ready. Beside a crowd, one with few callers would
// cost a round trip's work for little, so it waits for more: for a crowd in flight until its timer,
// and for one that has just been woken until that has run, as many of those read again at once.
func (ln *lane) dispatchLocked() {
	next, _ := ln.nextClassLocked()
	switch queue := ln.queues[light]; {
	case next != light || len(queue) > 1:
		ln.startSenderLocked()
	case queue[0].callers <= 2*int(ln.waking.Load()): // the last of them dispatches
	case queue[0].callers >= ln.callers/2:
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
	if _, hasWork := ln.nextClassLocked(); !hasWork || ln.starting || ln.inFlight >= maxInFlight {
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
		if !ln.link.tasks.Go(func() { ln.serve(crowded) }) {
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
		case <-ln.link.tasks.Ctx.Done():
			return
		}
	}
}

func (ln *lane) failQueuedLocked(err error) {
	for _, p := range slices.Concat(ln.queues[:]...) {
		failOps(p.ops, err)
		endOps(p.ops)
	}
	clear(ln.queues[:])
	ln.queued = 0
}

// takeLocked removes the next pipeline from the queues. It returns nil if there is none.
func (ln *lane) takeLocked() *pipeline {
	c, ok := ln.nextClassLocked()
	if !ok {
		return nil
	}
	p := ln.queues[c][0]
	ln.queues[c] = slices.Delete(ln.queues[c], 0, 1)
	ln.queued = ln.queued - len(p.ops)
	ln.callers = ln.callers + p.callers
	ln.lastSize = len(p.ops)
	ln.sent[c]++
	return p
}

// send carries one pipeline.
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

	ln.carry(newExchange(ln.link, p, false), p.bytes)
}

// tryHere runs light ops on the caller's goroutine. That cannot leave a handshake behind to
// finish, so it is for a node that has just answered quickly.
// Unless limit is zero, it waits no longer than that.
func (ln *lane) tryHere(ops []*Op, limit time.Duration) trip {
	ln.mu.Lock()
	brisk := ln.answered && ln.took < cmp.Or(limit, ln.link.opts.Timeout)/briskShare
	idle := ln.inFlight == 0 && ln.queued == 0 && ln.waking.Load() == 0 && brisk && !ln.down && !ln.link.tasks.Stopped()
	if idle {
		ln.inFlight++
		ln.sent[light]++
	}
	ln.mu.Unlock()
	if !idle {
		return notTried
	}
	for _, op := range ops {
		op.party = nil
	}
	x := newExchange(ln.link, &pipeline{class: light, ops: ops}, true)
	x.limit = limit
	ln.carry(x, 0)
	if x.cutShort() {
		return cutShort
	}
	return carried
}

// A trip is the outcome of tryHere.
type trip int

const (
	notTried trip = iota
	cutShort
	carried
)

func (ln *lane) carry(x *exchange, bytes int) {
	ln.startWatching(&x.patience, bytes)
	ln.settle(x, !x.send())
}

// detour frees x's place while it follows redirects, so that a slot on the move delays no other.
func (ln *lane) detour(x *exchange) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if x.hasPlace && ln.detours < maxDetours {
		ln.detours++
		ln.leaveLocked(x)
		ln.dispatchLocked()
	}
}

func (ln *lane) leaveLocked(x *exchange) {
	x.hasPlace = false
	ln.inFlight = ln.inFlight - 1
	ln.callers = ln.callers - x.callers
	ln.sent[x.class]--
}

// settle ends the ops that x still has, and frees its place. Only its first call counts.
func (ln *lane) settle(x *exchange, timedOut bool) {
	commands, ok := x.conclude(timedOut)
	if !ok {
		return
	}
	counts := !x.cutShort()
	if x.firstErr != nil && counts {
		ln.link.failures.Add(1)
	}
	now, timeout := monotime.Now(), ln.link.opts.Timeout
	elapsed := now.Sub(x.began)
	if onCall := ln.link.opts.OnCall; onCall != nil && counts {
		onCall(elapsed, x.firstErr)
	}

	ln.expectBack(commands)
	ln.mu.Lock()
	ln.stopWatchingLocked(&x.patience)
	if x.hasPlace {
		ln.leaveLocked(x)
	} else {
		ln.detours--
	}
	ln.answered = x.outage == nil
	ln.took = elapsed
	if ln.answered {
		ln.answeredLocked(now)
	} else if counts && now.Sub(ln.answeredAt) > min(elapsed, timeout)/2 && !x.overslept() { // else the node is busy, or one connection is bad
		ln.failedLocked(x.outage, x.key)
	}
	ln.dispatchLocked()
	ln.mu.Unlock()
	for _, c := range commands {
		endOps(c.ops)
	}
	if x.outage == nil {
		ln.link.keepSurveyed(now)
	}
}
