package lock

import (
	_ "embed" // for the script
	"time"

	"github.com/corral/corral/internal/link"
)

//go:embed fair.lua
var fairLua string

var fairKind = &kind{
	name: "fair", script: link.NewScript("fair", commonLua, fairLua), channel: redissonChannel, family: "hash",
	poll: time.Second, // each look keeps the waiter's place for five
	keys: func(tag, _ string) []string {
		return []string{"redisson_lock_queue:" + tag, "redisson_lock_timeout:" + tag, "corral_lock_alive:" + tag}
	},
}

// Fair returns the same lock as Redisson's getFairLock(name): waiters get it in
// the order in which they reached Redis. One that dies holds up the rest for
// about five seconds.
func (c *Client) Fair(name string) *Mutex { return c.mutex(fairKind, name) }
