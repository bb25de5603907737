package lock

import (
	"time"

	"github.com/corral/corral/internal/keys/lockname"
)

var simpleKind = &kind{
	rules: plainRules{}, name: "simple", calls: newCalls("simple", lua("simple_quick"), ""), channel: lockname.SimpleChannel,
	inTurns: true, passes: true,
	mayBeSilent: true, poll: 100 * time.Millisecond, // other SET NX locks publish nothing
}

// Simple returns the classic lock: the string key name, set with NX and a random
// token. It is not reentrant. It can share a name with other SET NX locks, but
// not with Redisson's.
//
// As for every kind, name is the Redis key as it is, of up to 1024 bytes. A name
// whose braces form no hash tag makes each call return an error.
func (c *Client) Simple(name string) *Mutex { return c.mutex(simpleKind, name) }
