package postgres

import (
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pglogrepl"
)

// A position is "SYSTEM.TIMELINE@LSN". The LSN is the end of a marker, or where a slot began. With
// a permanent slot, ",LASTCRASH" follows, and then ",async" if commits could be lost in a crash.
// Releases that know only the first part ignore the rest.

const (
	asynchronousFlag = "async"
	// mostReplayed limits a markerSet. A position further than this from the slot's clears the
	// caches.
	mostReplayed = 1 << 18
)

func (t *term) position(lsn pglogrepl.LSN) string {
	position := t.history + lsn.String()
	if t.opts.Permanent {
		position += "," + t.lastCrash
		if t.asynchronous {
			position += "," + asynchronousFlag
		}
	}
	return position
}

// parsePosition reports false for a position from another server or timeline.
func (t *term) parsePosition(position string) (pglogrepl.LSN, bool) {
	position, _, _ = strings.Cut(position, ",")
	text, sameHistory := strings.CutPrefix(position, t.history)
	lsn, err := pglogrepl.ParseLSN(text)
	return lsn, sameHistory && err == nil
}

// Continues accepts only the slot's start, or a marker that this term has read from the stream. To
// compare LSNs is not enough: a database that was restored from a snapshot has the same timeline
// and slot, and soon has other WAL at the same LSN.
func (t *term) Continues(position string) bool {
	lsn, ok := t.parsePosition(position)
	if !ok || !t.resumed || t.mayHaveLostCommits(position) {
		return false
	}
	return lsn == t.start || t.replayed.has(lsn)
}

// mayHaveLostCommits reports whether a crash since position can have undone what a loader has read.
func (t *term) mayHaveLostCommits(position string) bool {
	if !t.opts.Permanent { // A temporary slot does not outlive a crash.
		return false
	}
	_, rest, _ := strings.Cut(position, ",")
	lastCrash, flag, _ := strings.Cut(rest, ",")
	return lastCrash != t.lastCrash && (t.asynchronous || flag == asynchronousFlag)
}

func (t *term) Confirm(position string) {
	if position == "" { // The slot is still in the making.
		return
	}
	if lsn, ok := t.parsePosition(position); ok {
		t.confirmed.Store(uint64(lsn))
	}
}

// A markerSet has the ends of earlier terms' markers that the stream has brought, in order.
type markerSet struct {
	mu   sync.Mutex
	ends []pglogrepl.LSN
}

func (s *markerSet) add(end pglogrepl.LSN) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.ends) < mostReplayed {
		s.ends = append(s.ends, end)
	}
}

func (s *markerSet) has(end pglogrepl.LSN) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, found := slices.BinarySearch(s.ends, end)
	return found
}
