// Package faults is the fault run, the "faults" command of bench. Instance processes read, write
// and lock against a versioned source of truth, while the run breaks them, their network links and
// their servers. The recorded history is then checked against the library's promises.
//
// Start reading at faults.go, and then round.go. A round is one subject (Corral or a baseline) on
// one topology. The parent process injects the faults (fault.go), and each instance process runs a
// workload (workload.go).
//
//	go run ./bench faults [flags]
//	go run ./bench faults -only single -faults 12 -ops 10000   # a short run
//	go run ./bench faults -only outbox -kinds pool-blocked -faults 3 -ops 0
//
// It needs a Unix system and redis-server, starts every process that it breaks, and
// exits with 1 on a violation. The seed fixes the faults, their targets and each
// goroutine's choice of calls, but not the scheduling, so counts differ between runs.
//
// # Method
//
// Four instances share two caches of 128 keys each, and nine locks that cover every kind. They read
// single keys and batches, cancel reads, and call Set, Delete, DeleteTags and Clear. Some loads and
// lock holds outlast their lease. An operation is one call, and most are L1 hits. Three instances
// use Strict for one cache, which is why writes wait. The fourth has no L1 for the other cache, and
// so mostly uses plain reads. Faults come one at a time, and half of them outlast MaxLag and the
// leases. A call that takes 20 s counts as one that never returns.
//
// A third cache holds pairs, each built from one row of both caches, and nobody writes to it. Some
// Deletes come before their commit, and some are in a transaction that goes on after its commit, so
// that most kills of an instance end one. ReplicaLag is 2 s.
//
// The source of truth is a version number for each key. The versions and the history are in shared
// memory, so kill -9 loses no event, and all times come from one monotonic clock. Package
// internal/testenv/history has the checker's rules.
//
// The baselines run with no faults, to show that the checker can fail. Their locks
// are SET NX locks that nothing renews.
//
// The three followed rounds start their own database, and are skipped if it is not installed. On
// PostgreSQL, the instances follow replication in one round, and in another an outbox that shares
// their loaders' pool of 4 connections. In the third they follow the binary log of MariaDB, or of
// the MySQL whose mysqld CORRAL_MYSQL_SERVER names. -only followed picks all three. Besides the
// faults of a single Redis, these rounds kill and freeze the leader, stall and cut the stream of
// changes, and crash the database, both alone and together with Redis. After each fault, a leader
// must catch up. Extra loads are not checked. There are more faults:
//
//   - A switch-over promotes a streaming standby without losing a commit. Loaders, writers and new
//     connections move to the new primary. The old primary stays up and read-only, and keeps its
//     connections, until MaxLag has passed twice and a leader has caught up.
//   - A blocked pool blocks every instance's pool for 4 s. Meanwhile, 48 more callers in each
//     instance read a cache that is too large to reload within its MaxLag of 3 s. Within 15 s of
//     the end of the block, 90% of an instance's reads of that cache must hit for one full second,
//     or the run reports a violation. The reported time includes that second.
//   - A rotation starts a new file of the binary log about every 40 ms. A purge cuts the followers
//     off while the writers commit, and deletes those commits from the log before it lets them
//     back.
//
// After changing the checker or the workload, remove a guard from the library and check that the
// run fails. It detects each of these bugs: storing a value without checking the lease, not
// renewing the load lock, not waiting for Strict readers, serving L1 past MaxLag, and reporting a
// lost lease late.
//
// # Limits
//
//   - The excuse "Redis was unreachable" relies on the instance's own report, so the run does not
//     check how soon an outage ends. The simulation in test/sim does.
//   - Expiry, refresh, cached absence and failing loaders are left to the simulation. So are stale
//     values, except in the followed rounds. Eviction and lock re-entry are left to tests.
//   - Derived values have one level, and the source itself never lags. The simulation has both
//     deeper values and a late source, and checks that nothing is built again without a cause.
//   - No database loses a commit, because the checker requires versions that only rise. The tests
//     of the sources cover a failover that does.
//   - A history holds up to 67 million events for each topology, in up to 2 GiB of temporary space.
package faults
