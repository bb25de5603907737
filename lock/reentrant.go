package lock

import "github.com/corral/corral/internal/keys/lockname"

var reentrantKind = &kind{
	rules: plainRules{}, name: "reentrant", calls: newCalls("reentrant", lua("reentrant_quick"), ""), channel: lockname.HashChannel,
	poll: usualPoll, family: "hash", inTurns: true, passes: true,
}

// Reentrant returns the same lock as Redisson's getLock(name).
func (c *Client) Reentrant(name string) *Mutex { return c.mutex(reentrantKind, name) }
