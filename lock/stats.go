package lock

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

// Stats describe a Client since it was made. A Multi counts as one lock, on its
// first member's Client.
type Stats struct {
	Acquired    uint64 // calls that got their lock
	NotAcquired uint64 // calls that found it taken until they gave up
	Waits       uint64 // calls that had to wait, whatever came of it
	Lost        uint64 // locks that ended before their Unlock
	RedisErrors uint64 // round trips that failed

	WaitTime time.Duration // spent in all calls that acquire
	HoldTime time.Duration // from grant to Unlock, over all leases

	Waiting int // calls now acquiring
	Held    int // locks now held in Redis
}

type counters struct {
	acquired, notAcquired, waits, lost atomic.Uint64
	waitTime, holdTime, waiting        atomic.Int64
}

func (n *counters) waitEnded(w *wait, err error) {
	n.waitTime.Add(int64(monotime.Now().Sub(w.began)))
	if w.contended {
		n.waits.Add(1)
	}
	if err == nil {
		n.acquired.Add(1)
	} else if errors.Is(err, ErrNotAcquired) {
		n.notAcquired.Add(1)
	}
}

// Stats returns the Client's figures.
func (c *Client) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := &c.counts
	return Stats{
		Acquired: n.acquired.Load(), NotAcquired: n.notAcquired.Load(), Waits: n.waits.Load(), Lost: n.lost.Load(),
		RedisErrors: c.link.Failures(),
		WaitTime:    time.Duration(n.waitTime.Load()), HoldTime: time.Duration(n.holdTime.Load()),
		Waiting: int(n.waiting.Load()), Held: len(c.holds),
	}
}
