// Package lock has distributed locks on Redis. All but [Client.Simple] are the
// same locks as Redisson's, so Go and Java services can exclude each other.
//
//	locks, err := lock.NewClient(rdb, lock.Options{})
//	err = locks.Reentrant("stock:42").Do(ctx, func(ctx context.Context) error {
//		// ctx ends if the lock is lost
//	})
//
// A hold is a [Lease], which a watchdog renews. Its context ends before expiry can
// give the lock to anyone else. That cannot stop a process that was paused from
// going on with what it was doing: where that matters, use [Client.Fenced], and
// have the store check the [Token].
//
// Re-entry is by context: pass a lease's context to Lock. A lease admits one
// re-entry at a time, so goroutines that share its context still exclude each other.
package lock
