package store

// This file has the format of a derived entry's inputs. They are one byte for the number of
// InputSets, and then for each:
//
//	the cache's name    a text
//	At and Loaded       3 times 8 bytes
//	Keys, then Tags     each a count of 2 bytes, and 8 bytes for each ID
//	Texts               a count of 2 bytes, and a text for each
//
// A text is one byte for its length, and then its bytes. Integers are big-endian.

import (
	"encoding/binary"
	"math"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
)

// These are the limits of the format.
const (
	MaxInputSets     = math.MaxUint8
	MaxInputTextSize = math.MaxUint8
)

// An InputSet lists what the loader of a derived entry has read from one cache.
type InputSet struct {
	Cache string
	// At is a position in that cache's log. The entry reflects every write up to it.
	At invalidation.Position
	// Loaded is a time before the loads of all the values that were read.
	Loaded RedisTime
	// Keys were read, and Tags were on their entries. If Keys is empty, there were too many to
	// list, and the entry depends on the whole cache.
	Keys, Tags []keyid.ID
	// Texts is for an operator. It is empty, or has the text of each of Keys, or "" in its place.
	Texts []string
}

// KeyText returns the text of Keys[i], if that has been kept.
func (s *InputSet) KeyText(i int) (text string, ok bool) {
	if len(s.Texts) == 0 || keyid.Of(s.Texts[i]) != s.Keys[i] {
		return "", false
	}
	return s.Texts[i], true
}

func appendInputs(dst []byte, sets []InputSet) []byte {
	be := binary.BigEndian
	dst = append(dst, byte(len(sets)))
	for _, set := range sets {
		dst = appendText(dst, set.Cache)
		dst = be.AppendUint64(dst, uint64(set.At.Epoch))
		dst = be.AppendUint64(dst, uint64(set.At.Seq))
		dst = be.AppendUint64(dst, uint64(set.Loaded))
		dst = appendIDs(dst, set.Keys)
		dst = appendIDs(dst, set.Tags)
		dst = be.AppendUint16(dst, uint16(len(set.Texts)))
		for _, text := range set.Texts {
			dst = appendText(dst, text)
		}
	}
	return dst
}

func appendText(dst []byte, text string) []byte { return append(append(dst, byte(len(text))), text...) }

func appendIDs(dst []byte, ids []keyid.ID) []byte {
	dst = binary.BigEndian.AppendUint16(dst, uint16(len(ids)))
	for _, id := range ids {
		dst = binary.BigEndian.AppendUint64(dst, uint64(id))
	}
	return dst
}

// parseInputs returns the InputSets at the start of data, and the bytes after them.
func parseInputs(data []byte) (sets []InputSet, rest []byte, _ error) {
	r := inputReader{rest: data}
	sets = make([]InputSet, r.integer(1))
	for i := range sets {
		set := &sets[i]
		set.Cache = r.text()
		set.At.Epoch = r.integer(8)
		set.At.Seq = r.integer(8)
		set.Loaded = RedisTime(r.integer(8))
		set.Keys = r.ids()
		set.Tags = r.ids()
		for range r.integer(2) {
			set.Texts = append(set.Texts, r.text())
		}
		if r.damaged || len(set.Texts) != 0 && len(set.Texts) != len(set.Keys) {
			return nil, nil, ErrDamaged
		}
	}
	if len(sets) == 0 {
		return nil, nil, ErrDamaged
	}
	return sets, r.rest, nil
}

// An inputReader takes fields from the front of some bytes. Past their end, it returns zero values.
type inputReader struct {
	rest    []byte
	damaged bool
}

func (r *inputReader) take(size int64) []byte {
	if size > int64(len(r.rest)) {
		r.damaged = true
		return nil
	}
	field := r.rest[:size]
	r.rest = r.rest[size:]
	return field
}

func (r *inputReader) integer(size int64) (n int64) {
	for _, b := range r.take(size) {
		n = n<<8 | int64(b)
	}
	return n
}

func (r *inputReader) text() string { return string(r.take(r.integer(1))) }

func (r *inputReader) ids() []keyid.ID { return parseIDs(r.take(idSize * r.integer(2))) }
