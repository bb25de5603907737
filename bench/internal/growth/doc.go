// Package growth measures what Corral costs as instances, entries, values, caches
// and shards grow.
//
//	go run ./bench growth [flags]
//
// -h lists the flags and the parts. A fleet has up to 2000 instances; a thousand on
// few cores need a longer -redis-timeout. The shards part starts servers of its own,
// whatever -redis says.
//
// # Method
//
// An instance is a Client with connections of its own. All run in this process,
// and share the machine with Redis, so the times of a large fleet are upper bounds.
//
// Redis's work comes from INFO. Commands include those inside scripts. Time in
// scripts is that of commandstats, which is elapsed time. CPU time is user and
// system time, so it includes the network, less what the server uses at rest. A
// few idle instances cost about as much as that rest varies, so take the cost of a
// question from a large fleet, or a long -time.
//
// A cache's ledger is one key, and so one core of one server. "Writes per second
// at a full core" is the writes that were made of 5,000 a second, over all the CPU
// time that Redis used meanwhile. It is a ceiling with no reads beside it, computed
// and not reached. A write's commands include the questions asked meanwhile.
// Each instance reads a key every second, so that none rests.
//
// A Delete is timed from its call until Stats shows every L1 empty. The heap is
// what is live after two collections, less what was before the Client was made.
//
// # Reading the results
//
// An L1 that has been over a fifth full keeps ristretto's two goroutines, read or not.
//
// On a Cluster a hit costs more, as each key is a command of its own, and a write is two
// round trips. The shards of this command also share one machine's cores.
//
// Hints are spaced for each cache by itself, so several busy caches each take their
// share of Redis's time. Strict turns the spacing off. One record holds up to 1,024 keys.
//
// # A fleet of 10,000
//
// This has not been run. On one server, from the run in docs/performance.md:
//
//   - Questions are the first limit: 8,000 a second for each cache that is being read,
//     and 5,000 however long MaxLag is. At 150 µs each, that is 75% to 120% of a core.
//   - There are 20,000 to 50,000 connections, where Redis allows 10,000 by default. Each
//     subscription also sends a PING a second.
//   - A hint takes about 70 ms, in which other commands wait, and one goes every 560 ms.
//     Shards divide both, as each serves its own subscribers.
//   - A record is 32 bytes for each instance: 320 MB/s at 1,000 writes a second.
//   - A herd is about 140,000 commands, and a wake-up that is not spaced.
package growth
