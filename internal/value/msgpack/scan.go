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

// A header describes what follows the first byte of a MessagePack value.
type header struct {
	lengthBytes uint8 // lengthBytes is the size of the length field.
	fixedBytes  uint8 // fixedBytes follow whatever the length is.
	children    uint8 // children is the number of values per unit of length. If 0, the length counts bytes.
}

// headers is indexed by the first byte, from 0xc0 to 0xdf. fixedBytes includes an extension's ID.
var headers = [256]header{
	0xc4: {lengthBytes: 1}, 0xc5: {lengthBytes: 2}, 0xc6: {lengthBytes: 4}, // bin
	0xc7: {lengthBytes: 1, fixedBytes: 1}, 0xc8: {lengthBytes: 2, fixedBytes: 1}, 0xc9: {lengthBytes: 4, fixedBytes: 1}, // ext
	0xca: {fixedBytes: 4}, 0xcb: {fixedBytes: 8}, // float
	0xcc: {fixedBytes: 1}, 0xcd: {fixedBytes: 2}, 0xce: {fixedBytes: 4}, 0xcf: {fixedBytes: 8}, // uint
	0xd0: {fixedBytes: 1}, 0xd1: {fixedBytes: 2}, 0xd2: {fixedBytes: 4}, 0xd3: {fixedBytes: 8}, // int
	0xd4: {fixedBytes: 2}, 0xd5: {fixedBytes: 3}, 0xd6: {fixedBytes: 5}, 0xd7: {fixedBytes: 9}, 0xd8: {fixedBytes: 17}, // fixext
	0xd9: {lengthBytes: 1}, 0xda: {lengthBytes: 2}, 0xdb: {lengthBytes: 4}, // str
	0xdc: {lengthBytes: 2, children: 1}, 0xdd: {lengthBytes: 4, children: 1}, // array
	0xde: {lengthBytes: 2, children: 2}, 0xdf: {lengthBytes: 4, children: 2}, // map
}

// parse reads the length field at data[pos:]. It returns where the value's body starts, which is
// past the end if data is truncated, and how many bytes or child values the body has.
func (h header) parse(data []byte, pos uint64) (body, size, children uint64) {
	body = pos + uint64(h.lengthBytes)
	var length uint64
	for ; pos < min(body, uint64(len(data))); pos++ {
		length = length<<8 | uint64(data[pos])
	}
	if h.children > 0 {
		return body, 0, length * uint64(h.children)
	}
	return body, length + uint64(h.fixedBytes), 0
}

// Check returns an error unless data is exactly one MessagePack value within the limits. Only then
// is it safe to decode: the library allocates whatever a length claims, and recurses without bound.
func (l Limits) Check(data []byte) error {
	_, err := l.scan(data, nil)
	return err
}

// scan is Check, and also appends to fences the positions that [input] needs.
func (l Limits) scan(data []byte, fences []int) ([]int, error) {
	if err := l.CheckSize(len(data)); err != nil {
		return nil, err
	}

	// left counts the values still to come in the current container, and outer has the counts of
	// the enclosing ones.
	outer := make([]uint64, 0, 16)
	pos, end := uint64(0), uint64(len(data))
	for left := uint64(1); left > 0; {
		if pos >= end {
			return nil, errTruncated
		}
		first := data[pos]
		pos++

		var children uint64
		switch {
		case first < 0x80 || first >= 0xe0: // A fixint has no body.
		case first < 0x90: // A fixmap has its length in the low bits, as do the next two.
			children = 2 * uint64(first&0x0f)
		case first < 0xa0: // This is a fixarray.
			children = uint64(first & 0x0f)
		case first < 0xc0: // This is a fixstr.
			pos += uint64(first & 0x1f)
		default:
			body, size, count := headers[first].parse(data, pos)
			pos, children = body+size, count
			if pos <= end && msgpcode.IsExt(first) {
				if size == 1 { // The extension has only its ID, so a fence would block the next value.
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
			outer = append(outer, left)
			left = children
		}
		for left == 0 && len(outer) > 0 {
			left = outer[len(outer)-1]
			outer = outer[:len(outer)-1]
		}
	}

	switch {
	case pos > end:
		return nil, errTruncated
	case pos < end:
		return nil, errTrailing
	}
	return fences, nil
}
