package invalidation

import (
	"errors"
	"math"
	"sync/atomic"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
)

// These errors say why a History cannot confirm that some keys and tags are unchanged. Each reads
// as a statement about the cache whose History it is.
var (
	ErrCleared   = errors.New("it has been cleared")
	ErrForgotten = errors.New("it has been cleared, or has had more writes than are remembered")
	ErrWritten   = errors.New("it has been written to")
	ErrClosed    = errors.New("it is not open in this instance")
)

// A WrittenError names a key that has been written, or a tag that has been deleted.
type WrittenError struct {
	ID    keyid.ID
	IsTag bool
}

func (*WrittenError) Error() string { return ErrWritten.Error() }

// A History remembers when each key and tag of a cache was last written, so that a value which was
// built from that cache's entries can be checked. It costs nothing until Start is called, which
// happens only for a cache that is the input of another value. The zero value is ready to use.
//
// A write must be added after it has taken effect in L1. A read that begins at the write's version
// or later is then sure to see it.
type History struct {
	started    atomic.Bool
	keys, tags Tombstones // The floor of keys also stands for a Clear.
}

// closedVersion is the version of a closed History. It is after every read.
const closedVersion TombstoneVersion = math.MaxUint64

// Start makes h remember the writes from now on. With Redis, call Log.StartHistory instead.
func (h *History) Start() {
	if !h.started.Load() { // A store on every call would contend with the writes that read the flag.
		h.started.Store(true)
	}
}

// Add notes a write. The position of its record is zero if it has none.
func (h *History) Add(kind Kind, ids []keyid.ID, at Position) {
	switch {
	case !h.started.Load():
	case kind == Keys:
		h.keys.Add(ids, at)
	case kind == Tags:
		h.tags.Add(ids, at)
	default:
		h.keys.addAll(at)
	}
}

// Close makes every later check fail, since a closed cache no longer learns of writes.
func (h *History) Close() {
	h.keys.mu.Lock()
	defer h.keys.mu.Unlock()
	h.keys.version.Store(uint64(closedVersion))
}

// Version returns the version of the last write.
func (h *History) Version() TombstoneVersion { return max(h.keys.Version(), h.tags.Version()) }

// Check returns nil if none of keys and tags has been written after version. With no keys, it
// checks the whole cache.
func (h *History) Check(version TombstoneVersion, keys, tags []keyid.ID) error {
	return h.check(keys, tags, func(t tombstone) bool { return t.version > version })
}

// LastWritten returns when key may last have been written since Start, or 0 if it has not been.
func (h *History) LastWritten(key keyid.ID) monotime.Time { return h.keys.LastDeleted([]keyid.ID{key}) }

// CheckTag returns nil if tag has not been deleted after version.
func (h *History) CheckTag(version TombstoneVersion, tag keyid.ID) error {
	if h.tags.DeletedSince(version, []keyid.ID{tag}) {
		return &WrittenError{ID: tag, IsTag: true}
	}
	return nil
}

// check returns an error if the tombstone of any of keys and tags is too late.
func (h *History) check(keys, tags []keyid.ID, isTooLate func(tombstone) bool) error {
	if h.Version() == closedVersion {
		return ErrClosed
	}
	if err := h.keys.check(keys, false, isTooLate); err != nil {
		return err
	}
	if len(keys) == 0 && isTooLate(h.keys.latestOfAll().max(h.tags.latestOfAll())) {
		return ErrWritten
	}
	if len(tags) == 0 {
		return nil
	}
	return h.tags.check(tags, true, isTooLate)
}

// addEarlier adds a record from before Start. It gets no version, because every value that is
// checked by version was read after it.
func (h *History) addEarlier(r record) {
	switch r.kind {
	case Keys:
		h.keys.addEarlier(r.targets, r.position())
	case Tags:
		h.tags.addEarlier(r.targets, r.position())
	default:
		h.keys.raiseFloor(r.position())
	}
}
