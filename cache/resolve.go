package cache

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

// A plan says what a read may do about a miss.
type plan[K comparable, V any] struct {
	source source[K, V]  // nil: it only looks at L2
	stale  time.Duration // it accepts values this far past their TTL
	nested bool          // a loader waits for it
	solo   bool          // it waits for nobody, and loads without the lock
	survey bool          // a loading read of the same keys follows
}

// A read is one caller's wish for one key. Only that caller touches it.
type read[K comparable, V any] struct {
	key     K
	ref     store.Key
	offline bool // Redis has already cost this read a timeout

	flight *flight[K, V] // nil once the read is answered
	leads  bool
	joined ledger.Tick // as of its first flight
	sure   bool        // the ledger vouched for the flight when the read joined it

	entry *entry[V]
}

// resolve answers reads that L1 could not, and returns the first error. It is the
// one path for single keys and batches: each key joins a flight or leads one, and
// the flights that this caller leads travel together as a run.
func (c *Cache[K, V]) resolve(ctx context.Context, reads []read[K, V], p plan[K, V]) error {
	var within *loadContext
	if !p.source.isNil() {
		within = enclosingLoad(ctx)
	}
	if err := c.admit(ctx, reads, within); err != nil {
		return err
	}
	if p.nested = within != nil; !within.inBatchOf(c.store) {
		return c.fly(ctx, reads, p)
	}
	// Two batches' loaders can each ask for a key of the other, so such a wait is bounded.
	patient, cancel := context.WithTimeout(ctx, c.opts.LockLease)
	defer cancel()
	if err := c.fly(patient, reads, p); err == nil || patient.Err() == nil || ctx.Err() != nil {
		return err
	}
	p.solo = true
	return c.fly(ctx, unresolved(reads), p)
}

func (c *Cache[K, V]) fly(ctx context.Context, reads []read[K, V], p plan[K, V]) (err error) {
	began, first := mono.Now(), true
	for left := len(reads); left > 0; first = false {
		r := c.board(ctx, reads, p, first)
		ended := r != nil && r.start(ctx)
		left = 0
		for i := range reads {
			rd := &reads[i]
			switch {
			case rd.flight == nil:
			case !c.flights.await(ctx, rd.flight):
				c.counts.misses.Add(1)
				rd.flight, err = nil, cmp.Or(err, ctx.Err())
			case c.serves(rd, began):
				err = cmp.Or(err, c.collect(ctx, rd, p))
			default:
				left++
			}
		}
		if ended && len(reads) == 1 {
			r.recycle()
		}
	}
	return err
}

// admit refuses a call that cannot be served, before anything is sent.
func (c *Cache[K, V]) admit(ctx context.Context, reads []read[K, V], within *loadContext) (err error) {
	if c.client.crew.Stopped() {
		return ErrClosed
	}
	for i := range reads {
		rd := &reads[i]
		if rd.ref, err = c.keyOf(rd.key); err != nil {
			return err
		}
		if within.loads(c.store, &rd.ref) {
			return errOwnKey
		}
	}
	if len(reads) > 0 {
		return ctx.Err()
	}
	return nil
}

// board puts each open read on a flight. It returns the run of those that are new, or nil.
func (c *Cache[K, V]) board(ctx context.Context, reads []read[K, V], p plan[K, V], first bool) (r *run[K, V]) {
	for i := range reads {
		rd := &reads[i]
		if !first && rd.flight == nil {
			continue
		}
		c.flights.board(rd, p, func() *run[K, V] {
			if r == nil {
				r = c.newRun(ctx, p)
			}
			return r
		})
		if first {
			rd.joined = c.marks.Tick()
		}
		if rd.entry != nil {
			c.counts.localHits.Inc()
			c.noteIfStale(ctx, rd.entry)
		}
	}
	return r
}

// serves reports whether the outcome of its flight will do for a read that began
// at began. If not, the read takes the next flight, which begins after it did.
func (c *Cache[K, V]) serves(rd *read[K, V], began mono.Time) bool {
	f := rd.flight
	switch {
	case f.entry == nil:
		return rd.leads || !errors.Is(f.err, errAbandoned)
	case rd.leads:
		return true
	case rd.joined > f.tick && c.marks.DeletedSince(f.tick, f.entry.tags):
		return false // the value's tags were not known when the read joined
	}
	return rd.sure || began <= f.began || c.fresh(f.entry.since, mono.Never, began)
}

// collect gives a read the outcome of its flight, and counts it.
func (c *Cache[K, V]) collect(ctx context.Context, rd *read[K, V], p plan[K, V]) error {
	f := rd.flight
	rd.flight, rd.entry = nil, f.entry
	if p.survey && f.entry == nil {
		rd.offline = f.offline
		return nil
	}
	switch {
	case f.origin == fromL2:
		c.counts.remoteHits.Add(1)
	case f.origin == fromOthersLoad || f.origin == fromOwnLoad && !rd.leads:
		c.counts.loadsAvoided.Add(1)
		fallthrough
	default:
		c.counts.misses.Add(1)
	}
	if f.stale {
		c.noteStale(ctx)
	}
	return f.err
}

func (c *Cache[K, V]) noteIfStale(ctx context.Context, e *entry[V]) {
	if c.opts.StaleWhileRevalidate > 0 && mono.Now() >= e.expires {
		c.noteStale(ctx)
	}
}
