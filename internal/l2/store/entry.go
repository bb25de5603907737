package store

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"time"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
)

// The layout of an entry. Integers are big-endian. In format 1, tag IDs follow the count,
// and then the codec's bytes, to the end of the string.
//
// Format 2 has the same start, since a release that knows format 1 alone checks the checksum
// and reads the epoch and the Signature of any entry. It adds its own length, so that another
// entry can follow it in the string, and notes, which a reader may skip. Then come tags and value.
const (
	atVersion     = 0  // 1 byte
	atChecksum    = 1  // 4: CRC-32C of the rest of the entry, seeded with the key's ID
	atFlags       = 5  // 1
	atFingerprint = 6  // 8
	atEpoch       = 14 // 8
	atSeq         = 22 // 8
	atLoaded      = 30 // 8
	atExpires     = 38 // 8
	atLoadTime    = 46 // 4, in microseconds
	atTagCount    = 50 // 2
	sizeOfStart   = 52

	atLength    = 52 // 4: of the whole entry
	atNotesSize = 56 // 1
	atNotes     = 57

	flagAbsent = 1
)

// Flags are what an entry of format 2 may say of itself. Each is a byte that is 1 if it holds, in
// the order of these fields. The bytes after the last that holds are left out.
type Flags struct {
	// OwnTTL means that the entry's TTL was given for it alone, and not by the cache's options.
	OwnTTL bool
	// Checked means that its writer made sure that the value comes back whole, unexported fields
	// and the types in interfaces included. It is written only for types that could differ.
	Checked bool
}

func (n Flags) append(dst []byte) []byte {
	switch {
	case n.Checked && n.OwnTTL:
		return append(dst, 1, 1)
	case n.Checked:
		return append(dst, 0, 1)
	case n.OwnTTL:
		return append(dst, 1)
	}
	return dst
}

func parseNotes(notes []byte) Flags {
	return Flags{OwnTTL: len(notes) > 0 && notes[0] == 1, Checked: len(notes) > 1 && notes[1] == 1}
}

// Fingerprints are a cache's own, as each format has it.
type Fingerprints struct{ Format1, Format2 uint64 }

// MaxTags is the most tags of one entry.
const MaxTags = 1024

