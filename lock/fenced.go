package lock

import (
	"context"
	"fmt"

	"github.com/corral/corral/internal/base/callctx"
)

// maxJavaToken is the largest token that Redisson returns exactly: its script uses a double.
const maxJavaToken = 1 << 53

// A tokenKey is the context key of a Fenced lock's token.
type tokenKey struct {
	callctx.Scoped
	name string
}

// Token returns the fencing token of the Fenced lock name, if ctx derives from a lease of that
// lock. A data store that remembers the highest token it has seen can then refuse a write from a
// holder that has not noticed the end of its lease.
func Token(ctx context.Context, name string) (int64, bool) {
	token, ok := ctx.Value(tokenKey{name: name}).(int64)
	return token, ok
}

// checkFencedReentry returns an error if h cannot give a Fenced re-entry the token that it needs.
func (h *hold) checkFencedReentry(tokenAbove int64) error {
	if h.kind != fencedKind {
		return fmt.Errorf("corral/lock: %q is held without a token, so it cannot be re-entered as Fenced", h.name)
	}
	if tokenAbove > 0 && h.token <= tokenAbove {
		return fmt.Errorf("corral/lock: %q is held with token %d, which a re-entry cannot raise: unlock it first", h.name, h.token)
	}
	return nil
}

func (c *Client) warnOfLargeToken(name string, token int64) {
	if token > maxJavaToken && !c.warnedOfToken.Swap(true) {
		c.opts.Logger.Warn("corral/lock: a fencing token is above 2^53, where Redisson rounds tokens and so repeats them; "+
			"keep TokenAbove lower for locks that Java takes too", "lock", name, "token", token)
	}
}
