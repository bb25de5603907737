package lock

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

// Stats describes a Client's work since it was made. A call on a Multi counts once, on the Client
// of its first lock.
type Stats struct {
	Acquired    uint64 // Acquired counts the calls that got their lock.
	NotAcquired uint64 // NotAcquired counts the calls that gave up because the lock was taken.
	Waits       uint64 // Waits counts the calls that had to wait, whatever the outcome.
	Lost        uint64 // Lost counts the locks that were lost before their Unlock.
	RedisErrors uint64 // RedisErrors counts the round trips that failed.

	WaitTime time.Duration // WaitTime is the total time spent in calls that acquire a lock.
	HoldTime time.Duration // HoldTime is the total time from acquiring a lease to its Unlock.

	Waiting int // Waiting is the number of calls that are currently acquiring a lock.
	Held    int // Held is the number of locks that are currently held in Redis.
}

type counters struct {
	acquired, notAcquired, waits, lost atomic.Uint64
	waitTime, holdTime, waiting        atomic.Int64
}

// recordCall counts a Lock call that has ended with err.
func (n *counters) recordCall(call *lockCall, err error) {
	n.waiting.Add(-1)
	n.waitTime.Add(int64(monotime.Now().Sub(call.began)))
	if call.contended {
		n.waits.Add(1)
	}
	if err == nil {
		n.acquired.Add(1)
	} else if errors.Is(err, ErrNotAcquired) {
		n.notAcquired.Add(1)
	}
}

// Stats returns the Client's current statistics.
func (c *Client) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Stats{
		Acquired:    c.counts.acquired.Load(),
		NotAcquired: c.counts.notAcquired.Load(),
		Waits:       c.counts.waits.Load(),
		Lost:        c.counts.lost.Load(),
		RedisErrors: c.executor.Failures(),
		WaitTime:    time.Duration(c.counts.waitTime.Load()),
		HoldTime:    time.Duration(c.counts.holdTime.Load()),
		Waiting:     int(c.counts.waiting.Load()),
		Held:        len(c.holds),
	}
}
