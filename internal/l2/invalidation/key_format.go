package invalidation

import (
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"
)

// A KeyFormat describes how an instance turns keys into text. The log lists each format for as long
// as it may have entries (key_formats.lua). While another format is listed, a write of keys clears
// the cache, because it cannot name that format's entries.
//
// The zero value is for a caller that is given key texts and stores nothing. It is never listed,
// and its writes never become Clears.
type KeyFormat struct {
	// Name is equal on two instances only if they give each key the same text.
	Name string
	// LoadTime bounds a load, and Life bounds how long its entry is then kept in L1 or L2.
	LoadTime, Life time.Duration
}

// NoteLoaded keeps this instance's KeyFormat listed for the life of an entry that it has loaded. A
// loader can give an entry a longer life than KeyFormat.Life.
func (l *Log) NoteLoaded(life time.Duration) {
	for life > l.KeyFormat.Life {
		longest := l.longestLife.Load()
		if int64(life) <= longest {
			return
		}
		if l.longestLife.CompareAndSwap(longest, int64(life)) {
			l.requestPoll()
		}
	}
}

// keyFormatArg returns the script argument that lists this KeyFormat for entries that are kept for
// life, or for KeyFormat.Life if that is longer.
func (l *Log) keyFormatArg(life time.Duration) string {
	if l.KeyFormat.Name == "" {
		return ""
	}
	retention := l.KeyFormat.LoadTime.Milliseconds() + max(life, l.KeyFormat.Life).Milliseconds()
	return fmt.Sprintf("%016x %d %d", xxhash.Sum64String(l.KeyFormat.Name), l.leaseTime().Milliseconds(), retention)
}
