// Package cache is a two-level cache that loads each miss once for a whole fleet.
//
// A service makes one [Client] over its go-redis client, and a [Cache] for each kind
// of value. [Cache.GetOrLoad] looks in the instance's memory (L1), then in Redis
// (L2), and then has one goroutine of one instance call the loader while the others
// wait. After a database write has committed, [Cache.Delete] removes the key from
// every instance.
//
// # What it promises
//
//   - Between two writes to a key, one loader runs, however many callers miss it.
//     A value that is loaded just after a write, perhaps from a replica that lags,
//     expires when [Options.ReplicaLag] has passed, which costs one more load.
//   - A load that began before a write does not store its value after that write.
//   - An instance sees its own writes at once, and others' in about a round trip,
//     or within MaxLag if it is cut off. With Strict, it sees those at once too.
//   - If Redis fails, reads go to L1 and the loader, and writes are retried.
//   - A caller that leaves, or a loader or hook that panics or hangs, hurts no other caller.
//   - An entry that is damaged, or of another shape or Version, is a miss.
//   - In an overload, the cache finds how many loads the database can serve in time,
//     and sheds the others early.
//   - With package follow, a committed change leaves the cache, whoever made it.
//   - A write to anything that a loader has read from a cache also invalidates
//     that loader's result. [Untracked] opts a read out.
//
// docs/promises.md has the exact terms and their limits.
//
// # Values
//
// Each caller gets its own copy of a value, unless [Options.Shared] is set. With the default codec
// that copy equals the loader's value. One that cannot pass through Redis whole, such as a struct
// with unexported data, is kept in L1 alone, and its field is logged. docs/values.md has the rules.
package cache
