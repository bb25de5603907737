package msgpack

import (
	"errors"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

var (
	errTruncated = errors.New("codec: the data ends before its value does")
	errTrailing  = errors.New("codec: the data goes on after its value")
	errExtension = errors.New("codec: the data has an extension that is empty, or in place of a map")
)

// A form says how the rest of a MessagePack value follows its first byte.
type form struct {
	width    uint8 // bytes of its length
	fixed    uint8 // bytes that follow in any case
	children uint8 // values per unit of length; with none, the length counts bytes
}

// forms are those of first bytes 0xc0 to 0xdf.
var forms = [32]form{
	0x04: {width: 1}, 0x05: {width: 2}, 0x06: {width: 4}, // bin
	0x07: {width: 1, fixed: 1}, 0x08: {width: 2, fixed: 1}, 0x09: {width: 4, fixed: 1}, // ext
	0x0a: {fixed: 4}, 0x0b: {fixed: 8}, // float
	0x0c: {fixed: 1}, 0x0d: {fixed: 2}, 0x0e: {fixed: 4}, 0x0f: {fixed: 8}, // uint
	0x10: {fixed: 1}, 0x11: {fixed: 2}, 0x12: {fixed: 4}, 0x13: {fixed: 8}, // int
	0x14: {fixed: 2}, 0x15: {fixed: 3}, 0x16: {fixed: 5}, 0x17: {fixed: 9}, 0x18: {fixed: 17}, // fixext
	0x19: {width: 1}, 0x1a: {width: 2}, 0x1b: {width: 4}, // str
	0x1c: {width: 2, children: 1}, 0x1d: {width: 4, children: 1}, // array
	0x1e: {width: 2, children: 2}, 0x1f: {width: 4, children: 2}, // map
}

// scan checks that data is exactly one MessagePack value, within the limits: the
// decoder allocates whatever a length claims and recurses without bound. It appends
// the fences of a [source] to fences.
func (l Limits) scan(data []byte, fences []int) ([]int, error) {
	if err := l.CheckSize(len(data)); err != nil {
		return nil, err
	}
	outer := make([]uint64, 0, 16) // values still to come in each enclosing container
	at, end := uint64(0), uint64(len(data))
	for left := uint64(1); left > 0; {
		if at >= end {
			return nil, errTruncated
		}
		var children uint64
		first := data[at]
		at++
		switch {
		case first < 0x80 || first >= 0xe0: // a small integer
		case first < 0x90: // a short map
			children = 2 * uint64(first&0x0f)
		case first < 0xa0: // a short array
			children = uint64(first & 0x0f)
		case first < 0xc0: // a short string
			at += uint64(first & 0x1f)
		default:
			var body, size uint64
			body, size, children = forms[first-0xc0].read(data, at)
			if at = body + size; at <= end && msgpcode.IsExt(first) {
				if size == 1 { // its type alone, so no fence could tell it from the next value
					return nil, errExtension
				}
				if start := data[body+1]; isMap(start) || start == msgpcode.Nil {
					fences = append(fences, int(body+1))
				}
			}
		}
		left--
		if children > 0 {
			if len(outer) == l.MaxDepth {
				return nil, l.TooDeep()
			}
			outer, left = append(outer, left), children
		}
		for left == 0 && len(outer) > 0 {
			outer, left = outer[:len(outer)-1], outer[len(outer)-1]
		}
	}
	switch {
	case at > end:
		return nil, errTruncated
	case at < end:
		return nil, errTrailing
	}
	return fences, nil
}

// read reads the length at data[at:]. It returns where that ends, which is past
// the end of truncated data, and how many bytes or values follow.
func (f form) read(data []byte, at uint64) (body, size, children uint64) {
	var length uint64
	for body = at + uint64(f.width); at < min(body, uint64(len(data))); at++ {
		length = length<<8 | uint64(data[at])
	}
	if f.children > 0 {
		return body, 0, length * uint64(f.children)
	}
	return body, length + uint64(f.fixed), 0
}
