package untyped

import (
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

const digestSize = 8 // of the schema, before the message

// consumeField takes groups for malformed, as they nest without a length.
func consumeField(data []byte) (number protowire.Number, kind protowire.Type, value, rest []byte, ok bool) {
	number, kind, n := protowire.ConsumeTag(data)
	if n < 0 || kind == protowire.StartGroupType {
		return 0, 0, nil, nil, false
	}
	m := protowire.ConsumeFieldValue(number, kind, data[n:])
	if m < 0 {
		return 0, 0, nil, nil, false
	}
	return number, kind, data[n : n+m], data[n+m:], true
}

func isMessage(data []byte) (ok bool) {
	for ok = true; ok && len(data) > 0; {
		_, _, _, data, ok = consumeField(data)
	}
	return ok
}

// message writes a field that repeats as an array.
func (b *builder) message(data []byte) {
	b.begin('{', '}')
	for repeating := false; len(data) > 0 && !b.cut; {
		number, kind, value, rest, _ := consumeField(data)
		following, _, _ := protowire.ConsumeTag(rest)
		if !repeating {
			b.scalar(strconv.Itoa(int(number)))
			if following == number {
				b.begin('[', ']')
			}
		}
		b.field(kind, value)
		if repeating && following != number {
			b.end()
		}
		data, repeating = rest, following == number
	}
	b.end()
}

func (b *builder) field(kind protowire.Type, value []byte) {
	switch kind {
	case protowire.VarintType:
		n, _ := protowire.ConsumeVarint(value)
		b.scalar(int64(n))
	case protowire.BytesType:
		const firstField = '\n' // begins most messages, and few texts
		if body, _ := protowire.ConsumeBytes(value); len(body) > 0 && (body[0] == firstField || !isText(body)) && isMessage(body) {
			b.message(body)
		} else {
			b.bytes(body)
		}
	default: // only the schema tells a float from an integer
		b.hex(value)
	}
}
