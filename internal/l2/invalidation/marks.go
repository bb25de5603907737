package invalidation

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/internal/keys/keyid"
)

// marksPerGeneration bounds memory: two generations are kept.
const marksPerGeneration = 1 << 16

// A TombstoneVersion counts the tag deletes that this instance has learnt of. What is in L1
// or in flight is compared by Tick, which also works while Redis is down; an L2
// entry, which any instance may have made, by its Position.
type TombstoneVersion uint64

type mark struct {
	at   Position
	tick TombstoneVersion
}

func (m mark) merge(other mark) mark {
	return mark{m.at.max(other.at), max(m.tick, other.tick)}
}

// Tombstones remembers when tags were last deleted. The zero value is ready to use.
type Tombstones struct {
	// OnlyForms ignores the deletes that have no FormID. It must be set before the first use.
	OnlyForms bool

	tick     atomic.Uint64 // written under mu
	hasForms atomic.Bool   // It is set before the tick that it belongs to.

	mu        sync.RWMutex
	young     map[keyid.ID]mark
	old       map[keyid.ID]mark
	youngest  mark // the latest in young
	oldLatest mark // the latest in old
	floor     mark // the latest that was forgotten: it stands for every tag
}

// Version returns the current Tick.
func (m *Tombstones) Version() TombstoneVersion { return TombstoneVersion(m.tick.Load()) }

// HasForms reports whether any delete so far has had a FormID.
func (m *Tombstones) HasForms() bool { return m.hasForms.Load() }

// Add notes that tags were deleted by the record at a position: zero if there is no record.
func (m *Tombstones) Add(tags []keyid.ID, at Position) {
	if slices.ContainsFunc(tags, IsFormID) {
		m.hasForms.Store(true)
	} else if m.OnlyForms {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	next := mark{at, TombstoneVersion(m.tick.Add(1))}
	for _, tag := range tags {
		if m.young == nil || len(m.young) >= marksPerGeneration {
			m.floor = m.floor.merge(m.oldLatest)
			m.old = m.young
			m.oldLatest = m.youngest
			m.young = make(map[keyid.ID]mark)
		}
		m.young[tag] = m.young[tag].merge(next)
		m.youngest = m.youngest.merge(next)
	}
}

// DeletedSince reports whether any of tags was deleted after tick.
func (m *Tombstones) DeletedSince(tick TombstoneVersion, tags []keyid.ID) bool {
	return len(tags) > 0 && m.latest(tags).tick > tick
}

// Remembers reports whether a delete of tag is known, and has not been forgotten.
func (m *Tombstones) Remembers(tag keyid.ID) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.young[tag].merge(m.old[tag]).tick != 0
}

func (m *Tombstones) latest(tags []keyid.ID) mark {
	m.mu.RLock()
	defer m.mu.RUnlock()
	latest := m.floor
	for _, tag := range tags {
		latest = latest.merge(m.young[tag]).merge(m.old[tag])
	}
	return latest
}

func (m *Tombstones) raiseFloor(to Position) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.floor = m.floor.merge(mark{at: to})
}
