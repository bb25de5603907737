// Package lockinfo tells an operator who holds a lock and who waits for it. It changes nothing, and
// needs no more than the documented ACL. Owners and Instances are text from Redis: escape them for
// a terminal.
package lockinfo

import (
	"time"

	"github.com/corral/corral/lock"
)

// MaxListed is the most holders, and the most waiters, that an Info lists.
const MaxListed = 100

// A Kind is what a key is, as far as Redis can tell. Reentrant, Fenced and Fair are one hash there,
// and may share a name.
type Kind string

// The kinds.
const (
	Free      Kind = "free"       // there is no such key; it may still have a Token and waiters
	NotALock  Kind = "not a lock" // the key holds other data
	Simple    Kind = "simple"
	Reentrant Kind = "reentrant" // or a Fair lock that nobody waits for
	Fenced    Kind = "fenced"    // the name has a fencing counter, which this holder need not have raised
	Fair      Kind = "fair"      // the name has a queue
	Read      Kind = "read"      // a read-write lock that readers hold
	Write     Kind = "write"     // one that a writer holds
)

// An Origin is the sort of program that an owner's id points to.
type Origin string

// The origins.
const (
	Corral  Origin = "go"
	Java    Origin = "java" // Redisson, or another library that makes ids as it does
	Unknown Origin = "unknown"
)

// An Owner is one holder or waiter.
type Owner struct {
	ID     string // as Redis has it
	Origin Origin
	// Instance is a Go owner's lock.Options.Instance. It is empty if Redis lacks it: the process
	// runs a release without that option, or its nameplate was refused, lost or is still on its
	// way.
	Instance string
}

// A Holder is an owner that has the lock.
type Holder struct {
	Owner
	// Count is Java's holds, re-entries included. Corral counts those in its process, so its Count
	// is always 1.
	Count int64
	Side  Kind // Read or Write, in a read-write lock; else empty
	// Left is the longest lease among a reader's first 1,000 holds, and else the lock's. It is zero
	// for a reader that has run out and is still listed.
	Left time.Duration
}

// A Waiter is an owner in a fair queue.
type Waiter struct {
	Owner
	Overdue bool // it has missed its deadline, and is dropped when it comes first
}

// Info describes one lock.
type Info struct {
	Name string
	Kind Kind
	// Doubtful means that the key has a lock's form and an expiry, but no owner of Corral's or
	// Java's. It is another library's lock, or data that ForceUnlock would delete.
	Doubtful bool
	Left     time.Duration // until the key expires unless it is renewed; negative if it has no expiry
	Token    int64         // the last fencing token given out under this name; zero if none

	Holders     []Holder // a writer first, then by id; none if there are over 10,000
	HolderCount int

	Queue       []Waiter // the fair queue, from its head
	QueueLength int
	// Writer is the Go writer that last asked for a lock which readers hold. Redis knows of no
	// other.
	Writer *Owner
	// Listeners is how many processes listen for a release, each with one waiter or more, or -1 if
	// the endpoint does not say. It leaves out the fair queue, and waiters that only poll.
	Listeners int

	// InstanceErr is why some Instances could not be read, as when their Cluster node is down.
	InstanceErr error
}

// Idle reports whether nobody holds the lock and nobody stands in its fair queue.
func (i Info) Idle() bool { return i.Kind == Free && i.QueueLength == 0 }

// Mutex returns the lock whose ForceUnlock frees this one and wakes its waiters, or nil if it is
// Idle or NotALock. That of Read ends every reader's hold, and that of Write also the writer's own
// read holds.
func (i Info) Mutex(c *lock.Client) *lock.Mutex {
	if i.Kind == Free && !i.Idle() {
		return c.Fair(i.Name)
	}
	read, write := c.ReadWrite(i.Name)
	return map[Kind]*lock.Mutex{
		Simple: c.Simple(i.Name), Reentrant: c.Reentrant(i.Name), Fenced: c.Fenced(i.Name), Fair: c.Fair(i.Name), Read: read, Write: write,
	}[i.Kind]
}
