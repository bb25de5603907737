package sim

// This file makes the writes that only promise 14 mends: a commit that the loaders see late, a
// Delete that comes before its commit, and a transaction whose writer dies. Package history has the
// rules for them.

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/history"
)

const defaultReplicaLag = 5 * time.Second

// replicaLag returns the caches' ReplicaLag, or 0 if it is turned off.
func (p plan) replicaLag() time.Duration {
	if p.ReplicaLag == 0 {
		return defaultReplicaLag
	}
	return max(p.ReplicaLag, 0)
}

// someSourceLag returns how long the loaders go on missing a commit. Half of the commits show at
// once, so that the rules for ordinary writes apply too.
func (p plan) someSourceLag(longest time.Duration) time.Duration {
	if !p.LateSource || rand.N(2) == 0 {
		return 0
	}
	return min(rand.N(2*longest), longest)
}

// startLateWrites adds this file's writes to the workload.
func (w *world) startLateWrites(seeds *rand.Rand) {
	w.every(seeds, 3*time.Second, func(rng *rand.Rand) { w.writeInTransaction(rng, false) })
	if !w.plan.LateSource {
		return
	}
	w.every(seeds, time.Second, w.writeThenReadTwice)
	w.every(seeds, 3*time.Second, w.deleteBeforeCommit)
	if w.pool == nil { // Each new instance would have to find the pool's limit again.
		w.every(seeds, 4*time.Second, func(rng *rand.Rand) { w.writeInTransaction(rng, true) })
	}
}

// coldKeys returns n different keys that are seldom written. The next write of a key hides an old
// value, and for a hot key that comes too soon.
func coldKeys(rng *rand.Rand, n int) []int {
	keys := someKeys(rng, n)
	for i := range keys {
		keys[i] = keyCount - 1 - keys[i]
	}
	return keys
}

// writeThenReadTwice reads while the source may lag, and again when the cache must show the write.
func (w *world) writeThenReadTwice(rng *rand.Rand) {
	keys := coldKeys(rng, 1)
	w.anyInstance(rng).write(oneOf(rng, "Delete", "Delete", "Delete", "DeleteTags", "DeleteTags", "Set"), keys)
	time.Sleep(between(rng, 0, w.plan.replicaLag()/2))
	w.readAnywhere(rng, keys)
	w.readAfterReload(rng, keys)
}

// deleteBeforeCommit makes the write on the cache first, as a hook of an ORM does.
func (w *world) deleteBeforeCommit(rng *rand.Rand) {
	in, c := w.anyInstance(rng), w.plan.newWrite(oneOf(rng, "Delete", "Delete", "DeleteTags"), coldKeys(rng, 1))
	c.flags |= history.FlagLate
	if !in.open(c, func() {}) {
		return
	}
	err := in.send(context.Background(), c)
	in.readThenCommit(rng, c, between(rng, 0, w.plan.replicaLag()/4), 0)
	if w.now() > c.Start+w.plan.replicaLag() {
		// The write was so slow that promise 14 does not cover the commit.
		err = in.send(context.Background(), c)
	}
	in.endWrite(c, err)
	w.readAfterReload(rng, c.keys)
}

// writeInTransaction writes in a transaction that may stay open for longer than ReplicaLag. If
// dies, the instance is killed between the commit and the end of InTransaction.
func (w *world) writeInTransaction(rng *rand.Rand, dies bool) {
	slot := rng.IntN(len(w.plan.Slots))
	in := w.fleet()[slot]
	c := w.plan.newWrite(oneOf(rng, "Delete", "Delete", "DeleteTags"), coldKeys(rng, 1))
	lag := w.plan.replicaLag()
	pause := oneOf(rng, 0, between(rng, 0, 2*time.Second))
	if dies { // A death is costly, so it gets several keys and mostly needs a repeated write.
		c = w.plan.newWrite("Delete", coldKeys(rng, 5))
		pause = oneOf(rng, pause, min(lag*5/4, 2*time.Second))
	}
	if lag > 0 {
		c.flags |= history.FlagTransaction
	}
	if !in.open(c, func() {}) {
		return
	}
	err := cache.InTransaction(context.Background(), func(ctx context.Context) error {
		if err := in.send(ctx, c); err != nil {
			return err
		}
		// The last early write can be half of ReplicaLag old, so the source must lag by less.
		in.readThenCommit(rng, c, pause, w.plan.someSourceLag(lag*2/5))
		if dies {
			w.replace(slot, instanceKilled)
		}
		return nil
	})
	in.endWrite(c, err)
	w.readAfterReload(rng, c.keys)
}

// readThenCommit commits c after a pause. Just before that, it has the old version loaded again.
func (in *instance) readThenCommit(rng *rand.Rand, c *call, pause, sourceLag time.Duration) {
	start := in.now()
	time.Sleep(pause)
	in.readAnywhere(rng, c.keys)
	time.Sleep(between(rng, 10*ms, 100*ms))
	in.whileAlive(func() { in.commitLocked(c, sourceLag) })
	in.mu.Lock()
	defer in.mu.Unlock()
	c.uncommitted = history.Span{Start: start, End: in.now()}
}

// readAnywhere starts a read of keys on some instance, and one of a page with the first of them.
func (w *world) readAnywhere(rng *rand.Rand, keys []int) {
	in, takes := w.anyInstance(rng), w.someLoadTime(rng)
	w.drivers.Go(func() { in.read("GetOrLoadMany", keys, takes, waitLimit{}) })
	w.anyInstance(rng).startReadOfPageWith(rng, keys[0])
}

// readAfterReload reads keys just after the cache must have dropped what it has loaded too soon.
func (w *world) readAfterReload(rng *rand.Rand, keys []int) {
	time.Sleep(max(w.plan.replicaLag()*6/5+2*timeout, w.plan.MaxLag) + ms)
	if w.now() < runEnd {
		w.readAnywhere(rng, keys)
	}
}

// diedAfterCommit reports whether c is a transaction whose writer died before the call's end.
func (c *call) diedAfterCommit() bool {
	return c.flags&history.FlagTransaction != 0 && c.End == 0 && len(c.rows) > 0
}
