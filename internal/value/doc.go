// Package value has no code. The packages under it carry a cached value from its loader to its
// callers, and docs/values.md describes the result for users.
//
// When a value is loaded or set, roundtrip encodes it with the cache's codec (msgpack by default,
// which uses timezone for times), decodes the bytes again, and has diff compare the two values. If
// they are equal, the bytes go to Redis and the decoded value goes to L1. If not, a copy of the
// original is kept in L1 alone. On each read, deepcopy gives the caller its own copy of the value
// in L1. The packages msgpack, diff and deepcopy walk a value by different rules, and all get their
// facts about its type from typeinfo.
package value
