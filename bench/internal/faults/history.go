package faults

import (
	"sync/atomic"
	"time"
)

// maxEvents limits one round's history, to 2 GiB. Only the part in use takes room.
const maxEvents = 1 << 26

// maxFaults is about as many as one round has the history for.
const maxFaults = 400

// An instant is a reading of the machine's monotonic clock, which all its processes share.
type instant = time.Duration

// A span is the time from one instant to another.
type span struct{ start, end instant }

func (s span) meets(t span) bool { return s.start <= t.end && t.start <= s.end }

// widened returns s with d added at both ends.
func (s span) widened(d time.Duration) span { return span{s.start - d, s.end + d} }

type kind uint8

const (
	kindRead  kind = iota + 1 // value: the version that it returned
	kindWrite                 // a commit and then a cache write; value: the version that it committed
	kindLoad                  // value: when the read that caused it began
	kindLock                  // a wait for a lock, the hold and the release
	kindHold                  // from a grant until its holder last saw it alive; value: the fencing token, if any
	kindBeat                  // a stretch of a process's life
)

func (k kind) String() string {
	return [...]string{"", "read", "write", "load", "lock", "hold", "beat"}[k]
}

type flags uint16

const (
	flagStrict   flags = 1 << iota // a read by a Strict instance
	flagSet                        // a write by Set, or a read of the value that a Set gave
	flagWide                       // a write by DeleteTags or Clear
	flagNoAnswer                   // a read that hung up, or a write or lock that found Redis unavailable
	flagWrong                      // a call with an outcome that nothing allows
	flagShared                     // a hold of a read lock
	flagLost                       // a hold that ended with the loss of its lease
	flagTroubled                   // a beat in which Redis failed the cache, or had yet to get a failed write
	flagPending                    // a beat at whose end failed writes were still to be delivered
)

// An event is what one call did to one key or lock. Its end is 0 until it has one.
type event struct {
	span
	value   int64
	key     uint16
	process uint16
	flags   flags
	kind    kind
}

func (e *event) is(f flags) bool { return e.flags&f != 0 }

// shared is the memory that all the processes of a round map: the source of truth
// and the history. What a process has put there outlives its kill -9.
type shared struct {
	versions [allKeys]atomic.Int64
	calls    atomic.Int64
	used     atomic.Int64
	events   [maxEvents]event // each is written by one goroutine, and read once its process has ended
}

// add records e, and returns the place where its outcome goes.
func (s *shared) add(e event) *event {
	i := s.used.Add(1) - 1
	if i >= maxEvents {
		panic("the history is full: ask for fewer operations or faults")
	}
	// The kind goes in last, so that an event that a kill cuts short has none.
	slot, kind := &s.events[i], e.kind
	e.kind = 0
	*slot = e
	slot.kind = kind
	return slot
}

func (s *shared) history() []event { return s.events[:s.used.Load()] }
