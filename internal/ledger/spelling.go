package ledger

import (
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/internal/mono"
)

// A Spelling describes how an instance turns keys into text. While the ledger lists another one,
// a write of keys clears the cache, since it cannot name the other's entries. The zero value is
// that of a caller who is given key texts and stores nothing: it neither clears nor causes Clears.
type Spelling struct {
	// Name is equal on two instances only if they give each key the same text.
	Name string
	// LoadTime bounds a load, and Life how long its entry is kept afterwards, in L1 or L2.
	LoadTime, Life time.Duration
}

// spellingArg returns this instance's Spelling as spellings.lua takes it, for entries of that life.
func (l *Ledger) spellingArg(life time.Duration) string {
	if l.Spelling.Name == "" {
		return ""
	}
	retention := l.Spelling.LoadTime.Milliseconds() + life.Milliseconds()
	return fmt.Sprintf("%016x %d %d", xxhash.Sum64String(l.Spelling.Name), l.leaseTime().Milliseconds(), retention)
}

// outlivesListing reports whether entries that are stored now for life may outlast the listing of
// this instance's Spelling. While the cache is read, each question renews that for one MaxLag.
func (l *Ledger) outlivesListing(life time.Duration) bool {
	return life > l.Spelling.Life || life > 0 && mono.Now() >= mono.Time(l.listedAt.Load()).Add(l.MaxLag)
}
