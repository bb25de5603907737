package lock

import (
	"sync"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/lockname"
	"github.com/corral/corral/internal/redisx"
)

const instanceNameRetryPause = time.Second

var instanceNameCall = &redisx.Call{Script: redisx.NewScript("instance_name", lua("instance_name"))}

// An instanceNameKey maintains the Redis key that holds a Client's Options.Instance. The key is
// separate from the locks, which Java reads, and is written in the background, so that no lock
// waits for it. It needs no timer: a Client that holds or waits for a lock makes round trips, and
// each of them calls refresh. It is safe for concurrent use.
type instanceNameKey struct {
	client *Client
	// period is the time between writes. No renewal or try makes a hold or a waiter last longer.
	period time.Duration

	mu          sync.Mutex
	neededUntil monotime.Time // neededUntil is when the last lease ends, or zero before any try.
	expiresAt   monotime.Time
	nextWriteAt monotime.Time
	writing     bool
}

// keepUntil makes the key outlast a lease that ends at end.
func (k *instanceNameKey) keepUntil(end monotime.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.neededUntil = max(k.neededUntil, end)
	if k.neededUntil > k.expiresAt && !k.writing {
		k.writing = k.client.tasks.Go(k.write)
	}
}

// refresh rewrites the key if that is due. It runs after each round trip, which may have renewed a
// lease. A Client that has never tried to acquire a lock writes no key.
func (k *instanceNameKey) refresh() {
	now := monotime.Now()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.neededUntil != 0 && now >= k.nextWriteAt && !k.writing {
		k.neededUntil = max(k.neededUntil, now.Add(k.period))
		k.writing = k.client.tasks.Go(k.write)
	}
}

// write writes the key repeatedly, until it lasts long enough or is no longer needed.
func (k *instanceNameKey) write() {
	c := k.client
	for again := true; again; {
		// The TTL has two spare periods: one until the next write is due, and one for the round
		// trip that starts that write.
		k.mu.Lock()
		sent := monotime.Now()
		expiresAt := max(k.neededUntil, sent.Add(k.period)).Add(2 * k.period)
		k.mu.Unlock()

		args := []any{c.opts.Instance, millis(expiresAt.Sub(sent))}
		op := &redisx.Op{Call: instanceNameCall, Keys: []string{lockname.InstanceNameKey(c.id)}, Args: args}
		c.executor.Do(op)
		answered := !redisx.IsTransient(op.Err) // A refused write waits for the next period too.
		if !answered && !c.pause(instanceNameRetryPause) {
			return
		}

		k.mu.Lock()
		if answered {
			k.expiresAt = expiresAt
			k.nextWriteAt = sent.Add(k.period)
		}
		again = k.neededUntil > monotime.Now() && (!answered || k.neededUntil > k.expiresAt)
		k.writing = again
		k.mu.Unlock()
	}
}
