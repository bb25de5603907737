// Package peers measures Corral beside other Go caches and Redis locks, on the
// same work in one run, and says which of its speed targets it meets.
//
//	go run ./bench peers [flags]
//
//	-only a,b      parts to run: l1, options, l2, lone, cold, herd, batch, mixed,
//	               hitratio, lock, contended
//	-rounds n      rounds of each comparison (5); the herd has four times as many
//	-time d        one contender's turn in a round (150ms); the contended lock
//	               has four times as long
//	-scale x       multiplies the numbers of keys, callers and counted operations
//	-json          print JSON in place of tables
//	-html file     also write a page with charts
//	-svg file      also write the chart of database queries during the herd
//	-cpuprofile f  write a CPU profile, which is best narrowed with -only
//
// It starts a redis-server, which must be 7.0.5 or newer for rueidis's sake.
//
// # Method
//
// An instance is a client with connections of its own. All run in this process,
// and share the machine with Redis. In each round every contender has one turn,
// and who goes first rotates. A figure is the median of its rounds, except the
// herd's loads, which are the most seen. Only ratios within one run mean much.
//
// The value is a struct of 300 bytes as msgpack. Every answer is checked, a part
// that measures hits fails if a loader runs, and the contended lock fails if it
// ever has two holders. Contexts are cancellable unless a table says otherwise.
// Commands and round trips are counted by Redis, and commands include those
// inside scripts. Allocations are those of the whole process.
//
// # Contenders
//
// Corral and every Redis client have default options, but for the size of L1.
//
//   - go-redis/cache reads through Once, with its TinyLFU as L1.
//   - rueidisaside is its typed client with msgpack. Its L1 is rueidis's
//     client-side cache, and DisableCache turns that off.
//   - sturdyc has 10 shards, and go-redis as its distributed storage, which it
//     encodes as JSON and writes in the background. Its L1 cannot be turned off,
//     so there it has one of 10 entries that expire at once.
//   - redsync and bsm/redislock wait by polling. Each runs at its documented
//     interval, and under contention at 1 ms as well.
//   - rueidislock has KeyMajority 1 and NoLoopTracking, as it advises for one server.
//   - Floors do less than a cache or a lock, and show what is left to gain: bare
//     ristretto and otter with a TTL, GET without decoding, and a BLPOP hand-off.
//
// The mixed workload has one peer, since only rueidisaside invalidates other
// instances' L1. Both get the same trace, and the same L1 bytes by their own
// accounts: what a tenth of the rows cost in Corral. L1 starts full of the hottest
// keys, and L2 with every key that the trace reads.
package peers
