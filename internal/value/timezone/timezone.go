// Package timezone encodes a time together with its zone, for the Msgpack codec. This file has the
// format, and table.go lets decoded times share their *time.Location.
//
// The format is stored in Redis. Its parts are, in order:
//
//   - the kind of zone, in one byte;
//   - unless the kind is UTC, the offset in seconds as a varint, and the zone's abbreviation as a
//     uvarint length and the text;
//   - for a named zone, its name;
//   - the Unix seconds in 8 bytes and the nanoseconds in 4, both big-endian.
package timezone

import (
	"encoding/binary"
	"errors"
	"time"
)

type kind byte

const (
	utc   kind = iota
	local      // The zone is the writer's time.Local.
	fixed      // The zone comes from time.FixedZone.
	named      // The zone comes from time.LoadLocation.
)

const (
	secondsSize = 8
	instantSize = secondsSize + 4
)

var errMalformed = errors.New("the data has a malformed time")

// kindOf returns the kind of t's zone, given the zone's abbreviation at t.
func kindOf(t time.Time, abbreviation string) kind {
	switch loc := t.Location(); {
	case loc == time.UTC:
		return utc
	case loc == time.Local:
		return local
	case loc.String() != abbreviation:
		return named
	}
	// A name such as CET is also an abbreviation, but only a named zone has transitions.
	if start, end := t.ZoneBounds(); !start.IsZero() || !end.IsZero() {
		return named
	}
	return fixed
}

// Append appends t, without its monotonic reading, to dst.
func Append(dst []byte, t time.Time) []byte {
	abbreviation, offset := t.Zone()
	k := kindOf(t, abbreviation)
	dst = append(dst, byte(k))
	if k != utc {
		dst = binary.AppendVarint(dst, int64(offset))
		dst = binary.AppendUvarint(dst, uint64(len(abbreviation)))
		dst = append(dst, abbreviation...)
	}
	if k == named {
		dst = append(dst, t.Location().String()...)
	}
	dst = binary.BigEndian.AppendUint64(dst, uint64(t.Unix()))
	return binary.BigEndian.AppendUint32(dst, uint32(t.Nanosecond()))
}

// Parse reads what Append wrote. The result is in the writer's zone if that zone gives the same
// offset and abbreviation on this machine. Otherwise it is in a fixed zone with those two.
func Parse(data []byte) (time.Time, error) {
	if len(data) <= instantSize || kind(data[0]) > named {
		return time.Time{}, errMalformed
	}
	k := kind(data[0])
	zone := data[1 : len(data)-instantSize]
	instant := data[len(data)-instantSize:]
	t := time.Unix(int64(binary.BigEndian.Uint64(instant)), int64(binary.BigEndian.Uint32(instant[secondsSize:])))
	if k == utc {
		return t.UTC(), nil
	}

	offset, offsetSize := binary.Varint(zone)
	zone = zone[max(offsetSize, 0):]
	length, lengthSize := binary.Uvarint(zone)
	zone = zone[max(lengthSize, 0):]
	if offsetSize <= 0 || lengthSize <= 0 || length > uint64(len(zone)) {
		return time.Time{}, errMalformed
	}
	abbreviation, name := zone[:length], zone[length:]

	if k == named {
		t = t.In(find(named, name, 0))
	}
	abbreviationHere, offsetHere := t.Zone()
	if k != fixed && int64(offsetHere) == offset && abbreviationHere == string(abbreviation) {
		return t, nil
	}
	return t.In(find(fixed, abbreviation, int(offset))), nil
}
