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
// It admits none once it has ended. Re-entries are counted in the process, and the lock is
// released with the last Unlock.
//
// The repository's docs/locks.md compares the kinds, and has the limits of sharing one with Java.
//
// # Waiting
//
// A release publishes a message, on Cluster both plain and sharded, since Java may listen
// either way. One Client's goroutines queue locally, in order, and only the first asks
// Redis. Fair waiters and readers each ask for themselves.
//
// After its own release, a Client pauses a millisecond or so before each try, until every
// other listening Client has had a turn. That needs Redis's count of listeners, so it is
// weaker without channel rights, and on a Cluster older than Redis 7.
//
// That count lacks Java waiters that subscribe on a replica, or on another node of a Cluster.
// Where there can be any, a Client that keeps a lock busy pauses for them for a fortieth of
// the time, and after every release while they take the lock in those pauses. It learns of
// their turns from their releases, which lack the signature that precedes each of Corral's.
//
// # Handing over
//
// A release can give the lock straight to the next waiter, which saves that one a round trip.
// A Fair lock goes to the head of its queue, if that is a Go waiter, for what was left of its
// place, until its first renewal 50ms later. A Simple, Reentrant or Fenced lock goes to the
// same Client's first waiter, unless that has [FixedLease] or [TokenAbove]: four times in a
// row within 50ms, after which it is released to all.
//
// Nothing is handed over while a Java waiter or an older Corral listens for the lock, nor on
// Cluster or without PUBSUB NUMSUB, where that cannot be seen, nor before a pause for
// uncounted Java waiters. Waiters that only poll, such as bsm/redislock's, cannot be seen
// either: a busy lock is free for them after every fifth hold at least. Where there are
// replicas, the new holder still asks once, to have its grant acknowledged.
//
// # In Redis
//
// The lock's name is the key of a hash of the owners and their counts, with "mode" for a
// read-write lock. Each acquisition has an owner of its own, and a count of 1. A Simple lock
// is a string. Simple on a hash, or another kind on a string, is an error that says so.
//
// Below, T is {name}, or the name itself if it has a hash tag. Other braces are refused, as
// the keys would lie in different slots: on Cluster, Java can lock such a name and cannot
// unlock it. These keys and channels are shared with Redisson:
//
//	redisson_lock_token:T              the fencing counter
//	redisson_lock_queue:T              a fair lock's waiters
//	redisson_lock_timeout:T            their deadlines; a Go waiter's ends in .5, which shows
//	                                   which Java waiters have inherited it
//	T:<owner>:rwlock_timeout:<n>       the lease of one read hold
//	redisson_lock__channel:T           releases, to all
//	redisson_lock__channel:T:<owner>   releases, to one fair waiter
//	redisson_rwlock:T                  releases of a read-write lock
//
// These are Corral's own:
//
//	corral_lock_done:T:<owner>         that an acquisition is over, so that a late or repeated
//	                                   command does nothing; for four Timeouts, and at least 10s
//	corral_lock_alive:T                the deadlines of Go waiters in a fair queue
//	corral_lock_tickets:T:<name>       their order
//	corral_lock_ends:T:<name>          when each Go hold of a read-write lock ends, so that a
//	                                   release need not look at every reader, and a hold that
//	                                   Java has cut short can be restored
//	corral_lock_wanted:T:<name>        the writer that waits for readers, for 4s after its last look
//	corral_lock_instance:<client>      Options.Instance, with a TTL that outlasts the Client's locks
//	corral_lock__channel:T             releases of a Simple lock
//	redisson_lock__channel:T:<client>  releases to one Client's fair waiters, which spares each
//	                                   a subscription
//	redisson_lock__channel:T:corral,   the signatures: an empty message before each of Corral's
//	redisson_rwlock:T:corral           releases, where there may be replicas or a Cluster
//	corral_lock__listeners:T           nothing: its subscribers are counted, to tell Corral's
//	                                   waiters from others
package lock
