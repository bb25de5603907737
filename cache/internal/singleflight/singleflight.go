// Package singleflight knows who waits for which key, and which of those waits a write has
// overtaken. It is Corral's singleflight: x/sync's cannot tell a batch which keys it leads.
package singleflight

import (
	"sync/atomic"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
)

// A Key names a flight. IDs can collide, so only a write goes by ID alone.
type Key struct {
	ID   keyid.ID
	Text string
}

// A Flight is one key on its way to a value. One caller leads it, and those who miss the key
// meanwhile join it.
type Flight[T any] struct {
	// Data is the leader's to change until it lands the flight, and then everybody's to read.
	// Before that, others may read only what the leader set before the Table had the flight, and
	// leaves alone.
	Data T
	// Waker, unless nil, is how the leader is woken. It must be set before the Table has the
	// flight.
	Waker *Waker

	// Under the Table's mutex. The atomic ones may be read without it.
	key       Key
	next      *Flight[T]    // of the same ID
	reading   bool          // from L2 or a loader, so that a write could overtake it
	readSince monotime.Time // when that last began
	overtaken atomic.Bool   // a write has: what it reads must reach neither L1 nor new callers
	writes    atomic.Uint32 // of its key, reading or not
	record    int64         // of those writes, if they are all one; else Unrecorded
	callers   atomic.Int32  // that have joined or led it, and not left
	woken     bool          // since it last began to read
	joined    bool          // by a second caller
	done      chan struct{} // closed as it lands; made for the first caller that must wait
	landed    atomic.Bool
}

// A Waker wakes the one goroutine that leads some flights. The zero value is ready to use.
type Waker struct {
	wake chan struct{} // under the Table's mutex; made by the first Sleep, as most leaders never wait
}

// Invalidated reports whether a write has come since f last began to read.
func (f *Flight[T]) Invalidated() bool { return f.overtaken.Load() }

// Writes counts the writes of f's key since f started.
func (f *Flight[T]) Writes() uint32 { return f.writes.Load() }

// Leave says that a caller who led or joined f waits no longer, and reports whether it was the
// last.
func (f *Flight[T]) Leave() (deserted bool) { return f.callers.Add(-1) == 0 }

// HasCallers reports whether any caller is left. Another may join until f has landed.
func (f *Flight[T]) HasCallers() bool { return f.callers.Load() > 0 }

// Completed reports whether f has ended.
func (f *Flight[T]) Completed() bool { return f.landed.Load() }

// ReadSince returns when f last began to read, and whether it is still at it. Call it from
// a function that was given to Join, or after f has landed.
func (f *Flight[T]) ReadSince() (_ monotime.Time, reading bool) { return f.readSince, f.reading }

// Joined reports whether anybody but its leader may have f, which has landed.
func (f *Flight[T]) Joined() bool { return f.joined }