// Why an entry cannot be read.
var (
	ErrDamaged   = errors.New("the entry is damaged, or not Corral's")
	ErrOtherType = errors.New("the entry is of another Version, key or value type, codec or format")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A RedisTime is a time by Redis's clock, in Unix microseconds. Only differences
// between Clocks mean anything to an instance.
type RedisTime int64

// Add returns c+d.
func (c RedisTime) Add(d time.Duration) RedisTime { return c + RedisTime(d.Microseconds()) }

// Sub returns c-d, within about a century either way.
func (c RedisTime) Sub(d RedisTime) time.Duration {
	const limit = math.MaxInt64 / 3 / 1000
	return time.Duration(max(-limit, min(c-d, limit))) * time.Microsecond
}

// A Header describes an entry.
type Header struct {
	Flags
	Fingerprint uint64
	Absent      bool
	At          invalidation.Position // the load began after this
	Loaded      RedisTime             // and after this
	Expires     RedisTime             // past this the entry is stale
	LoadTime    time.Duration
	Tags        []keyid.ID
}

// NewEntryBuffer returns room for a header with that many tags. The caller appends the
// value's bytes and calls Seal, which leaves the notes as they are given here.
func NewEntryBuffer(tags int, notes Flags, valueSize int) []byte {
	const maxNotes = 2
	draft := notes.append(make([]byte, atNotes, atNotes+maxNotes+8*tags+valueSize))
	draft[atNotesSize] = byte(len(draft) - atNotes)
	return draft[:len(draft)+8*tags]
}

// Seal makes a draft an entry of format 2, with h and the checksum for key.
func (h *Header) Seal(draft []byte, key keyid.ID) {
	be := binary.BigEndian
	draft[atVersion] = 2
	if h.Absent {
		draft[atFlags] = flagAbsent
	}
	be.PutUint64(draft[atFingerprint:], h.Fingerprint)
	be.PutUint64(draft[atEpoch:], uint64(h.At.Epoch))
	be.PutUint64(draft[atSeq:], uint64(h.At.Seq))
	be.PutUint64(draft[atLoaded:], uint64(h.Loaded))
	be.PutUint64(draft[atExpires:], uint64(h.Expires))
	be.PutUint32(draft[atLoadTime:], uint32(min(h.LoadTime.Microseconds(), math.MaxUint32)))
	be.PutUint16(draft[atTagCount:], uint16(len(h.Tags)))
	be.PutUint32(draft[atLength:], uint32(len(draft)))
	for i, tag := range h.Tags {
		be.PutUint64(draft[atNotes+int(draft[atNotesSize])+8*i:], uint64(tag))
	}
	be.PutUint32(draft[atChecksum:], checksum(draft, key))
}

func checksum(entry []byte, key keyid.ID) uint32 {
	return crc32.Update(uint32(key), castagnoli, entry[atFlags:])
}

// Open returns the header and the value's bytes of the first entry in key's string that has
// the cache's own fingerprint.
func Open(stored []byte, key keyid.ID, own Fingerprints) (h Header, value []byte, err error) {
	for {
		entry, atTags, err := first(stored, key)
		if err != nil {
			return h, nil, err
		}
		if knownFormat(entry, atTags) && own.match(entry) {
			return parse(entry, atTags)
		}
		if stored = stored[len(entry):]; len(stored) == 0 {
			return h, nil, ErrOtherType
		}
	}
}

// first returns the first entry in a string, if it is whole, and where its tags start.
func first(stored []byte, key keyid.ID) (entry []byte, atTags int, _ error) {
	entry, atTags = stored, sizeOfStart
	if len(stored) >= atNotes && stored[atVersion] == 2 {
		length := binary.BigEndian.Uint32(stored[atLength:])
		if uint64(length) > uint64(len(stored)) {
			return nil, 0, ErrDamaged
		}
		entry = stored[:length]
		atTags = atNotes + int(stored[atNotesSize])
	}
	if len(entry) < atTags || binary.BigEndian.Uint32(entry[atChecksum:]) != checksum(entry, key) {
		return nil, 0, ErrDamaged
	}
	return entry, atTags, nil
}

func knownFormat(entry []byte, atTags int) bool {
	return (entry[atVersion] == 1 || atTags > sizeOfStart) && entry[atFlags] <= flagAbsent
}

func (own Fingerprints) match(entry []byte) bool {
	if entry[atVersion] == 1 {
		return binary.BigEndian.Uint64(entry[atFingerprint:]) == own.Format1
	}
	return binary.BigEndian.Uint64(entry[atFingerprint:]) == own.Format2
}

func parse(start []byte, atTags int) (h Header, value []byte, err error) {
	be, rest := binary.BigEndian, start[atTags:]
	tags := int(be.Uint16(start[atTagCount:]))
	if len(rest) < 8*tags {
		return h, nil, ErrDamaged
	}
	h = Header{
		Fingerprint: be.Uint64(start[atFingerprint:]),
		Absent:      start[atFlags] == flagAbsent,
		At:          invalidation.Position{Epoch: int64(be.Uint64(start[atEpoch:])), Seq: int64(be.Uint64(start[atSeq:]))},
		Loaded:      RedisTime(be.Uint64(start[atLoaded:])),
		Expires:     RedisTime(be.Uint64(start[atExpires:])),
		LoadTime:    time.Duration(be.Uint32(start[atLoadTime:])) * time.Microsecond,
	}
	if atTags > atNotes {
		h.Flags = parseNotes(start[atNotes:atTags])
	}
	if tags > 0 {
		h.Tags = make([]keyid.ID, tags)
		for i := range h.Tags {
			h.Tags[i] = keyid.ID(be.Uint64(rest[8*i:]))
		}
	}
	return h, rest[8*tags:], nil
}

// Epoch returns the epoch that the first entry in a string claims, unchecked, or 0.
func Epoch(entry []byte) int64 {
	if len(entry) < sizeOfStart {
		return 0
	}
	return int64(binary.BigEndian.Uint64(entry[atEpoch:]))
}

// A Revision is the start of an entry, which holds its checksum: enough to tell
// it from the entry that replaces it. The zero Signature matches nothing.
type Revision struct {
	start [7]byte
	size  uint8 // one more than the bytes in start
}

// RevisionOf returns entry's Signature.
func RevisionOf(entry []byte) (s Revision) {
	s.size = uint8(copy(s.start[:], entry)) + 1
	return s
}

func (s Revision) String() string {
	if s.size == 0 {
		return ""
	}
	return "=" + string(s.start[:s.size-1])
}
