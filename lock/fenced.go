package lock

import (
	"context"
	"fmt"

	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/keys/lockname"
)

var fencedKind = &kind{
	rules: fencedRules{}, name: "fenced", calls: reentrantKind.calls, channel: lockname.HashChannel, poll: usualPoll, family: "hash",
	includes: reentrantKind, inTurns: true, passes: true, hasToken: true,
}

type fencedRules struct{ plainRules }

func (fencedRules) moreKeys(m *member, _ string) []string {
	return []string{m.names().Counter()}
}

func (fencedRules) acquireArgs(ct contender) []any {
	if ct.tokenAbove > 0 {
		return []any{ct.tokenAbove}
	}
	return nil
}

func (fencedRules) checkReentry(outer *hold, t terms) error {
	if !outer.kind.hasToken {
		return fmt.Errorf("corral/lock: %q is held without a token, so it cannot be re-entered as Fenced", outer.name)
	}
	if t.tokenAbove > 0 && outer.token <= t.tokenAbove {
		return fmt.Errorf("corral/lock: %q is held with token %d, which a re-entry cannot raise: unlock it first", outer.name, outer.token)
	}
	return nil
}

// largestJavaToken is the last that Redisson's script, which holds it in a double, gives out
// exactly.
const largestJavaToken = 1 << 53

func (c *Client) checkToken(name string, token int64) {
	if token > largestJavaToken && !c.warnedOfToken.Swap(true) {
		c.opts.Logger.Warn("corral/lock: a fencing token is above 2^53, where Redisson rounds tokens and so repeats them; "+
			"keep TokenAbove lower for locks that Java takes too", "lock", name, "token", token)
	}
}

// Fenced returns the same lock as Redisson's getFencedLock(name): Reentrant, with
// a Token that rises at each grant. Its counter stays in Redis for good.
func (c *Client) Fenced(name string) *Mutex { return c.mutex(fencedKind, name) }

type tokenKey struct {
	callctx.Scoped
	name string
}

// Token returns the fencing token of the Fenced lock name, if ctx comes from a
// lease of it. A store that remembers the highest token that it has seen can refuse
// a holder whose lease has ended unnoticed.
func Token(ctx context.Context, name string) (int64, bool) {
	token, ok := ctx.Value(tokenKey{name: name}).(int64)
	return token, ok
}
