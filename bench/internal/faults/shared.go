package faults

import (
	"sync/atomic"

	"github.com/corral/corral/internal/testenv/history"
)

// maxEvents limits one round's history to 2 GiB. Only the part in use takes up space.
const maxEvents = 1 << 26

// maxFaults is about the number of faults that fit in one round's history.
const maxFaults = 400

// shared is the memory that all processes of a round map. It holds the source of truth and the
// history. What a process has written there survives its kill -9.
type shared struct {
	// versions is the source of truth. In a followed round the database is, and versions is an
	// upper bound on it.
	versions [allKeys]atomic.Int64

	// These fields are used in followed rounds only.
	leader      atomic.Uint32             // This process was the last to lead.
	followedAt  atomic.Int64              // The leader had caught up to this Instant.
	primaryPort atomic.Uint32             // The database's port changes in a switch-over.
	recoveries  [fleetSize]sharedRecovery // The last blocked pool wrote one for each slot.

	calls atomic.Int64

	// The first used events are the history. One goroutine writes each event, and the parent reads
	// it after that goroutine's process has ended.
	used   atomic.Int64
	events [maxEvents]history.Event
}

// A sharedRecovery is a recovery, as an instance records it for the parent.
type sharedRecovery struct {
	start, end atomic.Int64 // These hold Instants.
	hitsBack   atomic.Bool
}

// add appends e to the history, and returns a pointer through which to record its outcome.
func (s *shared) add(e history.Event) *history.Event {
	i := s.used.Add(1) - 1
	if i >= maxEvents {
		panic("the history is full: ask for fewer operations or faults")
	}
	// Kind is written last, so an event that a kill interrupts has no kind.
	slot, kind := &s.events[i], e.Kind
	e.Kind = 0
	*slot = e
	slot.Kind = kind
	return slot
}

func (s *shared) history() []history.Event { return s.events[:s.used.Load()] }
