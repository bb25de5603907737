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
	// commitWeight is what every commit weighs, plus one for each key or tag that it removes.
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

// enqueue adds c to q. While q is full, progress reports keep the stream alive.
func (t *term) enqueue(ctx context.Context, q *queue, c *commit) error {
	for ctx.Err() == nil {
		waiting, cancel := context.WithTimeout(ctx, t.BarrierInterval)
		err := q.capacity.Acquire(waiting, c.weight())
		cancel()
		if err == nil {
			q.commits <- c
			break
		}
		if err := t.reportProgress(false); err != nil {
			return err
		}
	}
	return nil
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
	var xmax int64 // All the transactions below xmax have ended, except for those in running.
	var running []int64
	if err := t.queryRow(ctx, query, nil, &xmax, &running); err != nil {
		return nil, err
	}
	isVisible := func(xid uint32) bool { // The stream gives only the low 32 bits of an ID.
		belowXmax := int32(xid-uint32(xmax)) < 0 // The subtraction allows for wraparound.
		return belowXmax && !slices.ContainsFunc(running, func(other int64) bool { return uint32(other) == xid })
	}

	var changes []source.Changes
	var reached *commit
	var weight int64
	for _, c := range commits {
		switch {
		case c.marker != nil:
			reached = c
		case isVisible(c.xid):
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
		// A successor must receive the invisible commits again, and can continue only from a marker
		// or the start of a slot.
		if len(invisible) > 0 {
			position = min(position, invisible[0].lastMarker)
		}
		reached.marker.reached <- position
	}
	return invisible, nil
}
