package store

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"time"

	"github.com/corral/corral/internal/hint"
	"github.com/corral/corral/internal/ledger"
)

// The layout of an entry. Integers are big-endian. Tag IDs follow, and then the
// codec's bytes.
const (
	atVersion     = 0  // 1 byte
	atChecksum    = 1  // 4: CRC-32C of all that follows, seeded with the key's ID
	atFlags       = 5  // 1
	atFingerprint = 6  // 8
	atEpoch       = 14 // 8
	atSeq         = 22 // 8
	atLoaded      = 30 // 8
	atExpires     = 38 // 8
	atLoadTime    = 46 // 4, in microseconds
	atTagCount    = 50 // 2
	atTags        = 52

	formatVersion = 1
	flagAbsent    = 1
)

// MaxTags is the most tags of one entry.
const MaxTags = 1024

// Why an entry cannot be read.
var (
	ErrDamaged   = errors.New("the entry is damaged, or not Corral's")
	ErrOtherType = errors.New("the entry is of another Version, value type, codec or format")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Clock is a time by Redis's clock, in Unix microseconds. Only differences
// between Clocks mean anything to an instance.
type Clock int64

// Add returns c+d.
func (c Clock) Add(d time.Duration) Clock { return c + Clock(d.Microseconds()) }

// Sub returns c-d, within about a century either way.
func (c Clock) Sub(d Clock) time.Duration {
	const limit = math.MaxInt64 / 3 / 1000
	return time.Duration(max(-limit, min(c-d, limit))) * time.Microsecond
}

// A Header describes an entry.
type Header struct {
	Fingerprint uint64
	Absent      bool
	At          ledger.Position // the load began after this
	Loaded      Clock           // and after this
	Expires     Clock           // past this the entry is stale
	LoadTime    time.Duration
	Tags        []hint.ID
}

// Draft returns room for a header with that many tags. The caller appends the
// value's bytes and calls Seal.
func Draft(tags, valueSize int) []byte {
	return make([]byte, atTags+8*tags, atTags+8*tags+valueSize)
}

// Seal writes h, and the checksum for key, into a draft.
func (h *Header) Seal(draft []byte, key hint.ID) {
	be := binary.BigEndian
	draft[atVersion] = formatVersion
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
	for i, tag := range h.Tags {
		be.PutUint64(draft[atTags+8*i:], uint64(tag))
	}
	be.PutUint32(draft[atChecksum:], checksum(draft, key))
}

func checksum(entry []byte, key hint.ID) uint32 {
	return crc32.Update(uint32(key), castagnoli, entry[atFlags:])
}

// Open checks the entry of key, and returns its header and its value's bytes.
func Open(entry []byte, key hint.ID, fingerprint uint64) (h Header, value []byte, err error) {
	be := binary.BigEndian
	if len(entry) < atTags || be.Uint32(entry[atChecksum:]) != checksum(entry, key) {
		return h, nil, ErrDamaged
	}
	if entry[atVersion] != formatVersion || entry[atFlags] > flagAbsent || be.Uint64(entry[atFingerprint:]) != fingerprint {
		return h, nil, ErrOtherType
	}
	tags := int(be.Uint16(entry[atTagCount:]))
	if len(entry) < atTags+8*tags {
		return h, nil, ErrDamaged
	}
	h = Header{
		Fingerprint: fingerprint,
		Absent:      entry[atFlags] == flagAbsent,
		At:          ledger.Position{Epoch: int64(be.Uint64(entry[atEpoch:])), Seq: int64(be.Uint64(entry[atSeq:]))},
		Loaded:      Clock(be.Uint64(entry[atLoaded:])),
		Expires:     Clock(be.Uint64(entry[atExpires:])),
		LoadTime:    time.Duration(be.Uint32(entry[atLoadTime:])) * time.Microsecond,
	}
	if tags > 0 {
		h.Tags = make([]hint.ID, tags)
		for i := range h.Tags {
			h.Tags[i] = hint.ID(be.Uint64(entry[atTags+8*i:]))
		}
	}
	return h, entry[atTags+8*tags:], nil
}

// Epoch returns the epoch that an entry claims, unchecked, or 0.
func Epoch(entry []byte) int64 {
	if len(entry) < atTags {
		return 0
	}
	return int64(binary.BigEndian.Uint64(entry[atEpoch:]))
}

// A Print is the start of an entry, which holds its checksum: enough to tell
// it from the entry that replaces it. The zero Print matches nothing.
type Print struct {
	start [7]byte
	size  uint8 // one more than the bytes in start
}

// PrintOf returns entry's Print.
func PrintOf(entry []byte) (p Print) {
	p.size = uint8(copy(p.start[:], entry)) + 1
	return p
}

func (p Print) String() string {
	if p.size == 0 {
		return ""
	}
	return "=" + string(p.start[:p.size-1])
}
