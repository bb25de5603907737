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
	// firstPatience is how long a Multi first waits for a member while it holds others.
	firstPatience = 1500 * time.Millisecond
	// outOfOrderPatience replaces it for a member that comes before one that is held. It is short
	// because another Multi may hold that member, and be waiting for ours.
	outOfOrderPatience = 100 * time.Millisecond
)

// Multi returns a lock that takes all of locks or none, as Redisson's getMultiLock
// does. It takes them in name order, so two Multis cannot deadlock, and merges
// duplicates. Locks of one name on several Clients are taken in the order given.
// It can be re-entered if all its members can.
//
// Other code may take the same locks in another order. So if a member stays taken for 1.5s, and the
// Multi has not moved up its queue in that time, it releases those that it holds. It waits for that
// member alone, and then takes the rest, or starts again if an earlier one stays taken for 100ms.
// The first limit doubles each time that it runs out, so that busy members cannot keep it out for
// good. Only Go waiters count towards its place in a queue.
func Multi(locks ...*Mutex) *Mutex {
	multi := new(Mutex)
	for _, m := range locks {
		if m == nil {
			return &Mutex{err: errors.New("corral/lock: Multi was given a nil lock")}
		}
		multi.members, multi.err = append(multi.members, m.members...), cmp.Or(multi.err, m.err)
	}
	if len(locks) == 0 {
		multi.err = errors.New("corral/lock: Multi was given no locks")
	}
	// Of two kinds on one name, the later in kinds comes first, and stays.
	given := slices.Clone(multi.members)
	place := func(m *member) int {
		return slices.IndexFunc(given, func(first *member) bool { return first.client == m.client })
	}
	slices.SortFunc(multi.members, func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.name, b.name), place(a)-place(b),
			slices.Index(kinds, b.kind)-slices.Index(kinds, a.kind))
	})
	var merged []*member
	for _, m := range multi.members {
		if i := len(merged) - 1; i < 0 || merged[i].name != m.name || merged[i].client != m.client {
			merged = append(merged, m)
		} else if last := merged[i]; m.kind != last.kind && m.kind != last.kind.includes {
			multi.err = fmt.Errorf("corral/lock: Multi has %q as both a %s and a %s lock", m.name, last.kind.name, m.kind.name)
		}
	}
	multi.members = merged
	return multi
}

// A round is one attempt to take all the members of a Mutex.
type round struct {
	first    int           // the member that is waited for with nothing held; the rest follow in order
	patience time.Duration // how long each later member is waited for
}

// take adds the members to lease. If it fails, stoppedAt is the member that it could not get.
func (r round) take(lease *Lease, w *wait) (stoppedAt int, err error) {
	members := lease.mutex.members
	w.letGoAfter(monotime.Longest)
	if err := lease.take(members[r.first], w); err != nil {
		return r.first, err
	}
	for i, member := range members {
		switch {
		case i == r.first:
			continue
		case i < r.first:
			w.letGoAfter(outOfOrderPatience)
		default:
			w.letGoAfter(r.patience)
		}
		if err := lease.take(member, w); err != nil {
			return i, err
		}
	}
	// Token takes the first share with a name, so the shares must always be in the members' order.
	if r.first > 0 {
		lease.shares = slices.Insert(lease.shares[1:], r.first, lease.shares[0])
	}
	return 0, nil
}

// after returns the round that follows r, which has waited too long for the member stoppedAt.
func (r round) after(stoppedAt int) round {
	if stoppedAt < r.first {
		return round{patience: r.patience} // back to name order, in which Multis do not collide
	}
	return round{first: stoppedAt, patience: min(2*r.patience, monotime.Longest)}
}

// letGoAfter limits the wait for the next member.
func (w *wait) letGoAfter(patience time.Duration) {
	w.patience = patience
	w.movedUp()
}

// movedUp starts that limit anew. A queue that moves is not deadlocked, and letting go would only
// send the Multi to its back. The wait stays bounded, as there are only so many waiters ahead.
func (w *wait) movedUp() { w.letGoAt = monotime.Now().Add(w.patience) }

// mustLetGo reports whether err ended only the wait for one member, and the call has time to go on.
func (w *wait) mustLetGo(err error) bool {
	mayPass := errors.Is(err, ErrNotAcquired) || errors.Is(err, ErrUnavailable)
	return mayPass && monotime.Now() >= w.letGoAt && w.left() > 0 && w.ctx.Err() == nil
}
