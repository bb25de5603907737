// Package lock provides distributed locks on Redis. All but [Client.Simple] are the same locks as
// Redisson's, so Go and Java services can exclude each other.
//
//	locks, err := lock.NewClient(rdb, lock.Options{})
//	err = locks.Reentrant("stock:42").Do(ctx, func(ctx context.Context) error {
//		// ctx ends if the lock is lost.
//	})
//
// A caller acquires a [Mutex], holds it, and releases it. Its [Lease] has a time limit, which a
// watchdog renews in the background. The lease's context ends before Redis can let the lock expire.
// That cannot stop a process that was paused from continuing its work when it wakes. Where that
// matters, use [Client.Fenced], and have the data store check the [Token].
//
// To re-enter a lock, pass its lease's context to Lock. A lease admits one re-entry at a time, so
// goroutines that share its context still exclude each other, and it admits none once it has ended.
// Re-entries are counted in the process, and the last Unlock releases the lock.
//
// The repository's docs/locks.md compares the kinds of lock, and lists the limits of sharing one
// with Java.
//
// To read the source, start with Lock in mutex.go. It calls Lease.add (lease.go) for each lock,
// which re-enters it or runs a waiter (waiter.go). A waiter that succeeds starts a hold (hold.go),
// which the watchdog renews. The last Unlock of a hold calls release (acquisition.go).
//
// # Waiting
//
// A release publishes a message that wakes the waiters. On Cluster the message is both plain and
// sharded, because Java may subscribe either way. The goroutines of one Client queue in the
// process, in order, and only the first sends tries to Redis. Fair waiters and readers each send
// their own.
//
// After its own release, a Client pauses for about a millisecond before each try, until every other
// subscribed Client has had a turn. This relies on Redis's count of subscribers, so it works less
// well without channel rights, or on a Cluster older than Redis 7. A Client also pauses now and
// then for Java waiters that Redis does not count, as docs/locks.md describes.
//
// # Handing over
//
// The release of a Simple, Reentrant or Fenced lock can hand it straight to the same Client's next
// waiter, which saves a round trip. A waiter with [FixedLease] or [TokenAbove] is not eligible.
// After four hand-overs in a row, or 50ms, the lock is released to everyone. So a waiter that only
// polls, such as bsm/redislock's, finds a busy lock free after at least every fifth hold.
//
// Nothing is handed over while a Java waiter or an older Corral is subscribed to the lock, or
// before a pause for uncounted Java waiters. Nothing is handed over on Cluster or without PUBSUB
// NUMSUB either, because subscribers cannot be counted there. If the primary has replicas, the new
// holder still makes one round trip, so that a replica acknowledges its hold.
//
// # In Redis
//
// A lock's name is its key. A Simple lock is a string. Any other is a hash of owners and their
// counts, with a "mode" field in a read-write lock. Each acquisition has a unique owner, whose
// count is 1. Using Simple on a hash, or another kind on a string, returns an error that says so.
//
// Below, T is {name}, or the name itself if it has a hash tag. A name with any other braces is
// refused, because its keys would lie in different slots: on Cluster, Java can lock such a name but
// cannot unlock it. These keys and channels are shared with Redisson:
//
//	redisson_lock_token:T              the fencing counter
//	redisson_lock_queue:T              a fair lock's waiters
//	redisson_lock_timeout:T            their deadlines; a Go waiter's ends in .5, which shows
//	                                   which Java waiters have inherited it
//	T:<owner>:rwlock_timeout:<n>       the lease of one read hold
//	redisson_lock__channel:T           releases, for all waiters
//	redisson_lock__channel:T:<owner>   releases, for one fair waiter
//	redisson_rwlock:T                  releases of a read-write lock
//
// These are Corral's own:
//
//	corral_lock_done:T:<owner>         the idempotency key, which makes a late or repeated command
//	                                   do nothing; it lasts four Timeouts, and at least 10s
//	corral_lock_alive:T                the deadlines of Go waiters in a fair queue
//	corral_lock_tickets:T:<name>       the order of those waiters
//	corral_lock_ends:T:<name>          when each Go hold of a read-write lock ends, so that a
//	                                   release need not check every reader, and a hold that Java
//	                                   has cut short can be restored
//	corral_lock_wanted:T:<name>        a waiting writer, for 4s after its last try
//	corral_lock_instance:<client>      Options.Instance; it outlasts the Client's locks
//	corral_lock__channel:T             releases of a Simple lock
//	redisson_lock__channel:T:<client>  releases, for all the fair waiters of one Client, which can
//	                                   then share a subscription
//	redisson_lock__channel:T:corral,   an empty message before each of Corral's releases, which
//	redisson_rwlock:T:corral           tells them from Java's; only with replicas or a Cluster
//	corral_lock__listeners:T           no messages; Corral's waiters subscribe so that a release
//	                                   can tell whether any other program is waiting
package lock
