package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

const (
	// skipAfter is how many rows a term deletes before its polls start to skip IDs.
	skipAfter = 1000
	// The tracker remembers at least the keptRanges longest ranges, and a poll skips the
	// skippedRanges longest.
	skippedRanges = 16
	keptRanges    = 4096
	// insertWithin is how soon a writer that has drawn an ID is assumed to insert its row.
	insertWithin = 5 * time.Second
	// A full read skips nothing, and so finds a row whose writer chose an old ID. The pause after
	// one is fullReadEvery, or fullReadFactor times as long as the read took if that is longer.
	fullReadEvery  = 10 * time.Second
	fullReadFactor = 500
)

// An idSource is the part of a dialect that says which IDs outbox rows can still get.
type idSource interface {
	// lastID returns an ID that all future IDs exceed, or 0 if the database cannot promise that.
	lastID(context.Context, querier) (int64, error)
	// openWriters names the open transactions that may have a row in one of ranges.
	openWriters(context.Context, *sql.Conn, []idRange) ([]string, error)
}

// An idRange includes both its ends.
type idRange struct{ first, last int64 }

func (r idRange) length() uint64 { return uint64(r.last - r.first) }

var allIDs = []idRange{{math.MinInt64, math.MaxInt64}}

// An idTracker knows which IDs a poll can skip. While any old snapshot is open, the database keeps
// every deleted row, so a poll from the start of the table would step over more of them each time.
// Reading only past the highest ID would lose rows, because IDs commit out of order. So the tracker
// skips only the IDs whose rows it has deleted, and the gaps between them that no open transaction
// can still fill.
type idTracker struct {
	done       []idRange // done has the IDs that no row will have again, sorted and not adjacent.
	deleted    int       // deleted counts the rows that the term has deleted.
	idsRise    bool      // idsRise means that the database has shown that it does not reuse IDs.
	fullReadAt time.Time // fullReadAt is when the next full read is due.
	storage    []string  // storage is the outbox table's Storage.
	gaps       *openGaps // gaps is nil unless some gaps are waiting to be skipped.
}

// openGaps tracks the gaps up to one ID until they can be skipped. That takes three steps:
// insertWithin passes, the transactions that are open by then end, and one more poll drains the
// outbox.
type openGaps struct {
	upTo         int64
	foundAt      time.Time
	writersKnown bool
	writers      []string // writers has the only transactions that can still fill a gap.
}

// toRead returns the ranges that a read must cover.
func (t *idTracker) toRead(now time.Time) []idRange {
	if !t.idsRise || !now.Before(t.fullReadAt) {
		return allIDs
	}
	return complement(longest(t.done, skippedRanges))
}

func (t *idTracker) noteDeleted(rows []row) {
	t.deleted += len(rows)
	for _, r := range rows {
		t.add(idRange{r.id, r.id})
	}
	if len(t.done) > 2*keptRanges {
		t.done = longest(t.done, keptRanges)
	}
}

// noteDrained is called after a poll has found and deleted every row in ranges.
func (t *idTracker) noteDrained(ranges []idRange, began time.Time, took time.Duration) {
	if slices.Equal(ranges, allIDs) {
		t.fullReadAt = began.Add(max(fullReadEvery, fullReadFactor*took))
	}
	g := t.gaps
	if g != nil && g.writersKnown && len(g.writers) == 0 {
		t.add(idRange{math.MinInt64, g.upTo})
		t.gaps = nil
	}
}

// noteStorage resets the tracker if the outbox was truncated or recreated.
func (t *idTracker) noteStorage(storage []string) {
	if !slices.Equal(storage, t.storage) {
		*t = idTracker{storage: storage}
	}
}

// add marks r as done, and merges it with the ranges that it overlaps or touches. Each pair of
// comparisons avoids an overflow at the ends of int64.
func (t *idTracker) add(r idRange) {
	from, _ := slices.BinarySearchFunc(t.done, r.first, func(other idRange, first int64) int {
		if other.last < first && other.last+1 < first {
			return -1
		}
		return 1
	})
	to := from
	for ; to < len(t.done) && (t.done[to].first <= r.last || t.done[to].first-1 == r.last); to++ {
		r = idRange{min(r.first, t.done[to].first), max(r.last, t.done[to].last)}
	}
	t.done = slices.Replace(t.done, from, to, r)
}

// review queries whether the IDs still rise, and which transactions can still fill the gaps.
func (t *idTracker) review(ctx context.Context, c *sql.Conn, db idSource, now time.Time) error {
	highest := t.done[len(t.done)-1].last
	last, err := db.lastID(ctx, c)
	if err != nil {
		return err
	}
	if last < highest {
		*t = idTracker{storage: t.storage}
		return nil
	}
	t.idsRise = true

	g := t.gaps
	switch {
	case g == nil && t.done[0] != idRange{math.MinInt64, highest}:
		t.gaps = &openGaps{upTo: highest, foundAt: now}
	case g != nil && now.Sub(g.foundAt) >= insertWithin:
		var gaps []idRange
		for _, r := range complement(longest(t.done, skippedRanges)) {
			if r.first <= g.upTo {
				gaps = append(gaps, idRange{r.first, min(r.last, g.upTo)})
			}
		}
		open, err := db.openWriters(ctx, c, gaps)
		if err != nil {
			return err
		}
		if g.writersKnown {
			open = slices.DeleteFunc(open, func(writer string) bool { return !slices.Contains(g.writers, writer) })
		}
		g.writersKnown = true
		g.writers = open
	}
	return nil
}

// reviewIDs runs the tracker's review, once the term has deleted enough rows for skipping to pay.
func (t *term) reviewIDs(ctx context.Context) error {
	if t.ids.deleted < skipAfter {
		return nil
	}
	return t.conn.use(ctx, func(ctx context.Context, c *sql.Conn) error {
		return t.ids.review(ctx, c, t.store, time.Now())
	})
}

// longest returns the n longest of ranges, in order.
func longest(ranges []idRange, n int) []idRange {
	if len(ranges) <= n {
		return ranges
	}
	ranges = slices.SortedFunc(slices.Values(ranges), func(a, b idRange) int { return cmp.Compare(b.length(), a.length()) })[:n]
	slices.SortFunc(ranges, func(a, b idRange) int { return cmp.Compare(a.first, b.first) })
	return ranges
}

// complement returns the IDs that are in none of ranges, which must be sorted.
func complement(ranges []idRange) (rest []idRange) {
	next := int64(math.MinInt64)
	for _, r := range ranges {
		if r.first > next {
			rest = append(rest, idRange{next, r.first - 1})
		}
		if r.last == math.MaxInt64 {
			return rest
		}
		next = r.last + 1
	}
	return append(rest, idRange{next, math.MaxInt64})
}

// selectRanges returns a query for the rows in ranges, in order of ID. Each range gets a SELECT of
// its own, because a planner may answer a list of ORs by scanning the IDs between the ranges too.
func selectRanges(columns, table string, ranges []idRange, limit, offset int) string {
	selects := make([]string, len(ranges))
	for i, r := range ranges {
		selects[i] = fmt.Sprintf("SELECT %s FROM %s", columns, table)
		if r != allIDs[0] {
			selects[i] += fmt.Sprintf(" WHERE id BETWEEN %d AND %d", r.first, r.last)
		}
		if len(ranges) > 1 {
			selects[i] = fmt.Sprintf("(%s ORDER BY id LIMIT %d)", selects[i], limit+offset)
		}
	}
	return fmt.Sprintf("%s ORDER BY id LIMIT %d OFFSET %d", strings.Join(selects, " UNION ALL "), limit, offset)
}
