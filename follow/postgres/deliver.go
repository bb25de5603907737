package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"golang.org/x/sync/semaphore"

	"github.com/corral/corral/follow/internal/source"
)

const (
	// What is read and not yet delivered may weigh this much. Past it, the database keeps the rest.
	queueWeight  = 1 << 18
	commitWeight = 16 // beside its keys and tags

	// These bound the pause between two checks of whether a streamed commit has become visible.
	firstLookAgain   = 50 * time.Microsecond
	longestLookAgain = 20 * time.Millisecond
)

// A commit is a transaction from the stream.
type commit struct {
	xid        uint32
	end        pglogrepl.LSN // This is the end of its commit record.
	lastMarker pglogrepl.LSN // This is the end of the marker before it, or the term's start.
	changes    source.Changes
	marker     *marker // nil unless it is the leader's own
}

func (c *commit) weight() int64 { return min(int64(commitWeight+c.changes.Len()), queueWeight/2) }

// A queue takes commits from the reader to the deliverer.
type queue struct {
	commits chan *commit
	room    *semaphore.Weighted
}

func newQueue() *queue {
	return &queue{make(chan *commit, queueWeight/commitWeight), semaphore.NewWeighted(queueWeight)}
}

// put reports false if there was no room within limit.
func (q *queue) put(ctx context.Context, c *commit, limit time.Duration) bool {
	if !q.room.TryAcquire(c.weight()) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		if q.room.Acquire(ctx, c.weight()) != nil {
			return false
		}
	}
	q.commits <- c
	return true
}

// deliver removes what commits have changed, each once other connections can see it. A commit is
// streamed before that, by as long as a synchronous standby takes, and a load in between would
// cache the old row again.
func (t *term) deliver(ctx context.Context, q *queue) (err error) {
	var waiting []*commit
	for pause := time.Duration(0); ; pause = min(max(2*pause, firstLookAgain), longestLookAgain) {
		var lookAgain <-chan time.Time
		if len(waiting) > 0 {
			lookAgain = time.After(pause - firstLookAgain)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-lookAgain:
		case c := <-q.commits:
			waiting = append(waiting, c)
			pause = 0
		}
		for range len(q.commits) {
			waiting = append(waiting, <-q.commits)
		}
		if waiting, err = t.deliverVisible(ctx, q, waiting); err != nil {
			return err
		}
	}
}

// deliverVisible returns the commits that must wait. They hold up no other, and no marker: for
// the rest of the world they have yet to happen.
func (t *term) deliverVisible(ctx context.Context, q *queue, commits []*commit) (unseen []*commit, _ error) {
	const query = "SELECT pg_snapshot_xmax(s)::text::int8, ARRAY(SELECT pg_snapshot_xip(s)::text::int8) FROM pg_current_snapshot() s"
	var now snapshot
	if err := t.scan(ctx, query, nil, &now.next, &now.running); err != nil {
		return nil, err
	}
	var changes []source.Changes
	var reached *commit
	var weight int64
	for _, c := range commits {
		switch {
		case c.marker != nil:
			reached = c
		case now.sees(c.xid):
			changes = append(changes, c.changes)
		default:
			unseen = append(unseen, c)
			continue
		}
		weight += c.weight()
	}
	// The sink retries a delivery that fails, and no position is confirmed until it has succeeded.
	_ = t.sink.Deliver(changes...)
	q.room.Release(weight)
	if reached != nil {
		position := reached.end
		if len(unseen) > 0 { // A successor must be sent those again.
			position = min(position, unseen[0].lastMarker)
		}
		reached.marker.reached <- position
	}
	return unseen, nil
}

// A snapshot says which transactions have ended. Its ids have 64 bits, of which the stream gives
// only the low 32.
type snapshot struct {
	next    int64 // those from here on have not ended
	running []int64
}

func (s *snapshot) sees(xid uint32) bool {
	return int32(xid-uint32(s.next)) < 0 && !slices.ContainsFunc(s.running, func(other int64) bool { return uint32(other) == xid })
}
