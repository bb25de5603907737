package invalidation

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/internal/keys/keyid"
)

// tombstonesPerGeneration is the most tags in each of the two maps of a Tombstones.
const tombstonesPerGeneration = 1 << 16

// A TombstoneVersion counts the tag deletes that this instance has applied. L1 entries and flights
// are compared with tombstones by version, which works even while Redis is down. An L2 entry may
// come from any instance, so it is compared by its Position.
type TombstoneVersion uint64

// A tombstone says when a tag was last deleted.
type tombstone struct {
	at      Position
	version TombstoneVersion
}

func (t tombstone) max(other tombstone) tombstone {
	return tombstone{t.at.max(other.at), max(t.version, other.version)}
}

// Tombstones remembers when tags were last deleted. A tag delete removes no entries. Instead, each
// read checks its entry's tags here. The zero value is ready to use.
type Tombstones struct {
	// OnlyForms ignores deletes that have no canonical form's tag. Set it before the first use.
	OnlyForms bool

	version  atomic.Uint64 // version is written only under mu.
	hasForms atomic.Bool   // hasForms is set before version rises for the same delete.

	mu         sync.RWMutex
	young, old map[keyid.ID]tombstone // When young is full, it replaces old.
	newest     tombstone
	newestOld  tombstone // newestOld is the newest tombstone in old.
	floor      tombstone // floor is the newest forgotten tombstone. It applies to every tag.
}

// Version returns the current TombstoneVersion.
func (t *Tombstones) Version() TombstoneVersion { return TombstoneVersion(t.version.Load()) }

// HasForms reports whether any delete so far has included a FormID.
func (t *Tombstones) HasForms() bool { return t.hasForms.Load() }

// Add notes that the record at a position deleted tags. The position is zero if there is no record.
func (t *Tombstones) Add(tags []keyid.ID, at Position) {
	if slices.ContainsFunc(tags, IsFormID) {
		t.hasForms.Store(true)
	} else if t.OnlyForms {
		return
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	added := tombstone{at, TombstoneVersion(t.version.Add(1))}
	for _, tag := range tags {
		if t.young == nil || len(t.young) >= tombstonesPerGeneration {
			t.floor = t.floor.max(t.newestOld)
			t.old = t.young
			t.newestOld = t.newest
			t.young = make(map[keyid.ID]tombstone)
		}
		t.young[tag] = t.young[tag].max(added)
		t.newest = t.newest.max(added)
	}
}

// DeletedSince reports whether any of tags may have been deleted after version.
func (t *Tombstones) DeletedSince(version TombstoneVersion, tags []keyid.ID) bool {
	return len(tags) > 0 && t.latest(tags).version > version
}

// Remembers reports whether tag has a tombstone of its own.
func (t *Tombstones) Remembers(tag keyid.ID) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.young[tag].max(t.old[tag]).version != 0
}

// latest returns the newest tombstone that applies to any of tags.
func (t *Tombstones) latest(tags []keyid.ID) tombstone {
	t.mu.RLock()
	defer t.mu.RUnlock()
	latest := t.floor
	for _, tag := range tags {
		latest = latest.max(t.young[tag]).max(t.old[tag])
	}
	return latest
}

// raiseFloor makes every tag count as deleted at a position, for deletes that have left the log.
func (t *Tombstones) raiseFloor(to Position) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.floor = t.floor.max(tombstone{at: to})
}

// The tag of a canonical form has an ID with a fixed prefix. A cache without Options.Tags can thus
// ignore all other tags, which Client.DeleteTags sends to it once a SCAN has found it.
const (
	formIDPrefix = 0xF01DED
	formHashBits = 40
)

// FormID returns the ID of a canonical form's tag, given the hash of that tag.
func FormID(hash keyid.ID) keyid.ID { return formIDPrefix<<formHashBits | hash&(1<<formHashBits-1) }

// IsFormID reports whether id may have come from FormID. One other ID in 16 million passes too,
// which costs a cache some needless checks, but never gives a wrong result.
func IsFormID(id keyid.ID) bool { return id>>formHashBits == formIDPrefix }
