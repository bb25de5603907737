package invalidation

import (
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/internal/base/monotime"
)

// A KeyFormat describes how an instance turns keys into text. While the ledger lists another one,
// a write of keys clears the cache, since it cannot name the other's entries. The zero value is
// that of a caller who is given key texts and stores nothing: it neither clears nor causes Clears.
type KeyFormat struct {
	// Name is equal on two instances only if they give each key the same text.
	Name string
	// LoadTime bounds a load, and Life how long its entry is kept afterwards, in L1 or L2.
	LoadTime, Life time.Duration
}

// spellingArg returns this instance's Spelling as spellings.lua takes it, for entries of that life.
func (l *Log) spellingArg(life time.Duration) string {
	if l.KeyFormat.Name == "" {
		return ""
	}
	retention := l.KeyFormat.LoadTime.Milliseconds() + life.Milliseconds()
	return fmt.Sprintf("%016x %d %d", xxhash.Sum64String(l.KeyFormat.Name), l.leaseTime().Milliseconds(), retention)
}

// NoteLoaded keeps this instance's Spelling listed for the life of an entry that it has loaded. A
// loader can give an entry a longer one than Spelling.Life.
func (l *Log) NoteLoaded(life time.Duration) {
	for life > l.KeyFormat.Life {
		longest := l.longestLoaded.Load()
		if int64(life) <= longest {
			return
		}
		if l.longestLoaded.CompareAndSwap(longest, int64(life)) {
			l.nudge()
		}
	}
}

// spellingToList returns the argument by which a question renews this instance's Spelling.
func (l *Log) spellingToList() string {
	if longest := l.longestLoaded.Load(); longest > 0 {
		return l.spellingArg(time.Duration(longest))
	}
	return l.spelling
}

// outlivesListing reports whether entries that are stored now for life may outlast the listing of
// this instance's Spelling. While the cache is read, each question renews that for one MaxLag.
func (l *Log) outlivesListing(life time.Duration) bool {
	return life > l.KeyFormat.Life || life > 0 && monotime.Now() >= monotime.Time(l.listedAt.Load()).Add(l.MaxLag)
}
