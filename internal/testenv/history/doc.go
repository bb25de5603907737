// Package history records what the callers of a fleet saw, and checks it against the promises in
// docs/promises.md. The fault run in bench and the simulation in test/sim share it. Start with
// Check, in check.go.
//
// A history is a list of Events. An anomaly is a result that the promises rule out. An excuse is a
// cause that the promises exempt, and an anomaly with no excuse is a violation. A heartbeat is an
// event that covers a short stretch of a process's life, and records its health.
//
// # Anomalies
//
//   - A stale read began after a newer version's write had returned: at once for the
//     writer and for Strict, else after MaxLag. A failed write counts from when its
//     instance has nothing pending. In a followed history, it is always after MaxLag.
//   - A write that loaders could miss, because its source lagged or it came before its commit, must
//     be seen once 1.15 times ReplicaLag and a Timeout have passed. So must a commit whose writer
//     died under InTransaction. Another write of the key within ReplicaLag starts that time again.
//     If an instance was cut off meanwhile, it starts when ReplicaLag has passed.
//   - A stale read of a derived value is a stale read of a key that the value was built from.
//     Where loaders could miss the write, each level of such values has 0.15 times ReplicaLag more.
//   - An extra load followed another load of its key with no write in between, although the
//     first load's instance had not died and its entry was not due to expire or be refreshed.
//     Each write allows one more, ReplicaLag after it, if the first load began before that time.
//   - Two lock holders both saw their lease's context alive at once, and not both as readers.
//   - A token did not rise if it was no higher than the previous holder's.
//   - A call never returned if it took StuckAfter.
//   - A wrong value or error is a read that failed or gave another key's value, or a
//     write or lock that gave an error that it may not.
//
// # Excuses
//
// An anomaly is a violation unless the history shows a cause at that time. For a stale read:
//
//   - Its value came from a Set that had not returned when the later write began.
//   - The writer was killed before the write returned, or while a failed one was pending. Under
//     InTransaction, that counts only if the writer was cut off too.
//   - The write overlapped a change of primary, or a restart from a snapshot.
//   - A Strict read kept promise 3, and the write came within MaxLag of a loss of data,
//     unless every writer had seen the leases that were lost.
//   - StaleIfError served it on an instance that is neither Strict nor the writer,
//     while Redis and the loader both failed.
//   - If loaders could miss the write: StaleIfError served the value and marked it stale, the
//     writer was paused, or Redis lost data within ReplicaLag of the write.
//   - In a followed history, only this: the answer was marked stale.
//
// For an extra load:
//
//   - One of the two instances had Redis errors, an open breaker or pending writes.
//   - A primary restarted or changed between the loads.
//   - A fault delayed or repeated commands during a write of that key.
//   - A loading instance was paused for a tenth of a lease.
//   - On Cluster, the first load began within MaxLag of a Clear or DeleteTags.
//   - One of the first four came within ReplicaLag before the first load, and at least that long
//     before the second. The cache may then have taken the first for a load just after a write.
//
// For two holders, or a token that did not rise:
//
//   - Redis restarted, or the old primary survived a failover. A killed one is no excuse.
//   - A holder was paused for a tenth of a lease at the handover. That does not
//     excuse equal tokens.
package history
