package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pglogrepl"

	"github.com/corral/corral/follow/internal/source"
)

// A marker is a logical decoding message that Barrier commits, and then waits for in the stream.
type marker struct {
	content string
	reached chan pglogrepl.LSN // reached receives the LSN up to which everything is delivered.
}

func (t *term) messagePrefix() string { return "corral:" + t.Name }

// Barrier commits a marker, and waits until the stream has delivered everything before it. It reads
// the catalogue first, so that every change after the marker is decoded with that catalogue. While
// a new slot waits for a transaction, Barrier reports the transaction as every table's error.
func (t *term) Barrier(ctx context.Context) (source.BarrierResult, error) {
	blocker, err := t.awaitSlot(ctx)
	if err != nil {
		return source.BarrierResult{}, err
	}
	tables, states, err := t.readCatalog(ctx)
	if err != nil {
		return source.BarrierResult{}, err
	}
	if blocker != nil {
		for i := range states {
			states[i].Err = cmp.Or(states[i].Err, blocker)
		}
		return source.BarrierResult{Tables: states}, nil
	}
	if t.catalog.Swap(&tables) == nil {
		close(t.catalogReady)
	}

	m := &marker{content: rand.Text(), reached: make(chan pglogrepl.LSN, 1)}
	t.marker.Store(m)
	// The marker is transactional, so in the WAL it also follows commits that are not yet flushed.
	const emit = "SELECT pg_logical_emit_message(true, $1::text, $2::text)"
	if err := t.queryRow(ctx, emit, []any{t.messagePrefix(), m.content}, nil); err != nil {
		return source.BarrierResult{}, err
	}
	select {
	case lsn := <-m.reached:
		return source.BarrierResult{Position: t.position(lsn), Tables: states}, nil
	case <-ctx.Done():
		return source.BarrierResult{}, context.Cause(ctx)
	}
}

const asynchronousFlag = "async"

// position says how far the term has delivered. Redis stores it with each checkpoint, so the format
// must not change. It is "SYSTEM.TIMELINE@LSN", where the LSN is the end of a marker or the start
// of a slot. With a permanent slot, ",LASTCRASH" follows, and then ",async" if a crash could lose
// commits. Releases that know only the first part ignore the rest.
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

// parsePosition returns a position's LSN, and false if it is from another server or timeline.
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
	_, rest, _ := strings.Cut(position, ",")
	lastCrash, flag, _ := strings.Cut(rest, ",")
	// A permanent slot outlives a crash, which can undo asynchronous commits that loaders read.
	crashed := t.opts.Permanent && lastCrash != t.server.LastCrash
	mayHaveLostCommits := crashed && (t.server.Asynchronous || flag == asynchronousFlag)
	if !ok || !t.resumed || mayHaveLostCommits {
		return false
	}
	return lsn == t.start || t.replayed.has(lsn)
}

// Confirm lets the server discard the WAL before position. The next progress report tells it so.
func (t *term) Confirm(position string) {
	if position == "" { // The slot is still being created, so t.timeline must not be read yet.
		return
	}
	if lsn, ok := t.parsePosition(position); ok {
		t.confirmed.Store(uint64(lsn))
	}
}

// maxReplayed limits the size of a markerSet. A term cannot continue from a later marker.
const maxReplayed = 1 << 18

// A markerSet holds the end LSNs of earlier terms' markers that the stream has replayed, in order.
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
