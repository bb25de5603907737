package ledger

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/internal/hint"
)

// marksPerGeneration bounds memory: two generations are kept.
const marksPerGeneration = 1 << 16

// A Tick counts the tag deletes that this instance has learnt of. What is in L1
// or in flight is compared by Tick, which also works while Redis is down; an L2
// entry, which any instance may have made, by its Position.
type Tick uint64

type mark struct {
	at   Position
	tick Tick
}

func (m mark) merge(other mark) mark {
	return mark{m.at.max(other.at), max(m.tick, other.tick)}
}

// Marks remembers when tags were last deleted. The zero value is ready to use.
type Marks struct {
	// OnlyForms ignores the deletes that have no FormID. It must be set before the first use.
	OnlyForms bool

	tick     atomic.Uint64 // written under mu
	hasForms atomic.Bool   // It is set before the tick that it belongs to.

	mu        sync.RWMutex
	young     map[hint.ID]mark
	old       map[hint.ID]mark
	youngest  mark // the latest in young
	oldLatest mark // the latest in old
	floor     mark // the latest that was forgotten: it stands for every tag
}

// Tick returns the current Tick.
func (m *Marks) Tick() Tick { return Tick(m.tick.Load()) }

// HasForms reports whether any delete so far has had a FormID.
func (m *Marks) HasForms() bool { return m.hasForms.Load() }

// Add notes that tags were deleted by the record at a position: zero if there is no record.
func (m *Marks) Add(tags []hint.ID, at Position) {
	if slices.ContainsFunc(tags, IsFormID) {
		m.hasForms.Store(true)
	} else if m.OnlyForms {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	next := mark{at, Tick(m.tick.Add(1))}
	for _, tag := range tags {
		if m.young == nil || len(m.young) >= marksPerGeneration {
			m.floor = m.floor.merge(m.oldLatest)
			m.old, m.oldLatest = m.young, m.youngest
			m.young = make(map[hint.ID]mark)
		}
		m.young[tag] = m.young[tag].merge(next)
		m.youngest = m.youngest.merge(next)
	}
}

// DeletedSince reports whether any of tags was deleted after tick.
func (m *Marks) DeletedSince(tick Tick, tags []hint.ID) bool {
	return len(tags) > 0 && m.latest(tags).tick > tick
}

// Remembers reports whether a delete of tag is known, and has not been forgotten.
func (m *Marks) Remembers(tag hint.ID) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.young[tag].merge(m.old[tag]).tick != 0
}

func (m *Marks) latest(tags []hint.ID) mark {
	m.mu.RLock()
	defer m.mu.RUnlock()
	latest := m.floor
	for _, tag := range tags {
		latest = latest.merge(m.young[tag]).merge(m.old[tag])
	}
	return latest
}

func (m *Marks) raiseFloor(to Position) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.floor = m.floor.merge(mark{at: to})
}
