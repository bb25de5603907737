package cache

// A process can die after its transaction has committed, and before InTransaction has carried out
// the writes. So each write is also made early, before the commit. A value that is loaded in
// between is then provisional (recheck.go), and is loaded again when ReplicaLag has passed. A
// transaction that stays open repeats its writes, so that its commit is never long after the last
// of them.

import (
	"context"
	"maps"
	"time"

	"github.com/corral/corral/internal/l2"
)

// The last repeat can come half of ReplicaLag before the commit, so a replica must catch up within
// the remaining half.
const repeatsPerReplicaLag = 2

// earlyContext is the context of early writes. It has ended, so they wait for no Strict instance.
// They reach no OnWrite hook either, which sees each write of a transaction once, at its end.
var earlyContext = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// writeEarly carries out r, which tx has deferred. Errors are left to the write at the end.
func (tx *transaction) writeEarly(target writeTarget, r *l2.Removal) {
	if lag := target.replicaLag(); lag > 0 {
		tx.repeatEvery(lag / repeatsPerReplicaLag)
		_ = deferredWrites{target: r}.clone().carryOut(earlyContext)
	}
}

// repeatEvery makes tx repeat its writes at least that often, until it ends.
func (tx *transaction) repeatEvery(interval time.Duration) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	switch {
	case tx.calls == 0:
	case tx.repeatTimer == nil:
		tx.repeatInterval = interval
		tx.repeatTimer = time.AfterFunc(interval, tx.repeat)
	case interval < tx.repeatInterval:
		tx.repeatInterval = interval
		tx.repeatTimer.Reset(0) // The earlier writes must not wait for a whole new interval.
	}
}

func (tx *transaction) repeat() {
	tx.repeating <- struct{}{}
	defer func() { <-tx.repeating }()

	tx.mu.Lock()
	due := tx.deferred.clone()
	if tx.calls > 0 {
		tx.repeatTimer.Reset(tx.repeatInterval)
	}
	tx.mu.Unlock()

	maps.DeleteFunc(due, func(target writeTarget, _ *l2.Removal) bool { return target.replicaLag() == 0 })
	_ = due.carryOut(earlyContext)
}

// awaitRepeat waits for a repeat that is under way. If it went on after InTransaction had returned,
// it could remove a value that the caller has Set since.
func (tx *transaction) awaitRepeat() {
	tx.repeating <- struct{}{}
	<-tx.repeating
}

func (c *Cache[K, V]) replicaLag() time.Duration { return c.opts.ReplicaLag }

// replicaLag returns the ReplicaLag for Client.DeleteTags. It is at most the default, which stands
// for the caches that are not open here. It is 0 if every open cache with tags has turned it off.
func (c *Client) replicaLag() time.Duration {
	open := c.taggedCaches()
	shortest, isOff := defaultReplicaLag, len(open) > 0
	for _, cache := range open {
		if lag := cache.replicaLag(); lag > 0 {
			shortest = min(shortest, lag)
			isOff = false
		}
	}
	if isOff {
		return 0
	}
	return shortest
}
