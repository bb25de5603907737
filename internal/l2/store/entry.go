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

// An entry is a header, its tags' IDs, its inputs if it is derived (inputs.go), and the codec's
// bytes. These constants are the offsets of the header's fields, with their sizes in bytes.
// Integers are big-endian. entry.lua repeats some.
//
// This release writes format 2, and also reads format 1. An entry of format 1 has only the common
// fields, and runs to the end of its Redis string. Format 2 adds its own length, so that one string
// can hold the entries of several versions of the program, and Flags, which a reader may skip.
//
// The previous release skips an entry whose kind has kindDerived, as it skips another version's. So
// it never serves a value whose inputs it cannot check, and still finds its own entry in the
// string.
//
// The common fields must stay where they are. A release that knows only format 1 verifies the
// checksum of any entry, and reads its epoch and its Revision.
const (
	atFormat      = 0  // 1 byte.
	atChecksum    = 1  // 4 bytes: the CRC-32C of the rest of the entry, seeded with the key's ID.
	atKind        = 5  // 1 byte: the bits kindAbsent and kindDerived.
	atFingerprint = 6  // 8 bytes.
	atEpoch       = 14 // 8 bytes.
	atSeq         = 22 // 8 bytes.
	atLoaded      = 30 // 8 bytes.
	atExpires     = 38 // 8 bytes.
	atLoadTime    = 46 // 4 bytes, in microseconds.
	atTagCount    = 50 // 2 bytes.
	commonSize    = 52

	atLength    = 52 // 4 bytes: the length of the whole entry.
	atFlagsSize = 56 // 1 byte.
	atFlags     = 57
	atRecheck   = 59 // 8 bytes, which count as flags. Only an entry that has a Recheck has them.
	recheckEnd  = 67

	kindAbsent  = 0x01
	kindDerived = 0x80
	idSize      = 8
)

// Flags are the optional facts in an entry of format 2. Each is stored as a byte that is 1 if it is
// true, in the order of these fields. Trailing zeros are left out.
type Flags struct {
	// OwnTTL means that the TTL was given for this entry alone, and not by the cache's options.
	OwnTTL bool
	// Checked means that the writer verified that the value survives a codec round trip, including
	// unexported fields and the types in interfaces. It is set only for types that might not.
	Checked bool
}

func (f Flags) append(dst []byte) []byte {
	switch {
	case f.Checked && f.OwnTTL:
		return append(dst, 1, 1)
	case f.Checked:
		return append(dst, 0, 1)
	case f.OwnTTL:
		return append(dst, 1)
	}
	return dst
}

func parseFlags(flags []byte) Flags {
	return Flags{OwnTTL: len(flags) > 0 && flags[0] == 1, Checked: len(flags) > 1 && flags[1] == 1}
}

// Fingerprints identify a cache's types, codec and Version. Each entry format has its own.
type Fingerprints struct{ Format1, Format2 uint64 }

// MaxTags is the largest number of tags on one entry.
const MaxTags = 1024

