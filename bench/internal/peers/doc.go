// Package peers measures Corral beside other Go caches and Redis locks, on the
// same work in one run, and says which of its speed targets it meets.
//
//	go run ./bench peers [flags]
//
// -h lists the flags and the parts. A turn at the contended lock lasts four times
// -time, and -cpuprofile is best narrowed with -only.
//
// Redis must be 7.0.5 or newer, for rueidis's sake. A missed target is reported,
// and is no error.
//
// # Method
//
// An instance is a client with connections of its own. All run in this process,
// and share the machine with Redis. In each round every contender has one turn,
// and who goes first rotates. A figure is the median of its rounds, except the
// herd's loads, which are the most seen. The stampede and the hit ratios run once.
// Only ratios within one run mean much.
//
// The value is a struct of 300 bytes as msgpack. Every timed answer is checked, a
// part that measures hits fails if a loader runs, and the contended lock fails if
// it ever has two holders. Callers pass a cancellable context; the lone L2 hit and
// the uncontended lock are also timed with context.Background(). Redis counts the
// commands, those inside scripts included. Allocations are those of the whole process.
// Where a title says that Redis is some time away, every client's writes are delayed
// by -rtt.
//
// # Contenders
//
// Corral and every Redis client have default options, but for the size of L1. So Corral gives
// each caller its own value, as go-redis/cache and rueidisaside do by decoding. sturdyc and the
// floors share theirs, as Corral does in the rows marked Shared.
//
//   - go-redis/cache reads through Once, with its TinyLFU as L1.
//   - rueidisaside is its typed client with msgpack. Its L1 is rueidis's
//     client-side cache, and DisableCache turns that off.
//   - sturdyc has 10 shards, and go-redis as its distributed storage, which it
//     encodes as JSON and writes in the background. Its L1 cannot be turned off,
//     so where the others have none it keeps 10 entries.
//   - redsync and bsm/redislock wait by polling. Each runs at its documented
//     interval, and under contention at 1 ms as well.
//   - rueidislock has KeyMajority 1 and NoLoopTracking, as it advises for one server.
//   - Floors do less than a two-level cache or a lock, and show what is left to
//     gain: bare ristretto and otter with a TTL, a plain LRU, GET without decoding
//     (alone and in pipelines), and a BLPOP hand-off.
//
// The mixed workload has one peer, since only rueidisaside invalidates other
// instances' L1. Both make the same calls, a thousand for each millisecond of
// -time, so that their loads compare. Each L1 has room for a tenth of the keys, by
// its library's own account of an entry, and starts full of the hottest. L2 starts
// with every key that will be read.
//
// # Profiles
//
// docs/performance.md has the figures, their hardware, and the main reason for each
// missed target. -cpuprofile, perf and INFO show this besides:
//
//   - In a lone L2 hit, half the client's time is system calls and scheduling, a quarter
//     go-redis, and under a tenth decoding. With MGET and a guard in place of GETEX it
//     takes a tenth longer. A cancellable context adds two goroutine switches a call.
//   - In crowded L2 hits, Redis has a fifth of the time and the kernel's work for the
//     client a tenth. Other sizes and numbers of pipelines are no faster, nor is a
//     shortcut for integers in the decoder.
//   - In the mixed workload, a plain DEL in place of a write's first script saves 2%. In
//     the client, pipelines take about a fifth, ristretto a fifth, hints a tenth and L1
//     lookups a tenth.
//   - A lock and unlock take Redis about 30 µs, and the client 23 µs, partly for a context
//     and a watchdog entry. A lone try runs on its caller's goroutine even if that can be
//     cancelled, which costs a connection when Redis is slow.
//   - A release can hand a contended lock to a waiter of its own Client, which spares that
//     waiter a round trip. Each of Fair's scripts takes Redis 120 µs, and its release
//     often waits behind another's joining.
package peers
