// Package lockinfo reads who holds a lock and who waits for it, for the corral lock and corral
// unlock commands. Start with Describe, in describe.go. The package writes nothing to Redis, and
// needs only the documented ACL.
//
// An owner is the ID under which a holder or a waiter appears in Redis. Owners and instance names
// are untrusted text, so escape them before printing them to a terminal.
package lockinfo

import (
	"time"

	"github.com/corral/corral/lock"
)

// MaxListed is the most holders, and the most waiters, that an Info lists.
const MaxListed = 100

// A Kind is the type of lock that a key appears to be. Reentrant, Fenced and Fair locks are the
// same hash in Redis, and may share a name, so they differ only in the keys beside it.
type Kind string

// These are the kinds that Describe reports.
const (
	Free      Kind = "free"       // The key does not exist, but there may be a Token and waiters.
	NotALock  Kind = "not a lock" // The key holds other data.
	Simple    Kind = "simple"
	Reentrant Kind = "reentrant" // A Fair lock with no waiters also has this kind.
	Fenced    Kind = "fenced"    // The name has a fencing counter, which the holder may not use.
	Fair      Kind = "fair"      // The name has a queue.
	Read      Kind = "read"      // Readers hold a read-write lock.
	Write     Kind = "write"     // A writer holds a read-write lock.
)

// An Origin is the type of program that made an owner, judging by the form of its ID.
type Origin string

// These are the origins that Describe reports.
const (
	Corral  Origin = "go"
	Java    Origin = "java" // The ID is Redisson's, or has the same form.
	Unknown Origin = "unknown"
)

// An Owner is one holder or waiter.
type Owner struct {
	ID     string
	Origin Origin
	// Instance is a Go owner's lock.Options.Instance. It is empty if the process runs a release
	// without that option, or if its instance-name key was refused, lost or not yet written.
	Instance string
}

// A Holder is an owner that holds the lock.
type Holder struct {
	Owner
	// Count is the number of a Java owner's holds, including re-entries. Corral counts re-entries
	// in the process, so a Go owner's Count is always 1.
	Count int64
	Side  Kind // Side is Read or Write in a read-write lock, and otherwise empty.
	// Left is the time until the lock expires. For a reader it is the longest lease among its first
	// 1,000 holds, which is zero if they have all expired.
	Left time.Duration
}

// A Waiter is an owner in a fair queue.
type Waiter struct {
	Owner
	Overdue bool // An overdue waiter has missed its deadline, and is dropped on reaching the head.
}

// Info describes one lock.
type Info struct {
	Name string
	Kind Kind
	// Doubtful means that the key has the form of a lock and an expiry, but no Corral or Java
	// owner. It is either another library's lock, or data that ForceUnlock would delete.
	Doubtful bool
	Left     time.Duration // Left is the key's TTL. It is negative if the key has no expiry.
	Token    int64         // Token is the last fencing token issued for this name, or zero.

	// Holders lists the writer first, and then the readers by ID. It is empty if there are more
	// than 10,000.
	Holders     []Holder
	HolderCount int

	Queue       []Waiter // Queue lists the fair queue from its head.
	QueueLength int
	// Writer is the Go writer that most recently tried for the lock while readers held it. Redis
	// records no other waiting writer.
	Writer *Owner
	// Listeners is how many processes are subscribed to the lock's releases, each with at least one
	// waiter, or -1 if the endpoint does not say. It omits fair waiters, and those that only poll.
	Listeners int

	// InstanceErr says why some instance names could not be read, such as a Cluster node being
	// down.
	InstanceErr error
}

// Idle reports whether nobody holds the lock and nobody is in its fair queue.
func (i Info) Idle() bool { return i.Kind == Free && i.QueueLength == 0 }

// Mutex returns the Mutex whose ForceUnlock frees this lock and wakes its waiters, or nil if the
// lock is Idle or NotALock. For Read, ForceUnlock ends every reader's hold. For Write, it also ends
// the writer's own read holds.
func (i Info) Mutex(c *lock.Client) *lock.Mutex {
	if i.Kind == Free && !i.Idle() {
		return c.Fair(i.Name)
	}
	read, write := c.ReadWrite(i.Name)
	return map[Kind]*lock.Mutex{
		Simple: c.Simple(i.Name), Reentrant: c.Reentrant(i.Name), Fenced: c.Fenced(i.Name),
		Fair: c.Fair(i.Name), Read: read, Write: write,
	}[i.Kind]
}
