package lock

import (
	"strconv"
	"time"

	"github.com/corral/corral/internal/redisx"
)

const (
	retryPause = 100 * time.Millisecond
	// notHeld is NOT_HELD in common.lua.
	notHeld = -2

	latchPrefix = "corral_lock_done"
)

// An acquisition is one owner's bid for a member, from its first try to its release.
type acquisition struct {
	*member
	owner string
	keys  []string
	life  time.Duration // the longest that the lock can last without a renewal
}

func (m *member) newAcquisition() acquisition {
	owner := m.client.newOwner() + m.kind.suffix
	keys := append(make([]string, 0, 3), m.name, latchPrefix+":"+m.tag+":"+owner)
	return acquisition{member: m, owner: owner, keys: append(keys, m.kind.moreKeys(m, owner)...)}
}

// grantOf reads the reply to an acquire. n is the fencing token or, if the lock is
// taken, the milliseconds until it may be free.
func grantOf(op *redisx.Op) (granted bool, n int64) {
	switch reply := op.Reply.(type) {
	case string:
		n, _ = strconv.ParseInt(reply, 10, 64)
		return true, n
	case []any:
		n, _ = reply[0].(int64)
	case int64:
		n = reply
	}
	return false, n
}

// op prepares any operation but an acquire.
func (a acquisition) op(call *redisx.Call, keep time.Duration) *redisx.Op {
	c := a.client
	args := []any{a.owner, millis(keep), c.latchLife, a.channel, c.link.MayBeCluster(), a.signsReleases()}
	return &redisx.Op{Call: call, Keys: a.keys, Args: args}
}

// heldOf reads the reply to an op.
func heldOf(op *redisx.Op) (held bool, n int64) {
	n, ok := op.Reply.(int64)
	return ok && n != notHeld, n
}
