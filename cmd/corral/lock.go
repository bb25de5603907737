package main

import (
	"context"
	"fmt"
	"slices"
)

// A lockKind is the type of lock that a key appears to be. Reentrant, fenced and fair locks are the
// same hash in Redis, and may share a name, so they differ only in the keys beside it.
type lockKind string

const (
	freeKind      lockKind = "free" // The key does not exist, but there may be a token and waiters.
	notALock      lockKind = "not a lock"
	simpleKind    lockKind = "simple"
	reentrantKind lockKind = "reentrant" // A fair lock with no waiters also has this kind.
	fencedKind    lockKind = "fenced"    // The holder may not be using the name's fencing counter.
	fairKind      lockKind = "fair"      // The name has a fair queue.
	readKind      lockKind = "read"      // Readers hold a read-write lock.
	writeKind     lockKind = "write"     // A writer holds a read-write lock.
)

// An origin is the type of program that made an owner, judging by the form of its ID.
type origin string

const (
	goOrigin      origin = "go"
	javaOrigin    origin = "java"
	unknownOrigin origin = "unknown"
)

// A lockInfo says who holds a lock and who waits for it. readLock, in lockinfo.go, fills it in.
type lockInfo struct {
	Name string   `json:"name"`
	Kind lockKind `json:"kind"`
	// Doubtful means that the key has the form of a lock and an expiry, but no Corral or Java
	// owner. It is either another library's lock, or data that unlock would delete.
	Doubtful bool      `json:"doubtful,omitempty"`
	Left     *duration `json:"left_seconds,omitempty"` // Left is negative if there is no expiry.
	Token    int64     `json:"token,omitempty"`        // Token is the last fencing token issued.
	// Holders lists the writer first, and then the readers by ID. It is empty if there are more
	// than 10,000.
	Holders     []owner `json:"holders"`
	HolderCount int     `json:"holder_count"`
	Queue       []owner `json:"queue"`
	QueueLength int     `json:"queue_length"`
	// Writer is the Go writer that most recently tried for the lock while readers held it. Redis
	// records no other waiting writer.
	Writer *owner `json:"waiting_writer,omitempty"`
	// Listeners is how many processes are subscribed to the lock's releases, or nil if the endpoint
	// does not say. It omits fair waiters, and those that only poll.
	Listeners *int `json:"listeners,omitempty"`

	instanceErr error // instanceErr says why some instance names could not be read.
}

// An owner is a holder of a lock, or a waiter for it.
type owner struct {
	ID     string `json:"id"`
	Origin origin `json:"origin"`
	// Instance is a Go owner's lock.Options.Instance. It is empty if the process runs a release
	// without that option, or if its instance-name key was refused, lost or not yet written.
	Instance string   `json:"instance,omitempty"`
	Side     lockKind `json:"side,omitempty"` // Only the holders of a read-write lock have a Side.
	// Holds includes a Java owner's re-entries. Corral counts those in the process, and stores 1.
	Holds int64 `json:"holds,omitempty"`
	// Left is the longest lease among a reader's first 1,000 holds. Other owners have none.
	Left *duration `json:"left_seconds,omitempty"`
	// An Overdue waiter has missed its deadline, and is dropped on reaching the head of the queue.
	Overdue bool `json:"overdue,omitempty"`
}

func (s *session) lock(ctx context.Context, operands []string) error {
	info, err := s.findLock(ctx, operands[0])
	if err == nil {
		s.print(info.redacted())
	}
	return err
}

func (s *session) findLock(ctx context.Context, name string) (lockInfo, error) {
	info, err := readLock(ctx, s.rdb, name)
	switch {
	case err != nil:
		return info, fmt.Errorf("cannot read the lock: %w", err)
	case info.Kind == notALock:
		return info, fmt.Errorf("the key %s holds data that is not a lock", quote(name))
	case info.instanceErr != nil:
		s.note("some instances' names cannot be read: %v", info.instanceErr)
	}
	return info, nil
}

// redacted returns info without the holders' IDs if they may be an application's data.
func (info lockInfo) redacted() lockInfo {
	if info.Doubtful {
		info.Holders = slices.Clone(info.Holders)
		for i := range info.Holders {
			info.Holders[i].ID = ""
		}
	}
	return info
}

func (info lockInfo) table() (t table) {
	t.add("lock", quote(info.Name))
	t.add("kind", string(info.Kind))
	if info.Doubtful {
		t.add("", "the owner is neither a Corral nor a Java client: this is another library's lock, or data")
	}
	if info.Left != nil && *info.Left < 0 {
		t.add("time left", "no expiry")
	} else if info.Left != nil {
		t.add("time left", info.Left.String()+", unless it is renewed")
	}
	if info.Token > 0 {
		t.add("token", fmt.Sprint(info.Token))
	}
	addOwners(&t, "holder", info.Holders, info.HolderCount)
	addOwners(&t, "queue", info.Queue, info.QueueLength)
	if info.Writer != nil {
		t.add("waiting writer", info.Writer.String())
	}
	if info.Listeners != nil && *info.Listeners > 0 {
		t.add("waiting", count(*info.Listeners, "client")+" listening for a release")
	}
	return t
}

func addOwners(t *table, label string, listed []owner, total int) {
	for _, o := range listed {
		t.add(label, o.String())
		label = ""
	}
	if total > len(listed) {
		t.add(label, fmt.Sprint(total-len(listed), " not listed"))
	}
}

func (o owner) String() string {
	text := "unknown"
	switch {
	case o.Instance != "":
		text = quote(o.Instance)
	case o.Origin == javaOrigin:
		text = "Java"
	case o.Origin == goOrigin:
		text = "Go, unnamed"
	}
	if o.ID != "" {
		text += " (" + quote(o.ID) + ")"
	}
	if o.Side != "" {
		text += ", " + string(o.Side)
	}
	if o.Holds > 1 {
		text += fmt.Sprintf(", %d holds", o.Holds)
	}
	if o.Left != nil {
		text += fmt.Sprintf(", %v left", *o.Left)
	}
	if o.Overdue {
		text += ", overdue"
	}
	return text
}
