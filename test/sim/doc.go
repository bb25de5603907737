// Package sim is the simulation, all of which is test code. Several instances, a
// pretend database and miniredis run in a testing/synctest bubble, under faults that
// overlap, and their history is held to the promises. It uses the public API alone.
//
//	go test ./test/sim                    # the default seeds
//	go test ./test/sim -v -sim.for 5m     # as many seeds as fit
//	go test ./test/sim -sim.seed 7        # one seed
//
// # Method
//
// A seed lasts 24 virtual seconds: 6 calm, 10 of faults, 5 to recover and 3 calm again.
// It picks the options of three or four instances, the calls on 16 keys and the faults,
// but not the scheduling, so add -count to try one seed under several schedules. A
// failure prints the seed, its options, the faults, and what happened to the key.
//
// Links go silent, slow down or are reset. Commands and replies are late, lost or
// repeated, hints are lost, and subscriptions killed. Redis restarts empty. An instance
// is killed, closed, or offered two or four times the misses that it can load. The
// loader is slow, fails, panics or hangs. A third of the seeds add 300 subscribers and
// streams of writes, so that hints are held. In half, nobody reads one instance for 7 to
// 12 s, so that it rests. There is one server and no locks: the fault run has those.
//
// # Rules
//
// Beside the anomalies of package history, it reports:
//
//   - A call that stood still for 150 ms with no load, lease or fault to wait for, as
//     one does that misses its wake-up.
//   - A cancelled read that went on waiting, or an instance that was troubled 5 s after
//     its last fault.
//   - A value that outlived its TTL with no option to allow it, or a wrong TrackStale.
//   - A Strict read of the older value after Redis restarted, unless an instance started then too.
//   - An instance that served the older value after its own write had failed.
//   - A caller that had waited through two failed loads, and started another.
//   - MaxLoads, MaxFleetLoads or MaxBatch exceeded.
//   - A load that began with no caller left, a read that was shed beside a free place or
//     left queued until its deadline, or an overload in which over a tenth of the loads
//     reached nobody.
//
// After a change to the rules, take a guard out of the library and see the run fail. It
// catches the loss of either wake-up, the check of the grant, renewal, the wait for Strict
// readers, the bound of MaxLag, overtaking, expiry, the checks of tags in L1 and L2,
// MaxLoads, and the dropping of deserted loads.
package sim
