package lock

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Multi returns a lock that takes all of locks or none, as Redisson's getMultiLock
// does. It takes them in name order, so two Multis cannot deadlock, and merges
// duplicates. Locks of one name on several Clients are taken in the order given.
// It can be re-entered if all its members can.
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
