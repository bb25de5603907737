// Package singleflight lets the callers that miss one key share one read of it, and applies writes
// to L1 and to the reads that are under way.
//
// A flight is one key on its way to a value, in this process. The first caller leads the flight,
// and later callers join it. The leader completes it, which wakes the others. A write that arrives
// while a flight reads from L2 or the loader invalidates the flight: its value then goes only to
// the callers that have already joined, and never into L1.
//
// golang.org/x/sync/singleflight would not do, because it cannot tell a batch which keys it leads.
package singleflight

import (
	"sync/atomic"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
)

// A Key names a flight. Two texts can have the same ID, so callers share a flight only if the
// texts match too. A write goes by the ID alone.
type Key struct {
	ID   keyid.ID
	Text string
}

// A Flight is a pointer to a struct that embeds a State. The rest of that struct, such as the
// flight's result, belongs to the leader until the flight is complete.
type Flight[F any] interface {
	comparable
	state() *State[F]
}

// A State is what a Table knows about a flight of type F.
type State[F any] struct {
	// These fields are written under the Table's mutex. The atomic ones may be read without it.
	key         Key
	next        F // Flights with the same ID form a linked list.
	reading     bool
	readBegan   monotime.Time
	invalidated atomic.Bool
	writes      atomic.Uint32
	droppedAt   monotime.Atomic
	record      int64 // If one log record accounts for all the writes, this is its number.
	callers     atomic.Int32
	woken       bool
	wake        chan struct{} // The leader waits on this channel in WaitForWake.
	joined      bool
	done        chan struct{} // The first caller that has to wait makes this channel.
	completed   atomic.Bool
}

func (s *State[F]) state() *State[F] { return s } //nolint:unused // The Table calls it through Flight.

// Invalidated reports whether the key has been written since the flight's current read began.
func (s *State[F]) Invalidated() bool { return s.invalidated.Load() }

// Writes counts the writes of the key since the flight started, whether or not it was reading.
func (s *State[F]) Writes() uint32 { return s.writes.Load() }

// DroppedAt returns when a write last named the key, or 0 if none has since the flight started.
func (s *State[F]) DroppedAt() monotime.Time { return s.droppedAt.Load() }

// Leave records that a caller has stopped waiting, and reports whether that was the last caller.
func (s *State[F]) Leave() (wasLast bool) { return s.callers.Add(-1) == 0 }

// HasCallers reports whether any caller still waits. More may join until the flight is complete.
func (s *State[F]) HasCallers() bool { return s.callers.Load() > 0 }

// Completed reports whether the flight has ended.
func (s *State[F]) Completed() bool { return s.completed.Load() }

// ReadBegan returns when the flight last began to read, and whether it is still reading. It may be
// called only from a function that was passed to Join, or after the flight is complete.
func (s *State[F]) ReadBegan() (_ monotime.Time, reading bool) { return s.readBegan, s.reading }

// Joined reports whether a second caller ever joined the flight, which must be complete.
func (s *State[F]) Joined() bool { return s.joined }
