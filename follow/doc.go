// Package follow removes from a cache whatever its database commits, whoever made the change.
//
// Every instance calls [Start] with the same name and rules. One instance leads: it reads the
// database's changes from a [Source], and turns them into deletes. While nobody leads, or the
// leader is cut off, no entry older than the cache's MaxLag is served as fresh.
//
// Package follow/postgres reads PostgreSQL's logical replication, follow/binlog the binary log of
// MySQL or MariaDB, and follow/outbox a table that triggers fill. docs/following.md describes their
// set-up and their limits.
package follow

// For maintainers: to trace a committed row to its checkpoint, read these files in order.
//
//  1. internal/source/source.go is the interface that a source implements.
//  2. follow.go: Start binds the rules to their tables and caches (ruleset.go), and starts the
//     elector.
//  3. elector.go sends heartbeats to an election in Redis. The instance that holds the lease starts
//     a term as leader, and the others are standbys.
//  4. transaction.go receives each changed row from the source's Stream. It runs the table's rules
//     on the row (row.go), and Deliver then removes the resulting keys and tags from the caches,
//     through followedCache.remove (ruleset.go) and the same internal/l2/write.go as a Delete.
//  5. leader.go runs checkpoint passes beside the stream. A pass reads the time T, waits at a
//     barrier until all that was committed before T has been delivered, and saves T in the cache's
//     invalidation log as each rule's checkpoint. Every instance reads the checkpoints when it
//     polls the log, and entries go stale once a checkpoint is older than MaxLag.
//
// The leader's report of each pass reaches the standbys through the election (report.go), and feeds
// Status (status.go). While instances have different rules, as during a rollout, the leader relays
// rows to the standbys that have rules which it lacks (relay.go).
