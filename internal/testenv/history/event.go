package history

import (
	"fmt"
	"time"
)

// An Instant is a positive reading of one clock that all the processes share.
type Instant = time.Duration

// A Span is the time from one instant to another.
type Span struct{ Start, End Instant }

// Overlaps reports whether s and t overlap, even in a single instant.
func (s Span) Overlaps(t Span) bool { return s.Start <= t.End && t.Start <= s.End }

// Widened returns s with d added at both ends.
func (s Span) Widened(d time.Duration) Span { return Span{s.Start - d, s.End + d} }

// A Kind says what an event is, and what its value means.
type Kind uint8

// The kinds of event.
const (
	// KindRead is a read. Its value is the version that it returned. A read of a derived value is
	// one event for each key that the value was built from.
	KindRead Kind = iota + 1
	// KindWrite is a commit and then, unless the database is followed, a write to the cache. Its
	// value is the version that it committed, or 0 if it never did.
	KindWrite
	// KindLoad is a call of the loader. Its value is when the read that caused it began.
	KindLoad
	// KindLock covers the wait for a lock, the hold and the release.
	KindLock
	// KindHold runs from acquiring a lock until the holder last saw its lease alive. Its value is
	// the fencing token, if any.
	KindHold
	// KindHeartbeat is a heartbeat, which covers a short stretch of a process's life.
	KindHeartbeat
)

func (k Kind) String() string {
	return [...]string{"", "read", "write", "load", "lock", "hold", "beat"}[k]
}

// Flags qualify an event.
type Flags uint16

// The flags of an event.
const (
	FlagStrict      Flags = 1 << iota // A Strict instance made the read.
	FlagSet                           // The write was a Set, or the read got a Set's value.
	FlagWide                          // The write was a DeleteTags or a Clear.
	FlagNoAnswer                      // The read or load gave no value, or the write or lock found Redis down.
	FlagWrong                         // The call had an outcome that is never allowed.
	FlagShared                        // The hold was of a read lock.
	FlagLost                          // The hold ended with the loss of its lease.
	FlagRedisErrors                   // The heartbeat saw Redis errors or a pending write.
	FlagPending                       // Failed writes were pending at the end of the heartbeat.
	FlagFallback                      // The read was under StaleIfError, near a failed load.
	FlagStale                         // TrackStale reported the read.
	FlagDerived                       // The read was of a value that had been built from the key's.
	FlagLate                          // Loaders could miss the write for up to ReplicaLag.
	FlagTransaction                   // The write was made under InTransaction, with ReplicaLag on.
)

var flagNames = []string{
	"strict", "set", "wide", "no-answer", "wrong", "shared", "lost", "troubled", "pending", "fallback", "stale",
	"derived", "late", "transaction",
}

func (f Flags) String() string {
	var set []string
	for i, name := range flagNames {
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

// Is reports whether e has any of the flags in f.
func (e *Event) Is(f Flags) bool { return e.Flags&f != 0 }
