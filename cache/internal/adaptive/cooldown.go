package adaptive

import (
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	// cooldownTime is how long a cooldown lasts once loads have stopped being late.
	cooldownTime = time.Minute
	// maxAllLate is how long a cooldown goes on cancelling loads while none ends in time. The loads
	// of a database that is always too slow fill the cache only if they may outlast their callers.
	maxAllLate       = 5 * time.Second
	maxCancelledKeys = 4096
)

// A cooldown follows each engagement. An instance can lift its limit while the database is still
// overloaded, if the other instances have left it enough of the capacity. Should it then let
// abandoned loads pile up in the pool, it would starve those instances until they gave up too.
//
// So while loads are often late, a cooldown cancels those that have lost their callers. That holds
// up no read. The zero value is a cooldown that has ended.
type cooldown struct {
	helped     bool // helped is false if the Limit gave up because loads stayed late.
	began      monotime.Time
	until      monotime.Time
	lastOnTime monotime.Time
	cancelled  map[uint64]bool // cancelled has the IDs of the keys whose loads were cancelled.
}

func newCooldown(now monotime.Time, helped bool) cooldown {
	return cooldown{helped: helped, began: now, until: now.Add(cooldownTime), lastOnTime: now}
}

// hasJustHelped reports whether an overload may well return, and a limit help again.
func (c *cooldown) hasJustHelped(now monotime.Time) bool { return c.helped && now < c.until }

// hasJustFailed reports whether a limit has lately made no difference.
func (c *cooldown) hasJustFailed(now monotime.Time) bool {
	return !c.helped && now < c.until && now.Sub(c.began) < cooldownTime
}

// cancels reports whether to cancel a load that has been abandoned while loads are often late. A
// key's later loads are spared, so that a key which is always slow still gets into the cache.
func (c *cooldown) cancels(now monotime.Time, keyID uint64) bool {
	if now >= c.until || now.Sub(c.lastOnTime) > maxAllLate {
		return false
	}
	c.until = now.Add(cooldownTime)
	if c.cancelled[keyID] {
		return false
	}
	if c.cancelled == nil || len(c.cancelled) == maxCancelledKeys {
		c.cancelled = make(map[uint64]bool)
	}
	c.cancelled[keyID] = true
	return true
}
