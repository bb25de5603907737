package untyped

import (
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// schemaDigestSize is the size of the digest that the protobuf codec writes before a message.
const schemaDigestSize = 8

// consumeField splits the first field off data. It rejects groups, which nest without a length.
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

// message writes a protobuf message as an object. A field that repeats becomes an array.
func (b *builder) message(data []byte) {
	b.begin('{', '}')
	inArray := false
	for len(data) > 0 && !b.truncated {
		number, kind, value, rest, _ := consumeField(data)
		nextNumber, _, _ := protowire.ConsumeTag(rest)
		if !inArray {
			b.scalar(strconv.Itoa(int(number)))
			if nextNumber == number {
				b.begin('[', ']')
			}
		}
		b.field(kind, value)
		if inArray && nextNumber != number {
			b.end()
		}
		data = rest
		inArray = nextNumber == number
	}
	b.end()
}

func (b *builder) field(kind protowire.Type, value []byte) {
	switch kind {
	case protowire.VarintType:
		n, _ := protowire.ConsumeVarint(value)
		b.scalar(int64(n))
	case protowire.BytesType:
		const firstFieldTag = '\n' // This byte begins most messages, and few texts.
		body, _ := protowire.ConsumeBytes(value)
		mayBeMessage := len(body) > 0 && (body[0] == firstFieldTag || !isText(body))
		if mayBeMessage && isMessage(body) {
			b.message(body)
		} else {
			b.bytes(body)
		}
	default: // Only the schema could tell a float from a fixed-size integer.
		b.hex(value)
	}
}
