// Package sim is the simulation, which is all test code. Several instances, a fake database and
// miniredis run in a testing/synctest bubble under overlapping faults. Every call is recorded, and
// the history is then checked against docs/promises.md. The instances use only the public API.
//
// Start reading at TestSimulation in sim_test.go, and then play in world_test.go. A world is one
// seed's run, a plan is the options that the seed picked, and a slot is a position in the fleet
// that a new instance takes when the previous one dies. A flood is a stream of misses that
// overloads one instance, or the whole fleet. A row is a value from the database, a page is a value
// that is derived from rows or other pages, and a build is a run of a page's loader.
//
//	go test ./test/sim                    # the default seeds
//	go test ./test/sim -v -sim.for 5m     # as many seeds as fit
//	go test ./test/sim -sim.seed 7        # one seed
//
// # Method
//
// Each seed runs for 24 virtual seconds: 6 calm, 10 with faults, 5 to recover and 3 calm again. The
// seed picks the options of three or four instances, the calls on 16 keys, and the faults. It does
// not fix the scheduling, so add -count to try one seed under several schedules. A failure prints
// the seed, its options, the faults, and what happened to the key.
//
// Network links go silent, slow down or are reset. Commands and replies are delayed, lost or
// repeated, notifications are lost, and subscriptions are killed. Redis restarts empty. An instance
// is killed, closed, or given two or four times as many misses as it can load. The loader is slow,
// fails, panics or hangs. A third of the seeds add 300 subscribers and streams of writes, so that
// notifications are batched. In half of the seeds, nobody reads from one instance for 7 to 12 s, so
// that its cache goes idle. There is one Redis server and no locks: the fault run (go run ./bench
// faults) covers other topologies and locks.
//
// In every fourth seed, the database has a pool of two or four connections, and no option limits
// the loads. The whole fleet is then flooded for the first 20 s, so it must find a limit by itself
// in spite of the faults.
//
// Every second seed adds two caches of pages, to which nobody writes. Pages are up to three levels
// deep, can be absent, and are read singly and in batches. One of the caches reads itself, and one
// instance may have neither open.
//
// Every seed has transactions. Two seeds in three also have a late source: half of the commits
// reach the loaders up to ReplicaLag late, and some Deletes come before their commit. Unless the
// seed has a pool, some writers are killed between their commit and the end of InTransaction.
//
// # Rules
//
// Besides the anomalies of package history, the simulation reports:
//
//   - A call that made no progress for 150 ms with no load, lease or fault to wait for, which
//     suggests a missed wake-up.
//   - A cancelled read that went on waiting, or an instance that was still unhealthy 5 s after its
//     last fault.
//   - A value that outlived its TTL with no option to allow it, or a wrong TrackStale result.
//   - A Strict read of an older value after Redis restarted, unless an instance started at about
//     the same time.
//   - An instance that served an older value after its own write had failed.
//   - A caller that had waited through two failed loads, and started another.
//   - MaxLoads, MaxFleetLoads or MaxBatch exceeded.
//   - A load that began with no caller left, a read that was shed while a permit was free or left
//     queued until its deadline, or an overload in which over a tenth of the loads reached no
//     caller.
//   - A flood in which, from the tenth second on, less than 60% of the pool's capacity reached
//     callers, or after which a limit on loads was not lifted.
//   - A page that was built again although it had not expired, and none of its inputs had been
//     written or was due for its reload. This is not checked during a link fault or its recovery.
//     A batch that has waited LockLease for its own cache may build those pages itself.
//   - A page that was built from a stale value, and was then stored or not reported by TrackStale.
//
// After changing the rules, remove a guard from the library and check that the run fails. It
// detects the removal of any of these: either wake-up, the lease check before a store, lease
// renewal, the wait for Strict readers, the MaxLag bound, the invalidation of running loads,
// expiry, the tag checks in L1 and L2, MaxLoads, the adaptive limit, and the dropping of loads that
// have no caller left.
//
// For pages, it detects the removal of the check of inputs in L1, in L2, at the end of a build or
// for a read that joins one. It also detects the removal of the inputs' MaxLag, inherited inputs,
// the inputs' tags, the replay of the log, the rule for stale inputs, and Untracked. For
// ReplicaLag, it detects the removal of the time of a Delete, a DeleteTags or a Clear, of a page's
// end with its input, and of a transaction's early or repeated writes. The inputs' MaxLag and the
// repeated writes take more than the default seeds.
package sim
