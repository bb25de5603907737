package redisx

import (
	"context"
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/base/syncx"
)

// LongestSetup bounds making a connection, or finding its server, where the steps cannot be seen.
const LongestSetup = 5 * time.Second

const (
	maxRenewals = 16        // of one patience
	slowestRate = 512 << 10 // bytes a second, below which a transfer counts as stuck
)

// A patience is the context of one exchange or probe. It is spent after Timeout of silence. Each
// answer renews it, as does a pause of this process. Its deadline, which go-redis gives to the
// socket before each read and write, moves with that.
type patience struct {
	lane     *lane
	owner    *exchange // nil for a probe
	began    monotime.Time
	start    time.Time     // began, for Deadline
	transfer time.Duration // that its values may take, for as long as the node answers other calls
	limit    time.Duration // unless zero, all the time that it has
	spent    chan struct{}

	mu       sync.Mutex
	since    monotime.Time // the silence counts from here
	deadline monotime.Time
	renewals int
	lost     time.Duration // to pauses, since then
	paused   bool          // a pause has renewed it, which the socket of that moment does not know
	stalled  bool          // likewise the node's answers to others, while a glance waits
}

type patienceKey struct{}

func patienceOf(ctx context.Context) *patience {
	p, _ := ctx.Value(patienceKey{}).(*patience)
	return p
}

func (p *patience) begin(ln *lane, bytes int) {
	p.lane = ln
	p.began = monotime.Now()
	p.start = time.Now()
	p.spent = make(chan struct{})
	if bytes > SmallBytes {
		p.transfer = time.Duration(bytes) * time.Second / slowestRate
	}
	p.since, p.deadline = p.began, p.began.Add(p.socketTime())
}

func (p *patience) socketTime() time.Duration {
	l := p.lane.link
	if p.limit > 0 {
		return p.limit
	}
	if !l.plain && l.cluster == nil { // a client of an unknown type hides its handshakes
		return max(l.opts.Timeout, LongestSetup) + p.transfer
	}
	return l.opts.Timeout + p.transfer
}

func (p *patience) Done() <-chan struct{} { return p.spent }

func (p *patience) Err() error {
	if syncx.Closed(p.spent) {
		return context.DeadlineExceeded
	}
	return nil
}

func (p *patience) Deadline() (time.Time, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.start.Add(p.deadline.Sub(p.began)), true
}

func (p *patience) Value(key any) any {
	if key == (patienceKey{}) {
		return p
	}
	return nil
}

func (p *patience) renewableLocked(now monotime.Time) bool {
	opts := &p.lane.link.opts
	return p.limit == 0 && p.renewals < maxRenewals && (opts.SendWithin == 0 || now.Sub(p.began) <= opts.SendWithin-opts.Timeout)
}

func (p *patience) renewLocked(now monotime.Time) bool {
	if !p.renewableLocked(now) {
		return false
	}
	p.renewals++
	p.since, p.deadline, p.lost = now, now.Add(p.socketTime()), 0
	return true
}

// answered notes an answer: to the call, or to a step of its connection's handshake. If its callers
// have left, the handshake still goes on, or a long link might never get a connection.
func (p *patience) answered() {
	now := monotime.Now()
	p.lane.heardAt.Store(int64(now))
	if p.owner != nil && p.Err() != nil {
		p.owner.disarm()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.renewLocked(now)
}

// dialled notes that a handshake begins. A frozen server accepts connections too, so that is no
// answer, but the first step gets its full time unless a caller's own goroutine would wait for it.
func (p *patience) dialled() {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch now := monotime.Now(); {
	case p.owner == nil:
		p.renewLocked(now)
	case !p.owner.here && p.Err() == nil && p.renewableLocked(now):
		p.since = max(p.since, monotime.Time(p.lane.heardAt.Load()))
		p.deadline = now.Add(p.socketTime())
	}
}

// lose notes time in which this process did not run.
func (p *patience) lose(d time.Duration, now monotime.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lost += min(d, now.Sub(p.since))
	if p.lost >= p.lane.link.opts.Timeout/2 && p.renewLocked(now) {
		p.paused = true
	}
}

// excused reports, once for each pause, that a socket's timeout says nothing of Redis.
func (p *patience) excused() bool {
	p.lane.noticePause()
	p.mu.Lock()
	defer p.mu.Unlock()
	paused := p.paused
	p.paused = false
	return paused
}

// suspectsLarge reports whether p is of a glance that has waited half its time with no word from
// its node. Redis and some proxies send nothing of a large reply until they have it all, so a node
// that serves others is not down: then p is renewed, once, to outlast its socket.
func (p *patience) suspectsLarge(now, servedAt monotime.Time) bool {
	if p.owner == nil || !p.owner.glances {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	halfway := p.since.Add(p.lane.link.opts.Timeout / 2)
	if !p.stalled && servedAt >= halfway {
		p.stalled = p.renewLocked(now)
	}
	return !p.stalled && now >= halfway
}

// outwaitedLarge reports whether a socket's timeout is put down to a glance's reply, and then
// starts p again.
func (p *patience) outwaitedLarge() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stalled && p.renewLocked(monotime.Now())
}

// overslept reports whether p met a pause that it could not be renewed for.
func (p *patience) overslept() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lost >= p.lane.link.opts.Timeout/2
}

// end returns when p is spent, unless something happens first.
func (p *patience) end() monotime.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	since := p.since
	if p.transfer > 0 { // go-redis shows no progress within a reply
		since = max(since, monotime.Time(p.lane.heardAt.Load()))
	}
	return min(since.Add(p.lane.link.opts.Timeout), p.deadline)
}
