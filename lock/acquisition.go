package lock

import (
	"strconv"
	"time"

	"github.com/corral/corral/internal/keys/lockname"
	"github.com/corral/corral/internal/redisx"
)

const (
	// notHeld is the reply NOT_HELD of common.lua.
	notHeld = -2

	idempotencyKeyPrefix = "corral_lock_done"
)

// An acquisition is one owner's dealings with one lock in Redis, from its first try to its release.
type acquisition struct {
	*namedLock
	// owner identifies the acquisition in Redis. It is unique, and has the form of Redisson's.
	owner string
	// keys are the script's KEYS: the lock, the idempotency key, and then the kind's own.
	keys []string
	// ttl is the longest that the lock can last without a renewal.
	ttl time.Duration
}

func (l *namedLock) newAcquisition() acquisition {
	owner := l.client.id + ":" + strconv.FormatUint(l.client.lastOwner.Add(1), 10) + l.kind.ownerSuffix
	keys := append(make([]string, 0, 3), l.name, idempotencyKeyPrefix+":"+l.tag+":"+owner)
	name := lockname.Name{Key: l.name, Tag: l.tag}
	switch l.kind {
	case fencedKind:
		keys = append(keys, name.Counter())
	case fairKind:
		keys = append(keys, name.FairKeys()...)
	case writeKind:
		keys = append(keys, name.HoldEnds(), name.WaitingWriter())
	case readKind:
		keys = append(keys, name.HoldEnds(), name.WaitingWriter(), name.ReadMarker(owner, "1"))
	}
	return acquisition{namedLock: l, owner: owner, keys: keys}
}

func (a acquisition) idempotencyKey() string { return a.keys[1] }

// newOp prepares any operation except an acquire or a renewal. After a release, the lock stays
// taken for keep.
func (a acquisition) newOp(call *redisx.Call, keep time.Duration) *redisx.Op {
	c := a.client
	args := []any{a.owner, millis(keep), c.idempotencyMillis, a.channel, c.executor.MayBeCluster(), a.signsReleases()}
	return &redisx.Op{Call: call, Keys: a.keys, Args: args}
}

// renewalOp prepares a run of renew_locks.lua, which fails once idempotencyKey exists.
func (a acquisition) renewalOp(call *redisx.Call, idempotencyKey string) redisx.Op {
	marker, holdEnds := a.name, a.name
	if a.kind == readKind {
		marker, holdEnds = a.keys[4], a.keys[2]
	}
	return redisx.Op{Call: call, Keys: []string{a.name, idempotencyKey, marker, holdEnds}, Args: []any{a.owner}}
}

// parseAcquireReply reports whether op acquired the lock. If it did, n is the fencing token. If
// not, n is the milliseconds until the lock may be free, or negative if that is unknown.
func parseAcquireReply(op *redisx.Op) (acquired bool, n int64) {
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

// parseHeldReply reports whether a release, force or peek found the lock held. n is the lock's TTL
// in milliseconds for a peek, and otherwise the number of subscribers notified.
func parseHeldReply(op *redisx.Op) (held bool, n int64) {
	n, ok := op.Reply.(int64)
	return ok && n != notHeld, n
}
