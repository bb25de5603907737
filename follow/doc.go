// Package follow removes from a cache whatever its database commits, whoever made the change.
//
// Every instance calls [Start] with the same name and rules. One of them leads: it reads the
// database's changes from a [Source], and turns them into deletes. While nobody leads, or the
// stream is cut, no entry older than the cache's MaxLag is served as fresh.
//
// Package follow/postgres reads logical replication, and follow/outbox a table that triggers fill.
// docs/following.md has their set-up and their limits.
package follow
