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
	// queueCapacity limits the total weight of the commits that are read but not yet delivered.
	// When the queue is full the reader stops, and the rest stays in the database's WAL.
	queueCapacity = 1 << 18
	// commitWeight is the weight of an empty commit. Each key or tag adds one.
	commitWeight = 16

	// minRecheck and maxRecheck bound the pause between two checks of whether a commit is visible.
	minRecheck = 50 * time.Microsecond
	maxRecheck = 20 * time.Millisecond
)

// A commit is a transaction from the stream.
type commit struct {
	xid        uint32
	end        pglogrepl.LSN // end is where the transaction's commit record ends.
	lastMarker pglogrepl.LSN // lastMarker is the end of the previous marker, or the term's start.
	changes    source.Changes
	marker     *marker // marker is nil unless the transaction is a marker that Barrier awaits.
}

func (c *commit) weight() int64 { return min(int64(commitWeight+c.changes.Len()), queueCapacity/2) }

// A queue carries commits from read to deliver. It is bounded by their total weight.
type queue struct {
	commits  chan *commit
	capacity *semaphore.Weighted
}

func newQueue() *queue {
	return &queue{make(chan *commit, queueCapacity/commitWeight), semaphore.NewWeighted(queueCapacity)}
}

// put adds c to the queue. It reports false if the queue stayed full for timeout.
func (q *queue) put(ctx context.Context, c *commit, timeout time.Duration) bool {
	if !q.capacity.TryAcquire(c.weight()) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if q.capacity.Acquire(ctx, c.weight()) != nil {
			return false
		}
	}
	q.commits <- c
	return true
}

// deliver passes each queued commit to the sink, once the commit is visible to other connections.
// The stream can carry a commit earlier than that, by as long as a synchronous standby takes to
// acknowledge it. If its keys were removed then, a load could cache the old row again.
func (t *term) deliver(ctx context.Context, q *queue) (err error) {
	var waiting []*commit
	for pause := time.Duration(0); ; pause = min(max(2*pause, minRecheck), maxRecheck) {
		var recheck <-chan time.Time
		if len(waiting) > 0 {
			recheck = time.After(pause - minRecheck) // The first recheck is immediate.
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-recheck:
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

// deliverVisible delivers the commits that are visible, and returns the others. An invisible commit
// delays neither later commits nor markers, because for other connections it has not happened yet.
func (t *term) deliverVisible(ctx context.Context, q *queue, commits []*commit) (invisible []*commit, _ error) {
	const query = "SELECT pg_snapshot_xmax(s)::text::int8, ARRAY(SELECT pg_snapshot_xip(s)::text::int8) FROM pg_current_snapshot() s"
	var now snapshot
	if err := t.queryRow(ctx, query, nil, &now.next, &now.running); err != nil {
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
			invisible = append(invisible, c)
			continue
		}
		weight += c.weight()
	}

	// The sink retries a delivery that fails, and no position is confirmed until it has succeeded.
	_ = t.sink.Deliver(changes...)
	q.capacity.Release(weight)
	if reached != nil {
		position := reached.end
		if len(invisible) > 0 { // A successor must receive the invisible commits again.
			position = min(position, invisible[0].lastMarker)
		}
		reached.marker.reached <- position
	}
	return invisible, nil
}

// A snapshot says which transactions have ended. Its transaction IDs have 64 bits, of which the
// stream gives only the low 32.
type snapshot struct {
	next    int64   // next is the lowest ID from which on no transaction has ended.
	running []int64 // running lists the open transactions below next.
}

// sees reports whether transaction xid has ended.
func (s *snapshot) sees(xid uint32) bool {
	beforeNext := int32(xid-uint32(s.next)) < 0 // The subtraction allows for wraparound.
	return beforeNext && !slices.ContainsFunc(s.running, func(other int64) bool { return uint32(other) == xid })
}
