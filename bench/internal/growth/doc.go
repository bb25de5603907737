// Package growth is the "growth" command of bench. It measures what Corral costs as instances,
// entries, values, caches and shards grow. Start reading at growth.go. Each part has a file of the
// same name.
//
//	go run ./bench growth [flags]
//
// -h lists the flags and the parts. A fleet has up to 2000 instances. A thousand instances on a few
// cores need a longer -redis-timeout. The shards part always starts its own servers, and ignores
// -redis.
//
// # Method
//
// An instance is a Client with its own connections. All instances run in this process, and share
// the machine with Redis, so the times of a large fleet are upper bounds.
//
// Redis's work is read from INFO. Command counts include the commands inside scripts. Time in
// scripts comes from commandstats, and is elapsed time. CPU time is user plus system time, so it
// includes networking, minus the baseline that the server uses with no clients. A few idle
// instances cost about as much as that baseline varies, so take the cost of a poll from a large
// fleet, or use a long -time.
//
// A cache's invalidation log is one key, so it is limited to one core of one server. For "writes
// per second at a full core", 5,000 writes a second are offered, and the number made is divided by
// all the CPU time that Redis used meanwhile. That ceiling is computed rather than reached, and
// assumes no reads. A write's commands include the polls made meanwhile. Each instance reads a key
// every second, so that none goes idle.
//
// A Delete is timed from its call until Stats shows that every L1 is empty. The heap figure is the
// live heap after two collections, minus the live heap before the Client was made.
//
// # Reading the results
//
// An L1 that has ever been over a fifth full keeps ristretto's two goroutines, whether or not it is
// read.
//
// On a Cluster, a hit costs more because each key is a separate command, and a write takes two
// round trips. This command's shards also share one machine's cores.
//
// Notifications are paced separately for each cache, so several busy caches each take their own
// share of Redis's time. Strict turns the pacing off. One record holds up to 1,024 keys.
//
// # A fleet of 10,000
//
// A fleet of this size has not been run. These estimates for one server come from the run in
// docs/performance.md:
//
//   - Polls are the first limit. There are 8,000 a second for each cache that is being read, and
//     never fewer than 5,000, however long MaxLag is. At 150 µs each, that is 75% to 120% of a
//     core.
//   - There are 20,000 to 50,000 connections, while Redis allows 10,000 by default. Each
//     subscription also sends one PING a second.
//   - Publishing a notification takes about 70 ms, during which other commands wait, and one is
//     sent every 560 ms. Sharding divides both, because each shard serves its own subscribers.
//   - A record costs 32 bytes for each instance, which is 320 MB/s at 1,000 writes a second.
//   - A herd costs about 140,000 commands, and one wake-up message that is not paced.
package growth
