// Package faults is the fault run. Instance processes read, write and lock against
// a versioned source of truth while it breaks them, their links and their servers.
// A checker then holds the recorded history to the library's promises.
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
// Four instances share two caches of 128 keys, and nine locks of every kind. They
// read, batch, hang up, Set, Delete, DeleteTags and Clear. Some loads and holds outlast
// their lease. An operation is one call, and most are L1 hits. Three instances are
// Strict in one cache, which is why writes wait. One has no L1 for one cache, and so
// reads it mostly without scripts. Faults come one at a time, and half of them outlast
// MaxLag and the leases. A call that takes 20 s counts as one that never returns.
//
// The source of truth is a version per key. It and the history are in shared memory,
// so kill -9 loses no record, and times come from one monotonic clock. The library's
// internal/testenv/history has the checker's rules.
//
// The baselines run with no faults, to show that the checker can fail. Their locks
// are SET NX locks that nothing renews.
//
// The two followed rounds start their own PostgreSQL, and are skipped without one.
// In one the instances follow replication, and in the other an outbox that shares their
// loaders' pool of 4 connections. -only followed picks both. Beside the faults of a
// single Redis, they kill and freeze the leader, stall and cut replication, and crash
// PostgreSQL, alone and with Redis. After each fault, a leader must catch up. Extra
// loads are not judged. There are two more faults:
//
//   - In a switch-over a streaming standby is promoted, with no commit lost. Loaders,
//     writers and new connections go to it. The old primary stays up and read-only, and
//     keeps its connections, until MaxLag has passed twice and a leader has caught up.
//   - A blocked pool is every instance's, for 4 s. Meanwhile 48 more callers in each
//     read a cache that is too large to be reloaded within its MaxLag of 3 s. Within
//     15 s of the block's end, 90% of an instance's reads of it must hit for a whole
//     second, or that is a violation. The time that is reported includes that second.
//
// After a change to the checker or the workload, take a guard out of the library and
// see the run fail. It catches each of these: storing without checking the grant, not
// renewing the load lock, not waiting for Strict readers, trusting L1 past MaxLag, and
// reporting a lost lease late.
//
// # Limits
//
//   - "Redis was unreachable" rests on the instance's own report, so the run does not
//     check how soon an outage ends. The simulation does.
//   - It leaves expiry, refresh, cached absence and failing loaders to the simulation,
//     and stale answers too, but for the followed rounds. Eviction and lock re-entry
//     are left to tests.
//   - A history holds 67 million events for each topology, in up to 2 GiB of
//     temporary space.
package faults
