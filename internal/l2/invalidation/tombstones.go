package invalidation

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
)

// tombstonesPerGeneration is the most tags in each of the two maps of a Tombstones.
const tombstonesPerGeneration = 1 << 16

// A TombstoneVersion counts the tombstones that this process has added, in all its caches. L1
// entries and flights are compared with tombstones by version, which works even while Redis is
// down. An L2 entry may come from any instance, so it is compared by its Position.
type TombstoneVersion uint64

// lastVersion is shared by all caches, because a read may begin before it is known from which
// caches its value will be built. It rises after the version of the Tombstones that are being added
// to, and under their mutex. So whoever has seen a version will also find its tombstones.
var (
	lastVersion   atomic.Uint64
	lastVersionMu sync.Mutex // lastVersionMu is held while lastVersion is raised.
)

// CurrentVersion returns a version that is at or after every tombstone so far, and before every
// later one.
func CurrentVersion() TombstoneVersion { return TombstoneVersion(lastVersion.Load()) }

// A tombstone says when a tag was last deleted.
type tombstone struct {
	at      Position
	version TombstoneVersion
	time    monotime.Time
}

func (t tombstone) max(other tombstone) tombstone {
	return tombstone{t.at.max(other.at), max(t.version, other.version), max(t.time, other.time)}
}

// Tombstones remembers when tags were last deleted. A tag delete removes no entries. Instead, each
// read checks its entry's tags here. A History uses the same type for keys. The zero value is ready
// to use.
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

// Version returns the version of the newest tombstone, or 0 if there is none.
func (t *Tombstones) Version() TombstoneVersion { return TombstoneVersion(t.version.Load()) }

// HasForms reports whether any delete so far has included a FormID.
func (t *Tombstones) HasForms() bool { return t.hasForms.Load() }

// Add notes that the record at a position has just deleted tags. The position is zero if there is
// no record.
func (t *Tombstones) Add(tags []keyid.ID, at Position) { t.add(tags, at, monotime.Now()) }

func (t *Tombstones) add(tags []keyid.ID, at Position, time monotime.Time) {
	if slices.ContainsFunc(tags, IsFormID) {
		t.hasForms.Store(true)
	} else if t.OnlyForms {
		return
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	t.insertLocked(tags, tombstone{at, t.nextVersionLocked(), time})
}

// addEarlier is Add for a delete that came before every read which is compared by version.
func (t *Tombstones) addEarlier(tags []keyid.ID, at Position) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.insertLocked(tags, tombstone{at: at})
}

// addAll is Add for every tag.
func (t *Tombstones) addAll(at Position) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.floor = t.floor.max(tombstone{at: at, version: t.nextVersionLocked()})
}

func (t *Tombstones) nextVersionLocked() TombstoneVersion {
	lastVersionMu.Lock()
	defer lastVersionMu.Unlock()
	version := lastVersion.Load() + 1
	t.version.Store(max(t.version.Load(), version)) // A closed History has a higher version.
	lastVersion.Store(version)
	return TombstoneVersion(version)
}

func (t *Tombstones) insertLocked(tags []keyid.ID, added tombstone) {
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

// LastDeleted returns when any of tags may last have been deleted, or 0 if none has been.
func (t *Tombstones) LastDeleted(tags []keyid.ID) monotime.Time {
	if len(tags) == 0 {
		return 0
	}
	return t.latest(tags).time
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

// latestOfAll returns the newest tombstone of any tag.
func (t *Tombstones) latestOfAll() tombstone {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.newest.max(t.floor)
}

// check returns ErrForgotten if the floor is too late, or else a *WrittenError for one of ids whose
// own tombstone is. areTags says what ids are.
func (t *Tombstones) check(ids []keyid.ID, areTags bool, isTooLate func(tombstone) bool) error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if isTooLate(t.floor) {
		return ErrForgotten
	}
	for _, generation := range [...]map[keyid.ID]tombstone{t.young, t.old} {
		if len(generation) == 0 {
			continue
		}
		for _, id := range ids {
			if own, ok := generation[id]; ok && isTooLate(own) {
				return &WrittenError{ID: id, IsTag: areTags}
			}
		}
	}
	return nil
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
