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
	// skipAfter is how many rows a term deletes before it starts to skip their ids.
	skipAfter = 1000
	// A read skips at most skippedRanges ranges, out of the keptRanges longest.
	skippedRanges = 16
	keptRanges    = 4096
	// insertWithin is how long a writer is given from drawing an id to inserting its row.
	insertWithin = 5 * time.Second
	// A read skips nothing once in fullReadEvery, or more rarely if it takes over a fullReadShare
	// of the time. That finds a row whose writer chose an id of its own.
	fullReadEvery = 10 * time.Second
	fullReadShare = 500
)

// An idSource is what a dialect knows of the ids that the outbox's rows may yet get.
type idSource interface {
	// lastID returns an id that all later ones exceed. It is 0 if there is no telling.
	lastID(context.Context, querier) (int64, error)
	// openWriters names the open transactions that may have a row in one of ranges.
	openWriters(context.Context, *sql.Conn, []idRange) ([]string, error)
}

// An idRange includes both its ends.
type idRange struct{ first, last int64 }

func (r idRange) length() uint64 { return uint64(r.last - r.first) }

var allIDs = []idRange{{math.MinInt64, math.MaxInt64}}

// An idTracker knows which ids a read can skip. While any old snapshot is open, the database keeps
// every deleted row, and a read from the start of the table would step over more of them each time.
// A simple cursor would lose rows, because ids commit out of order. So the tracker skips only ids
// whose rows it has deleted, and gaps between those that no open transaction can fill any more.
type idTracker struct {
	done       []idRange // No row will have these ids again. They are in order, and do not touch.
	deleted    int
	trusted    bool // The database has shown that it does not use ids again.
	fullReadAt time.Time
	storage    []string
	gaps       *openGaps
}

// openGaps are the gaps up to some id, on their way to being skipped.
type openGaps struct {
	upTo         int64
	foundAt      time.Time
	writersKnown bool
	writers      []string // Once they are known, only these transactions can fill a gap.
}

// toRead returns the ranges that a read must cover.
func (t *idTracker) toRead(now time.Time) []idRange {
	if !t.trusted || !now.Before(t.fullReadAt) {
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

// noteDrained takes a read that has found every row in ranges, all of which are now deleted.
func (t *idTracker) noteDrained(ranges []idRange, began time.Time, took time.Duration) {
	if slices.Equal(ranges, allIDs) {
		t.fullReadAt = began.Add(max(fullReadEvery, fullReadShare*took))
	}
	if g := t.gaps; g != nil && g.writersKnown && len(g.writers) == 0 {
		t.add(idRange{math.MinInt64, g.upTo})
		t.gaps = nil
	}
}

// noteStorage starts afresh if the outbox was truncated or made anew.
func (t *idTracker) noteStorage(storage []string) {
	if !slices.Equal(storage, t.storage) {
		*t = idTracker{storage: storage}
	}
}

// add merges r with the ranges that it overlaps or touches.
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

// review asks the database whether its ids still rise, and which gaps can no longer be filled.
func (t *idTracker) review(ctx context.Context, c *sql.Conn, source idSource, now time.Time) error {
	highest := t.done[len(t.done)-1].last
	last, err := source.lastID(ctx, c)
	if err != nil {
		return err
	}
	if last < highest {
		*t = idTracker{storage: t.storage}
		return nil
	}
	t.trusted = true

	g := t.gaps
	switch {
	case g == nil && t.done[0] != idRange{math.MinInt64, highest}:
		t.gaps = &openGaps{upTo: highest, foundAt: now}
	case g != nil && now.Sub(g.foundAt) >= insertWithin:
		gaps := below(complement(longest(t.done, skippedRanges)), g.upTo)
		open, err := source.openWriters(ctx, c, gaps)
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

func (t *term) reviewIDs(ctx context.Context) error {
	if t.ids.deleted < skipAfter {
		return nil
	}
	return t.conn.use(ctx, func(ctx context.Context, c *sql.Conn) error {
		return t.ids.review(ctx, c, t.box, time.Now())
	})
}

// below returns a copy of the parts of ranges that are no higher than id.
func below(ranges []idRange, id int64) (parts []idRange) {
	for _, r := range ranges {
		if r.first <= id {
			parts = append(parts, idRange{r.first, min(r.last, id)})
		}
	}
	return parts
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

// complement returns the ids that are in none of ranges, which must be in order.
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

// selectRanges returns a query for the rows in ranges, by id. Each range gets a SELECT of its own,
// since a planner may answer a list of ORs by scanning the ids between them too.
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
