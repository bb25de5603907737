package postgres

import (
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pglogrepl"
)

// A position says how far a term has delivered. Package follow stores it in Redis with its
// checkpoint, so the format must not change. It is "SYSTEM.TIMELINE@LSN", where the LSN is the end
// of a marker or the start of a slot. With a permanent slot, ",LASTCRASH" follows, and then
// ",async" if a crash could lose commits. Releases that know only the first part ignore the rest.

const (
	asynchronousFlag = "async"
	// maxReplayed limits the size of a markerSet. A term cannot continue from a position that is
	// more markers than this past its slot's start, so the caches are then cleared.
	maxReplayed = 1 << 18
)

func (t *term) position(lsn pglogrepl.LSN) string {
	position := t.timeline + lsn.String()
	if t.opts.Permanent {
		position += "," + t.server.LastCrash
		if t.server.Asynchronous {
			position += "," + asynchronousFlag
		}
	}
	return position
}

// parsePosition returns a position's LSN. It reports false for a position from another server or
// timeline.
func (t *term) parsePosition(position string) (pglogrepl.LSN, bool) {
	position, _, _ = strings.Cut(position, ",")
	text, sameTimeline := strings.CutPrefix(position, t.timeline)
	lsn, err := pglogrepl.ParseLSN(text)
	return lsn, sameTimeline && err == nil
}

// Continues reports whether this term delivers everything after an earlier term's position. It
// accepts only the slot's start, or a marker that it has read from the stream. Comparing LSNs would
// not be enough: a database restored from a disk snapshot has the same timeline and slot, and soon
// has different WAL at the same LSN.
func (t *term) Continues(position string) bool {
	lsn, ok := t.parsePosition(position)
	if !ok || !t.resumed || t.mayHaveLostCommits(position) {
		return false
	}
	return lsn == t.start || t.replayed.has(lsn)
}

// mayHaveLostCommits reports whether the server has crashed since position, in a way that could
// undo commits that a loader has read.
func (t *term) mayHaveLostCommits(position string) bool {
	if !t.opts.Permanent { // A temporary slot does not outlive a crash.
		return false
	}
	_, rest, _ := strings.Cut(position, ",")
	lastCrash, flag, _ := strings.Cut(rest, ",")
	return lastCrash != t.server.LastCrash && (t.server.Asynchronous || flag == asynchronousFlag)
}

// Confirm lets the server discard the WAL before position. The next progress report tells it so.
func (t *term) Confirm(position string) {
	if position == "" { // The slot is still being created.
		return
	}
	if lsn, ok := t.parsePosition(position); ok {
		t.confirmed.Store(uint64(lsn))
	}
}

// A markerSet holds the end LSNs of earlier terms' markers that the stream has replayed, in order.
// It is safe for concurrent use.
type markerSet struct {
	mu   sync.Mutex
	ends []pglogrepl.LSN
}

func (s *markerSet) add(end pglogrepl.LSN) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.ends) < maxReplayed {
		s.ends = append(s.ends, end)
	}
}

func (s *markerSet) has(end pglogrepl.LSN) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, found := slices.BinarySearch(s.ends, end)
	return found
}
