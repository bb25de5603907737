// Package timezone turns a time and its zone into bytes and back.
//
// The bytes are a kind, then unless that is UTC the offset in seconds (a varint), the
// zone's abbreviation (a uvarint length and the text) and for a named zone its name, and
// last the Unix seconds and the nanoseconds (8 and 4 bytes, big-endian).
package timezone

import (
	"encoding/binary"
	"errors"
	"time"
)

type kind byte

const (
	utc   kind = iota
	local      // the writer's time.Local
	fixed      // as time.FixedZone makes
	named      // as time.LoadLocation makes
)

const instantSize = 12

var errMalformed = errors.New("the data has a malformed time")

// kindOf returns the kind of t's zone, whose abbreviation at t is given.
func kindOf(t time.Time, abbreviation string) kind {
	switch loc := t.Location(); {
	case loc == time.UTC:
		return utc
	case loc == time.Local:
		return local
	case loc.String() != abbreviation:
		return named
	}
	if start, end := t.ZoneBounds(); !start.IsZero() || !end.IsZero() { // as CET, which is also a zone's name
		return named
	}
	return fixed
}

// Append appends t, less its monotonic reading, to dst.
func Append(dst []byte, t time.Time) []byte {
	abbreviation, offset := t.Zone()
	k := kindOf(t, abbreviation)
	dst = append(dst, byte(k))
	if k != utc {
		dst = binary.AppendUvarint(binary.AppendVarint(dst, int64(offset)), uint64(len(abbreviation)))
		dst = append(dst, abbreviation...)
	}
	if k == named {
		dst = append(dst, t.Location().String()...)
	}
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(dst, uint64(t.Unix())), uint32(t.Nanosecond()))
}

// Parse reads what Append wrote. The time is in the same zone if that gives it the same
// offset and abbreviation here, and else in a fixed zone with those.
func Parse(data []byte) (time.Time, error) {
	if len(data) <= instantSize || kind(data[0]) > named {
		return time.Time{}, errMalformed
	}
	k, data, instant := kind(data[0]), data[1:len(data)-instantSize], data[len(data)-instantSize:]
	t := time.Unix(int64(binary.BigEndian.Uint64(instant)), int64(binary.BigEndian.Uint32(instant[8:])))
	if k == utc {
		return t.UTC(), nil
	}
	offset, n := binary.Varint(data)
	length, m := binary.Uvarint(data[max(n, 0):])
	if n <= 0 || m <= 0 || length > uint64(len(data)-n-m) {
		return time.Time{}, errMalformed
	}
	abbreviation := data[n+m:][:length]
	name := data[n+m:][length:]
	if k == named {
		t = t.In(find(borrowed(named, name, 0)))
	}
	if here, offsetHere := t.Zone(); k != fixed && int64(offsetHere) == offset && here == string(abbreviation) {
		return t, nil
	}
	return t.In(find(borrowed(fixed, abbreviation, int(offset)))), nil
}
