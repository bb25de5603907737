// Package peers is the "peers" command of bench. It measures Corral beside other Go caches and
// Redis locks, on the same work in one run, and reports which of its speed targets Corral meets.
//
// Start reading at peers.go. A part is a group of tables that -only can select. A contender is one
// row of a table, and a turn is one timed run of a contender. A floor is a contender that does less
// than a cache or a lock must, and so shows the best possible figure.
//
//	go run ./bench peers [flags]
//
// -h lists the flags and the parts. A turn at the contended lock lasts four times -time. Use
// -cpuprofile together with -only, to profile one part.
//
// Redis must be 7.0.5 or newer, which rueidis requires. A missed target is reported, but is not an
// error. docs/performance.md has the results and their hardware.
//
// # Method
//
// An instance is a client with its own connections. All instances run in this process, and share
// the machine with Redis. In each round, every contender has one turn, and a different contender
// goes first. Each figure is the median of the rounds, except the herd's loads, which are the
// maximum. The stampede and the hit ratios run once. Compare figures only within one run.
//
// The value is a struct that takes 300 bytes as msgpack. Every timed result is checked, a part that
// measures hits fails if a loader runs, and the contended lock fails if it ever has two holders.
// Callers pass a cancellable context. The single L2 hit and the uncontended lock are also timed
// with context.Background(). Command counts come from Redis, and include the commands inside
// scripts. Allocations are counted for the whole process. Where a title says that Redis is some
// time away, every client's writes are delayed by -rtt.
//
// # Contenders
//
// Corral and every Redis client have default options, except for the size of L1 and what a row's
// name says. Corral therefore gives each caller its own copy of a value, as go-redis/cache and
// rueidisaside do by decoding. sturdyc and the floors share one value among callers, as Corral does
// in the rows marked Shared.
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
// # Derived values
//
// A derived value is a row whose loader reads 20 rows from another cache. No peer tracks such
// reads, so a hit is compared with a hit on a plain row. Under writes, another instance deletes a
// new key from the inputs' cache every millisecond. A hit is then compared with the least that a
// rebuild could cost: 20 L1 hits, with nothing stored. Both times include the writer's share of the
// machine, and the rebuilds are the total of all rounds.
//
// # Mixed reads and writes
//
// The mixed workload has one peer, because only rueidisaside invalidates other instances' L1. All
// contenders make the same calls, so that their numbers of loads are comparable: in a turn, a
// thousand for each millisecond of -time, and at least 10,000. Each L1 has room for a tenth of the
// keys, by its library's own estimate of an entry's size, and starts full of the hottest keys. L2
// starts with every key that will be read.
//
// Corral runs twice, with the default ReplicaLag and with none. By default, a value that was loaded
// just after a write is loaded once more, if it is read when ReplicaLag has passed. So that each
// turn pays for the writes of earlier ones, a contender's turns are at least 6 s apart, and an
// untimed turn comes first. A key that is written again sooner than that needs no second load, so
// the cost per write falls as the turns grow.
package peers
