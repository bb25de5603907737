package outbox

import (
	"context"
	"database/sql"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"
)

// A fakeOutbox has transactions that draw ids in order, and end in any order.
type fakeOutbox struct {
	last      int64
	open      map[int64]bool // open has the one ID of each open transaction.
	committed map[int64]bool
}

func (o *fakeOutbox) lastID(context.Context, querier) (int64, error) { return o.last, nil }

func (o *fakeOutbox) openWriters(context.Context, *sql.Conn, []idRange) (writers []string, _ error) {
	for id := range o.open {
		writers = append(writers, strconv.FormatInt(id, 10))
	}
	return writers, nil
}

func covers(ranges []idRange, id int64) bool {
	return slices.ContainsFunc(ranges, func(r idRange) bool { return r.first <= id && id <= r.last })
}

// write runs some transactions. It leaves a few open, and rolls a few back.
func (o *fakeOutbox) write(random *rand.Rand) {
	for _, id := range slices.Sorted(maps.Keys(o.open)) {
		if random.IntN(10) == 0 {
			delete(o.open, id)
			o.committed[id] = true
		}
	}
	for range 100 {
		o.last++
		n := random.IntN(200)
		switch {
		case n == 0:
			o.open[o.last] = true
		case n > 10:
			o.committed[o.last] = true
		}
	}
}

func TestTrackerSkipsOldIDsAndNoRow(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		outbox := &fakeOutbox{open: map[int64]bool{}, committed: map[int64]bool{}}
		var tracker idTracker
		now := time.Unix(0, 0)
		for range 300 {
			now = now.Add(time.Second)
			outbox.write(random)
			if tracker.deleted > 0 {
				if err := tracker.review(t.Context(), nil, outbox, now); err != nil {
					t.Fatal(err)
				}
			}
			outbox.write(random)
			ranges := tracker.toRead(now)
			var rows []row
			for id := range outbox.committed {
				if !covers(ranges, id) {
					t.Fatalf("seed %d: a read skips the row with id %d", seed, id)
				}
				rows = append(rows, row{id: id})
			}
			clear(outbox.committed)
			tracker.noteDeleted(rows)
			tracker.noteDrained(ranges, now, time.Millisecond)
		}
		ranges := tracker.toRead(now)
		for id := range outbox.last / 2 {
			if covers(ranges, id) {
				t.Fatalf("seed %d: reads still cover id %d of %d", seed, id, outbox.last)
			}
		}
	}
}
