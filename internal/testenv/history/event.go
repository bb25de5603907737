package history

import (
	"fmt"
	"time"
)

// An Instant is a positive reading of one clock that all the processes share.
type Instant = time.Duration

// A Span is the time from one instant to another.
type Span struct{ Start, End Instant }

// Meets reports whether s and t have an instant in common.
func (s Span) Meets(t Span) bool { return s.Start <= t.End && t.Start <= s.End }

// Widened returns s with d added at both ends.
func (s Span) Widened(d time.Duration) Span { return Span{s.Start - d, s.End + d} }

// A Kind says what an event is, and what its value means.
type Kind uint8

// The kinds of event.
const (
	KindRead  Kind = iota + 1 // value: the version that it returned
	KindWrite                 // a commit and then, unless it is followed, a cache write; value: the version that it committed
	KindLoad                  // value: when the read that caused it began
	KindLock                  // a wait for a lock, the hold and the release
	KindHold                  // from a grant until its holder last saw it alive; value: the fencing token, if any
	KindBeat                  // a stretch of a process's life
)

func (k Kind) String() string {
	return [...]string{"", "read", "write", "load", "lock", "hold", "beat"}[k]
}

// Flags qualify an event.
type Flags uint16

// The flags of an event.
const (
	FlagStrict   Flags = 1 << iota // a read by a Strict instance
	FlagSet                        // a write by Set, or a read of the value that a Set gave
	FlagWide                       // a write by DeleteTags or Clear
	FlagNoAnswer                   // a read or load that gave no value, or a write or lock that found Redis unavailable
	FlagWrong                      // a call with an outcome that nothing allows
	FlagShared                     // a hold of a read lock
	FlagLost                       // a hold that ended with the loss of its lease
	FlagTroubled                   // a beat in which Redis failed the cache, or had yet to get a failed write
	FlagPending                    // a beat at whose end failed writes were still to be delivered
	FlagFallback                   // a read under StaleIfError, around a failed load
	FlagStale                      // a read that TrackStale reported
)

func (f Flags) String() string {
	var set []string
	for i, name := range []string{"strict", "set", "wide", "no-answer", "wrong", "shared", "lost", "troubled", "pending", "fallback", "stale"} {
		if f&(1<<i) != 0 {
			set = append(set, name)
		}
	}
	return fmt.Sprint(set)
}

// An Event is what one call did to one key or lock. Its End is 0 until it has one.
// It has no pointers, so that it can live in shared memory.
type Event struct {
	Span
	Value   int64
	Key     uint16
	Process uint16
	Flags   Flags
	Kind    Kind
}

// Is reports whether e has any of f.
func (e *Event) Is(f Flags) bool { return e.Flags&f != 0 }