// These errors say why an entry cannot be read.
var (
	ErrDamaged   = errors.New("the entry is damaged, or not Corral's")
	ErrOtherType = errors.New("the entry is of another Version, key or value type, codec or format")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A RedisTime is a time by Redis's clock, in Unix microseconds. An instance never compares it with
// its own clock, and uses only the differences between RedisTimes.
type RedisTime int64

// Add returns t+d.
func (t RedisTime) Add(d time.Duration) RedisTime { return t + RedisTime(d.Microseconds()) }

// Sub returns t-u, limited to about a century either way so that it cannot overflow.
func (t RedisTime) Sub(u RedisTime) time.Duration {
	const limit = math.MaxInt64 / 3 / 1000
	return time.Duration(max(-limit, min(t-u, limit))) * time.Microsecond
}

// A Header describes an entry.
type Header struct {
	Flags
	Fingerprint uint64
	Absent      bool                  // Absent means that the loader found no value.
	At          invalidation.Position // The load began after this position in the log.
	Loaded      RedisTime             // The load began after this time.
	Expires     RedisTime             // The entry is stale after this time.
	LoadTime    time.Duration         // LoadTime is how long the load took.
	Tags        []keyid.ID
	// Recheck, unless it is 0, says that the value may be from before a write. It is when the
	// source will surely show that write, and is never before Expires.
	Recheck RedisTime
	Inputs  []InputSet // Only a derived entry has inputs.
}

// NewEntryBuffer returns a buffer with the flags, and with space for the rest of a header and for
// that many tags. The caller appends the value's bytes, and then calls Seal.
func NewEntryBuffer(tags int, flags Flags, valueSize int) []byte {
	const maxFlags = 2
	buf := flags.append(make([]byte, atFlags, atFlags+maxFlags+idSize*tags+valueSize))
	buf[atFlagsSize] = byte(len(buf) - atFlags)
	return buf[:len(buf)+idSize*tags]
}

// Seal completes an entry of format 2 in a buffer from NewEntryBuffer. It writes h, except for its
// Flags, and the checksum for key. It returns the entry, which is buf unless h needs more room.
func (h *Header) Seal(buf []byte, key keyid.ID) []byte {
	be := binary.BigEndian
	if h.Recheck != 0 || len(h.Inputs) > 0 {
		buf = h.extend(buf)
	}
	buf[atFormat] = 2
	if h.Absent {
		buf[atKind] |= kindAbsent
	}
	be.PutUint64(buf[atFingerprint:], h.Fingerprint)
	be.PutUint64(buf[atEpoch:], uint64(h.At.Epoch))
	be.PutUint64(buf[atSeq:], uint64(h.At.Seq))
	be.PutUint64(buf[atLoaded:], uint64(h.Loaded))
	be.PutUint64(buf[atExpires:], uint64(h.Expires))
	be.PutUint32(buf[atLoadTime:], uint32(min(h.LoadTime.Microseconds(), math.MaxUint32)))
	be.PutUint16(buf[atTagCount:], uint16(len(h.Tags)))
	be.PutUint32(buf[atLength:], uint32(len(buf)))
	atTags := atFlags + int(buf[atFlagsSize])
	for i, tag := range h.Tags {
		be.PutUint64(buf[atTags+idSize*i:], uint64(tag))
	}
	be.PutUint32(buf[atChecksum:], checksum(buf, key))
	return buf
}

// extend returns a copy of buf that has h's Recheck and Inputs, which are not known until the value
// has been encoded.
func (h *Header) extend(buf []byte) []byte {
	atTags := atFlags + int(buf[atFlagsSize])
	atValue := atTags + idSize*len(h.Tags)
	entry := append(make([]byte, 0, recheckEnd+len(buf)), buf[:atTags]...)
	if h.Recheck != 0 {
		entry = binary.BigEndian.AppendUint64(entry[:atRecheck], uint64(h.Recheck))
		entry[atFlagsSize] = recheckEnd - atFlags
	}
	entry = append(entry, buf[atTags:atValue]...)
	if len(h.Inputs) > 0 {
		entry[atKind] = kindDerived
		entry = appendInputs(entry, h.Inputs)
	}
	return append(entry, buf[atValue:]...)
}

func checksum(entry []byte, key keyid.ID) uint32 {
	return crc32.Update(uint32(key), castagnoli, entry[atKind:])
}

// Open finds the first entry with the cache's own fingerprint in the string that is stored at key.
// It returns the entry's header and the codec's bytes.
func Open(stored []byte, key keyid.ID, own Fingerprints) (h Header, value []byte, err error) {
	for {
		entry, atTags, err := firstEntry(stored, key)
		if err != nil {
			return h, nil, err
		}
		if knownFormat(entry, atTags) && own.match(entry) {
			return parseEntry(entry, atTags)
		}
		stored = stored[len(entry):]
		if len(stored) == 0 {
			return h, nil, ErrOtherType
		}
	}
}

// firstEntry returns the first entry in a string, if its checksum is right, and its tags' offset.
func firstEntry(stored []byte, key keyid.ID) (entry []byte, atTags int, _ error) {
	entry, atTags = stored, commonSize
	if len(stored) >= atFlags && stored[atFormat] == 2 {
		length := binary.BigEndian.Uint32(stored[atLength:])
		if uint64(length) > uint64(len(stored)) {
			return nil, 0, ErrDamaged
		}
		entry = stored[:length]
		atTags = atFlags + int(stored[atFlagsSize])
	}
	if len(entry) < atTags || binary.BigEndian.Uint32(entry[atChecksum:]) != checksum(entry, key) {
		return nil, 0, ErrDamaged
	}
	return entry, atTags, nil
}

// knownFormat reports whether this release can parse a result of firstEntry.
func knownFormat(entry []byte, atTags int) bool {
	if isFormat2 := atTags > commonSize; isFormat2 {
		return entry[atKind]&^kindDerived <= kindAbsent
	}
	return entry[atFormat] == 1 && entry[atKind] <= kindAbsent
}

func (own Fingerprints) match(entry []byte) bool {
	if entry[atFormat] == 1 {
		return binary.BigEndian.Uint64(entry[atFingerprint:]) == own.Format1
	}
	return binary.BigEndian.Uint64(entry[atFingerprint:]) == own.Format2
}

func parseEntry(entry []byte, atTags int) (h Header, value []byte, err error) {
	be := binary.BigEndian
	rest := entry[atTags:]
	tags := int(be.Uint16(entry[atTagCount:]))
	if len(rest) < idSize*tags {
		return h, nil, ErrDamaged
	}
	h = Header{
		Fingerprint: be.Uint64(entry[atFingerprint:]),
		Absent:      entry[atKind]&kindAbsent != 0,
		At:          invalidation.Position{Epoch: int64(be.Uint64(entry[atEpoch:])), Seq: int64(be.Uint64(entry[atSeq:]))},
		Loaded:      RedisTime(be.Uint64(entry[atLoaded:])),
		Expires:     RedisTime(be.Uint64(entry[atExpires:])),
		LoadTime:    time.Duration(be.Uint32(entry[atLoadTime:])) * time.Microsecond,
	}
	if atTags > atFlags {
		h.Flags = parseFlags(entry[atFlags:atTags])
	}
	if atTags >= recheckEnd {
		h.Recheck = RedisTime(be.Uint64(entry[atRecheck:]))
	}
	h.Tags = parseIDs(rest[:idSize*tags])
	value = rest[idSize*tags:]
	if entry[atKind]&kindDerived != 0 {
		h.Inputs, value, err = parseInputs(value)
	}
	return h, value, err
}

func parseIDs(data []byte) []keyid.ID {
	if len(data) == 0 {
		return nil
	}
	ids := make([]keyid.ID, len(data)/idSize)
	for i := range ids {
		ids[i] = keyid.ID(binary.BigEndian.Uint64(data[idSize*i:]))
	}
	return ids
}

// MayBeDerived reports whether a string may hold a derived entry. It is much cheaper than Open.
func MayBeDerived(stored []byte) bool {
	if len(stored) < atFlags || stored[atFormat] != 2 {
		return false
	}
	hasOtherVersions := int(binary.BigEndian.Uint32(stored[atLength:])) != len(stored)
	return hasOtherVersions || stored[atKind]&kindDerived != 0
}

// Epoch returns the epoch of the first entry in a string, or 0. It does not verify the checksum.
func Epoch(entry []byte) int64 {
	if len(entry) < commonSize {
		return 0
	}
	return int64(binary.BigEndian.Uint64(entry[atEpoch:]))
}

// A Revision is the first bytes of a stored entry. They include its checksum, so they tell it from
// the entry that replaces it. The zero Revision matches nothing.
type Revision struct {
	start [7]byte
	size  uint8 // size is the number of bytes in start plus one, or 0 in the zero Revision.
}

// RevisionOf returns entry's Revision.
func RevisionOf(entry []byte) (r Revision) {
	r.size = uint8(copy(r.start[:], entry)) + 1
	return r
}

// String returns r as fetch.lua takes it.
func (r Revision) String() string {
	if r.size == 0 {
		return ""
	}
	return "=" + string(r.start[:r.size-1])
}
