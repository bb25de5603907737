package lock

import (
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/lockname"
	"github.com/corral/corral/internal/redisx"
)

const nameplateRetry = time.Second

var nameplateCall = &redisx.Call{Script: redisx.NewScript("nameplate", lua("nameplate"))}

// A nameplate is the key that gives a Client's Instance. It stands apart from the locks, which Java
// reads, and is written in the background, so no lock waits for it. It has no timer: a Client that
// holds or waits makes round trips, and those refresh it. It is safe for concurrent use.
type nameplate struct {
	client *Client
	// period is how often it is written: the longest that a renewal, or a waiter's look, makes
	// anything last.
	period time.Duration

	mu       sync.Mutex
	needed   monotime.Time // when the last of the leases that were asked for ends; zero before the first
	lastsTo  monotime.Time
	dueAt    monotime.Time
	updating bool
}

func newNameplate(c *Client) *nameplate {
	return &nameplate{client: c, period: max(c.opts.Lease, fairAllowance)}
}

// keepUntil makes the nameplate outlast a lease that ends at end.
func (p *nameplate) keepUntil(end monotime.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.needed = max(p.needed, end)
	if p.needed > p.lastsTo {
		p.startLocked()
	}
}

// refresh follows each round trip, which may have renewed a lease. A Client that has never tried
// for a lock has no nameplate.
func (p *nameplate) refresh() {
	now := monotime.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.needed != 0 && now >= p.dueAt && !p.updating {
		p.needed = max(p.needed, now.Add(p.period))
		p.startLocked()
	}
}

func (p *nameplate) startLocked() {
	if !p.updating {
		p.updating = p.client.tasks.Go(p.update)
	}
}

// update writes until the nameplate lasts long enough, or is no longer needed.
func (p *nameplate) update() {
	c := p.client
	for again := true; again; {
		sent, end := p.plan()
		op := &redisx.Op{Call: nameplateCall, Keys: []string{lockname.InstanceNameKey(c.id)}, Args: []any{c.opts.Instance, millis(end.Sub(sent))}}
		c.link.Do(op)
		answered := !redisx.IsTransient(op.Err) // a refusal stands until the next period
		if !answered {
			select {
			case <-c.tasks.Ctx.Done():
				return
			case <-time.After(nameplateRetry):
			}
		}
		again = p.note(answered, sent, end)
	}
}

// plan leaves a period until the next write is due, and another for the round trip that starts it.
func (p *nameplate) plan() (now, end monotime.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now = monotime.Now()
	return now, max(p.needed, now.Add(p.period)).Add(2 * p.period)
}

// note records a write, and reports whether another must follow.
func (p *nameplate) note(answered bool, sent, end monotime.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if answered {
		p.lastsTo, p.dueAt = end, sent.Add(p.period)
	}
	p.updating = p.needed > monotime.Now() && (!answered || p.needed > p.lastsTo)
	return p.updating
}
