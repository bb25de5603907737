package lock

import (
	"context"
	_ "embed" // for the script

	"github.com/corral/corral/internal/link"
)

//go:embed reentrant.lua
var reentrantLua string

var (
	reentrantScript = link.NewScript("reentrant", commonLua, reentrantLua)

	reentrantKind = &kind{name: "reentrant", script: reentrantScript, channel: redissonChannel, poll: usualPoll, family: "hash", inTurns: true}
	fencedKind    = &kind{
		name: "fenced", script: reentrantScript, channel: redissonChannel, poll: usualPoll, family: "hash", inTurns: true,
		keys: func(tag, _ string) []string { return []string{"redisson_lock_token:" + tag} },
	}
)

// Reentrant returns the same lock as Redisson's getLock(name).
func (c *Client) Reentrant(name string) *Mutex { return c.mutex(reentrantKind, name) }

// Fenced returns the same lock as Redisson's getFencedLock(name): Reentrant, with
// a Token that rises at each grant. Its counter stays in Redis for good.
func (c *Client) Fenced(name string) *Mutex { return c.mutex(fencedKind, name) }

type tokenKey string

// Token returns the fencing token of the Fenced lock name, if ctx comes from a
// lease of it. A store that remembers the highest token that it has seen can refuse
// a holder whose lease has ended unnoticed.
func Token(ctx context.Context, name string) (int64, bool) {
	token, ok := ctx.Value(tokenKey(name)).(int64)
	return token, ok
}
