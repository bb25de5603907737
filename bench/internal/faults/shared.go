package faults

import (
	"sync/atomic"

	"github.com/corral/corral/internal/testenv/history"
)

// maxEvents limits one round's history, to 2 GiB. Only the part in use takes room.
const maxEvents = 1 << 26

// maxFaults is about as many as one round has the history for.
const maxFaults = 400

// shared is the memory that all the processes of a round map: the source of truth
// and the history. What a process has put there outlives its kill -9.
type shared struct {
	versions    [allKeys]atomic.Int64     // in a followed round PostgreSQL has the truth, which is no higher
	leader      atomic.Uint32             // the process that last led the following
	followedAt  atomic.Int64              // the Instant that it had caught up with
	primaryPort atomic.Uint32             // of PostgreSQL; it changes in a switch-over
	recoveries  [fleetSize]sharedRecovery // from the last blocked pool, by slot
	calls       atomic.Int64
	used        atomic.Int64
	events      [maxEvents]history.Event // each is written by one goroutine, and read once its process has ended
}

// A sharedRecovery is a recovery, as an instance records it for the parent.
type sharedRecovery struct {
	start, end atomic.Int64 // Instants
	hitsBack   atomic.Bool
}

// add records e, and returns the place where its outcome goes.
func (s *shared) add(e history.Event) *history.Event {
	i := s.used.Add(1) - 1
	if i >= maxEvents {
		panic("the history is full: ask for fewer operations or faults")
	}
	// The kind goes in last, so that an event that a kill cuts short has none.
	slot, kind := &s.events[i], e.Kind
	e.Kind = 0
	*slot = e
	slot.Kind = kind
	return slot
}

func (s *shared) history() []history.Event { return s.events[:s.used.Load()] }
