// Package lockname names the keys and channels of a lock, for those who take it and those who look
// at it.
package lockname

import (
	"errors"
	"fmt"
	"strings"
)

const maxBytes = 1024

// The channels of releases, before a lock's tag.
const (
	HashChannel      = "redisson_lock__channel:"
	ReadWriteChannel = "redisson_rwlock:"
	SimpleChannel    = "corral_lock__channel:"
)

// WriterSuffix ends the owner of a write hold.
const WriterSuffix = ":write"

// A Name is a lock's.
type Name struct {
	Key string // the name as it is
	Tag string // the name as it stands in other keys, which puts them in its slot
}

// Parse checks a lock's name. The Key is set even if it fails.
func Parse(name string) (Name, error) {
	_, afterBrace, braced := strings.Cut(name, "{")
	switch {
	case name == "":
		return Name{}, errors.New("corral/lock: the name is empty")
	case len(name) > maxBytes:
		return Name{Key: name}, fmt.Errorf("corral/lock: a name of %d bytes is over the limit of %d", len(name), maxBytes)
	case braced && strings.Index(afterBrace, "}") > 0:
		return Name{name, name}, nil
	case !braced && !strings.Contains(name, "}"):
		return Name{name, "{" + name + "}"}, nil
	}
	return Name{Key: name}, fmt.Errorf("corral/lock: the braces in name %q form no hash tag, so its keys would lie in different Cluster slots", name)
}

// Counter is the key of the last fencing token.
func (n Name) Counter() string { return "redisson_lock_token:" + n.Tag }

// FairKeys are the queue, Redisson's deadlines, the deadlines of Go waiters, and their tickets.
func (n Name) FairKeys() []string {
	return []string{"redisson_lock_queue:" + n.Tag, "redisson_lock_timeout:" + n.Tag, "corral_lock_alive:" + n.Tag, n.own("corral_lock_tickets:")}
}

// Ends is the key of when each Go hold of a read-write lock ends.
func (n Name) Ends() string { return n.own("corral_lock_ends:") }

// Wanted is the key of the writer that waits for readers.
func (n Name) Wanted() string { return n.own("corral_lock_wanted:") }

// Marker is the key that expires with the lease of an owner's nth read hold.
func (n Name) Marker(owner, nth string) string { return n.Tag + ":" + owner + ":rwlock_timeout:" + nth }

// own names a key of Corral's own. Unlike Redisson's, it tells "a" from "{a}".
func (n Name) own(prefix string) string { return prefix + n.Tag + ":" + n.Key }

// InstanceNameKey is the key of a Client's Instance. The Client's id is its owners' up to the first
// colon.
func InstanceNameKey(client string) string { return "corral_lock_instance:" + client }
