package binlog

import (
	"context"

	"github.com/corral/corral/follow/internal/source"
	"github.com/corral/corral/internal/base/syncx"
)

const (
	// maxBatchWeight limits the commits that are delivered together. The reader stops while two
	// full batches wait, and the rest stays in the server's log.
	maxBatchWeight = 1 << 16
	// commitWeight is what every commit weighs, plus one for each key or tag that it removes.
	commitWeight = 16
)

// A commit is a transaction from the log, or an event that belongs to none.
type commit struct {
	end     position
	changes source.Changes // changes is nil if no followed table has changed.
	gtid    gtid           // gtid is set only on MySQL.
	xid     string         // xid is set if the commit is that of a prepared XA transaction.
}

// A batch is a run of commits.
type batch struct {
	end        position
	lastChange position // lastChange is the end of the last commit that has changes.
	changes    []source.Changes
	gtids      gtidSet
	xids       []string
	weight     int
}

func (b *batch) add(c *commit) {
	b.end = c.end
	b.weight += commitWeight
	if c.gtid.number != 0 { // The commits with no changes are included, so that the set has no gaps.
		b.gtids = b.gtids.with(c.gtid)
	}
	if c.changes == nil {
		return
	}
	b.lastChange = c.end
	b.changes = append(b.changes, c.changes)
	b.weight += c.changes.Len()
	if c.xid != "" {
		b.xids = append(b.xids, c.xid)
	}
}

// A queue carries commits from read to deliver. It merges those that arrive during one delivery
// into one batch, so that a busy server costs few queries and few round trips to Redis.
type queue struct {
	batches    chan *batch
	lastIsFull bool // Only the reader uses lastIsFull.
}

func newQueue() *queue { return &queue{batches: make(chan *batch, 1)} }

// add takes back the waiting batch, unless that is full, and queues it again with c added.
func (q *queue) add(ctx context.Context, c *commit) error {
	b := new(batch)
	if !q.lastIsFull {
		select {
		case b = <-q.batches:
		default:
		}
	}
	b.add(c)
	q.lastIsFull = b.weight >= maxBatchWeight

	select {
	case q.batches <- b:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// deliver passes each batch to the sink, once other connections can see its commits.
func (t *term) deliver(ctx context.Context, q *queue) error {
	for {
		var b *batch
		select {
		case b = <-q.batches:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if len(b.changes) > 0 {
			if err := t.awaitVisible(ctx, b); err != nil {
				return err
			}
			// The sink retries a delivery that fails, and saves no checkpoint meanwhile.
			_ = t.sink.Deliver(b.changes...)
		}
		t.delivered.Store(new(b.end))
		syncx.TrySend(t.advanced)
	}
}
