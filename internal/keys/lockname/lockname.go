// Package lockname builds the names of a lock's Redis keys and channels. Package lock uses them to
// acquire locks, and the corral command to inspect them. Most must match Redisson's exactly.
package lockname

import (
	"errors"
	"fmt"
	"strings"
)

const maxBytes = 1024

// A lock's releases are published on a channel named by one of these prefixes and the lock's Tag.
const (
	HashChannel      = "redisson_lock__channel:"
	ReadWriteChannel = "redisson_rwlock:"
	SimpleChannel    = "corral_lock__channel:"
)

// WriterSuffix ends the owner of a write hold.
const WriterSuffix = ":write"

// A Name is the name of a lock.
type Name struct {
	Key string // Key is the name unchanged, which is also the lock's own key.
	Tag string // Tag is the name with a hash tag. It puts the lock's other keys in the same slot.
}

// Parse checks a lock's name. The result has its Key set even if there is an error.
func Parse(name string) (Name, error) {
	_, afterBrace, braced := strings.Cut(name, "{")
	switch {
	case name == "":
		return Name{}, errors.New("corral/lock: the name is empty")
	case len(name) > maxBytes:
		return Name{Key: name}, fmt.Errorf("corral/lock: a name of %d bytes is over the limit of %d", len(name), maxBytes)
	case braced && strings.Index(afterBrace, "}") > 0:
		return Name{Key: name, Tag: name}, nil
	case !braced && !strings.Contains(name, "}"):
		return Name{Key: name, Tag: "{" + name + "}"}, nil
	}
	return Name{Key: name}, fmt.Errorf(
		"corral/lock: the braces in name %q form no hash tag, so its keys would lie in different Cluster slots", name)
}

// Counter returns the key that holds the last fencing token.
func (n Name) Counter() string { return "redisson_lock_token:" + n.Tag }

// FairKeys returns the keys of a fair lock's queue: the list of waiters, Redisson's deadlines, the
// deadlines of Go waiters, and the tickets of Go waiters.
func (n Name) FairKeys() []string {
	return []string{
		"redisson_lock_queue:" + n.Tag, "redisson_lock_timeout:" + n.Tag,
		"corral_lock_alive:" + n.Tag, n.corralKey("corral_lock_tickets:"),
	}
}

// HoldEnds returns the key that records when each Go hold of a read-write lock ends.
func (n Name) HoldEnds() string { return n.corralKey("corral_lock_ends:") }

// WaitingWriter returns the key that names the writer to which new readers give way.
func (n Name) WaitingWriter() string { return n.corralKey("corral_lock_wanted:") }

// ReadMarker returns the key that expires with the lease of owner's nth read hold.
func (n Name) ReadMarker(owner, nth string) string {
	return n.Tag + ":" + owner + ":rwlock_timeout:" + nth
}

// corralKey returns a key that only Corral uses. Unlike Redisson's, it differs for "a" and "{a}".
func (n Name) corralKey(prefix string) string { return prefix + n.Tag + ":" + n.Key }

// InstanceNameKey returns the key that holds a lock Client's Options.Instance. clientID is the part
// of the Client's owners before the first colon.
func InstanceNameKey(clientID string) string { return "corral_lock_instance:" + clientID }
