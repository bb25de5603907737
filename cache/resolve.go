package cache

import (
	"context"
	"time"

	"github.com/corral/corral/cache/internal/singleflight"
	"github.com/corral/corral/internal/base/callctx"
	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/l2/cycle"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

// A plan says what a read may do about a miss.
type plan[K comparable, V any] struct {
	source[K, V]               // none: it only looks at L2
	stale        time.Duration // it accepts values this far past their TTL
	unshared     bool          // it joins no flight, and loads without the lock
	preview      bool          // a loading read of the same keys follows
	continues    bool          // an earlier part of its batch has been loaded
	background   bool          // it is a refresh, which nobody waits for
}

// An origin is where a flight's entry came from.
type origin uint8

const (
	fromNowhere origin = iota
	fromL2
	fromOthersLoad
	fromOwnLoad
)

// A read is one caller's wish for one key. Only that caller touches it.
type read[K comparable, V any] struct {
	key    K
	ref    store.Key // zero until it is needed
	skipL2 bool      // Redis has already cost this read a timeout

	flight  *singleflight.Flight[cargo[K, V]] // nil once the read is answered
	leads   bool
	joined  invalidation.TombstoneVersion // as of its first flight
	vouched bool                          // the ledger vouched for the flight when the read joined it

	entry  *entry[V]
	shed   bool
	picked bool // it is a hit that is to be audited
}

// resolve answers reads that L1 could not, and returns the first error. It is the
// one path for single keys and batches: each key joins a flight or leads one, and
// the flights that this caller leads travel together as a miss.
func (c *Cache[K, V]) resolve(ctx context.Context, reads []read[K, V], p plan[K, V]) error {
	return c.newCall(ctx, p).resolve(ctx, reads)
}

func (c *Cache[K, V]) newCall(ctx context.Context, p plan[K, V]) call[K, V] {
	k := call[K, V]{cache: c, plan: p, began: monotime.Now(), deadline: monotime.Forever}
	if p.loads() && !callctx.Bypasses(ctx) {
		k.within = enclosingLoad(ctx)
		if deadline, ok := ctx.Deadline(); ok {
			k.deadline = k.began.Add(min(time.Until(deadline), monotime.Longest))
		}
	}
	k.staleAt = k.softLimit()
	return k
}

func (k call[K, V]) resolve(ctx context.Context, reads []read[K, V]) error {
	c := k.cache
	if err := c.check(ctx, reads, k.within); err != nil {
		return err
	}
	if callctx.Bypasses(ctx) {
		return k.bypass(ctx, reads)
	}

	// Two batches' loaders can each ask for a key of the other, though no key needs itself. Such a
	// call loads for itself: when the cycle is found, or at the latest after LockLease.
	bounded := ctx
	if k.within.inBatchOf(c.view) {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, c.opts.LockLease)
		defer cancel()
	}
	err := k.share(bounded, reads)
	if err == nil || k.within == nil || ctx.Err() != nil || bounded.Err() == nil && !k.metBatch {
		return err
	}
	k.unshared = true
	return k.share(ctx, unresolved(reads))
}

// check refuses a call that cannot be served, before anything is sent.
func (c *Cache[K, V]) check(ctx context.Context, reads []read[K, V], within *loadContext) (err error) {
	if c.tasks.Stopped() {
		return ErrClosed
	}
	for i := range reads {
		rd := &reads[i]
		if rd.ref == (store.Key{}) {
			if rd.ref, err = c.keyOf(rd.key); err != nil {
				return err
			}
		}
		if way := within.wayFrom(c.view, &rd.ref); way != nil {
			return &cycleError{cycle.Cycle{Keys: append(way, rd.ref.Name())}}
		}
	}
	if len(reads) > 0 {
		return ctx.Err()
	}
	return nil
}
