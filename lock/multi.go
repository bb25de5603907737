package lock

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

const (
	// firstLockTimeout is how long a Multi at first waits for one lock while it holds others.
	firstLockTimeout = 1500 * time.Millisecond
	// outOfOrderTimeout applies instead to a lock that sorts before one that is already held. It is
	// short because another Multi may hold that lock, and be waiting for the one held here.
	outOfOrderTimeout = 100 * time.Millisecond
)

// Multi returns a Mutex that acquires all of locks or none, as Redisson's getMultiLock does. It
// merges duplicates, and acquires the locks in name order, so two Multis cannot deadlock. Locks of
// one name on several Clients are acquired in the order given. A Multi can be re-entered if all its
// locks can.
//
// Other code may acquire the same locks in another order. So if a Multi waits 1.5s for one lock
// without moving up that lock's queue, it releases the locks that it holds, and waits for that one
// alone. It then acquires the rest, or starts again if an earlier one stays taken for 100ms. The
// 1.5s limit doubles each time it is reached, so busy locks cannot keep a Multi out forever. Only
// Go waiters count towards its position in a queue.
func Multi(locks ...*Mutex) *Mutex {
	if len(locks) == 0 {
		return &Mutex{err: errors.New("corral/lock: Multi was given no locks")}
	}
	multi := new(Mutex)
	var given []*namedLock
	for _, m := range locks {
		if m == nil {
			return &Mutex{err: errors.New("corral/lock: Multi was given a nil lock")}
		}
		given = append(given, m.locks...)
		multi.err = cmp.Or(multi.err, m.err)
	}

	clientOrder := func(l *namedLock) int {
		return slices.IndexFunc(given, func(other *namedLock) bool { return other.client == l.client })
	}
	// Of two kinds with one name, the stronger sorts first, so that it is the one that is kept.
	sorted := slices.SortedFunc(slices.Values(given), func(a, b *namedLock) int {
		strongerFirst := slices.Index(kinds, b.kind) - slices.Index(kinds, a.kind)
		return cmp.Or(cmp.Compare(a.name, b.name), clientOrder(a)-clientOrder(b), strongerFirst)
	})
	var kept *namedLock
	for _, l := range sorted {
		if kept == nil || kept.name != l.name || kept.client != l.client {
			kept = l
			multi.locks = append(multi.locks, l)
		} else if l.kind != kept.kind && l.kind != kept.kind.implies {
			multi.err = fmt.Errorf("corral/lock: Multi has %q as both a %s and a %s lock", l.name, kept.kind.name, l.kind.name)
		}
	}
	return multi
}

// An attempt is one pass over all the locks of a Mutex. Only a Multi can need more than one.
type attempt struct {
	// first is the index of the lock to wait for while nothing is held. The rest follow in order.
	first int
	// lockTimeout limits the wait for each lock whose index is above first.
	lockTimeout time.Duration
}

// run adds every lock of the Mutex to lease. If it fails, failedAt is the index of the lock.
func (a attempt) run(lease *Lease, call *lockCall) (failedAt int, err error) {
	locks := lease.mutex.locks
	call.setLockTimeout(monotime.Longest)
	if err := lease.add(locks[a.first], call); err != nil {
		return a.first, err
	}
	for i, lock := range locks {
		switch {
		case i == a.first:
			continue
		case i < a.first:
			call.setLockTimeout(outOfOrderTimeout)
		default:
			call.setLockTimeout(a.lockTimeout)
		}
		if err := lease.add(lock, call); err != nil {
			return i, err
		}
	}

	// Token uses the first reference with a name, so the references must be in the locks' order.
	if a.first > 0 {
		lease.refs = slices.Insert(lease.refs[1:], a.first, lease.refs[0])
	}
	return 0, nil
}

// next returns the attempt to make after a has timed out on the lock at index failedAt.
func (a attempt) next(failedAt int) attempt {
	if failedAt < a.first {
		return attempt{lockTimeout: a.lockTimeout} // Multis do not collide in name order.
	}
	return attempt{first: failedAt, lockTimeout: min(2*a.lockTimeout, monotime.Longest)}
}

// setLockTimeout limits the wait for the next lock.
func (c *lockCall) setLockTimeout(timeout time.Duration) {
	c.lockTimeout = timeout
	c.restartLockTimeout()
}

// restartLockTimeout is called when the caller moves up a queue. A queue that moves is not
// deadlocked, and starting again would only send a Multi to the back. The wait stays bounded,
// because the number of waiters ahead is finite.
func (c *lockCall) restartLockTimeout() { c.lockDeadline = monotime.Now().Add(c.lockTimeout) }

// lockTimedOut reports whether err ended only the wait for one lock, and the call may continue.
func (c *lockCall) lockTimedOut(err error) bool {
	temporary := errors.Is(err, ErrNotAcquired) || errors.Is(err, ErrUnavailable)
	mayContinue := c.waitLeft() > 0 && c.ctx.Err() == nil
	return temporary && mayContinue && monotime.Now() >= c.lockDeadline
}
