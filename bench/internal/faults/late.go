package faults

// This file is the part of the workload that checks ReplicaLag. Each of its writes reaches the
// cache before its commit, and has the old version loaded in between.

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/internal/testenv/history"
)

// afterCommit is how long a transaction goes on after its commit. That is most of its time, so most
// kills of an instance come between a commit and the end of InTransaction.
const afterCommit = 300 * time.Millisecond

// anyQuickKey returns a key that is not slow. It need not be hot, since a hot key would soon be
// written again, which would hide an old value.
func anyQuickKey(rng *rand.Rand) int {
	return rng.IntN(caches)*keysPerCache + 1 + rng.IntN(keysPerCache-1)
}

// deleteBeforeCommit deletes a key too early, as a hook of an ORM does. To the cache, that is the
// same as a replica that lags.
func (w *workload) deleteBeforeCommit(rng *rand.Rand) {
	ctx, key := context.Background(), anyQuickKey(rng)
	c := w.caches[key/keysPerCache]
	e := w.begin(history.KindWrite, key, history.FlagLate)
	err := c.Delete(ctx, key)
	w.read(ctx, key)
	e.Value = w.shared.versions[key].Add(1)
	if now() > e.Start+replicaLag {
		// A fault has delayed the commit for longer than promise 14 covers.
		err = c.Delete(ctx, key)
	}
	w.finish(err, cache.ErrUnavailable, e)
}

func (w *workload) writeInTransaction(rng *rand.Rand) {
	key := anyQuickKey(rng)
	e := w.begin(history.KindWrite, key, history.FlagTransaction)
	err := cache.InTransaction(context.Background(), func(ctx context.Context) error {
		if err := w.caches[key/keysPerCache].Delete(ctx, key); err != nil {
			return err
		}
		w.read(context.Background(), key)
		e.Value = w.shared.versions[key].Add(1)
		time.Sleep(afterCommit)
		return nil
	})
	w.finish(err, cache.ErrUnavailable, e)
}
